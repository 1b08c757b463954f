"""The log in an SQLite file: every commit synced, and safe with several processes."""

import asyncio
import json
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Final

from plait.protocol.errors import InvalidSetting, Unavailable, UnreadableLog
from plait.store.changes import Writes
from plait.store.database import Each, Query, Records, Script, Swap, T, Transaction, read_queries
from plait.store.pools import LastingPool
from plait.store.sqlite.session import SqliteSession
from plait.store.sqlite.write_lock import PATIENCE, WriteLock
from plait.store.upgrade import migrate, needs_migration

_ADAPTATIONS: Final = [
    (r"(?s)CREATE FUNCTION .*?END \$\$", ""),
    (r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"unnest\((\$\d+)::text\[\]\) AS wanted\(value\)", r"json_each(\1) AS wanted"),
    (r' FOR UPDATE( SKIP LOCKED)?| COLLATE "C"', ""),
    (r"split_part\((\w+), ('.+?'), 1\)", r"substr(\1, 1, instr(\1 || \2, \2) - 1)"),
    (r"server_started\(\)", "0.0"),
    (r"ALTER TABLE .* SET STATISTICS 0", ""),
    (r"CREATE INDEX ", "CREATE INDEX plait."),
    (r"\$(\d+)", r"?\1"),
]
# Handing a write to a thread costs more than a quick disk takes to sync it.
_QUICK: Final = 0.002
_WRITES: Final = [each.name for each in fields(Writes)]
_PASSING: Final = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")


class SqliteDatabase:
    local = True

    def __init__(
        self, path: Path, namespace: str, clock: Callable[[], float] = time.time, sync: bool = True
    ) -> None:
        self.path, self._namespace = path.absolute(), namespace
        self._clock, self._synced = clock, sync
        queries = read_queries("sqlite.sql")
        self._queries = {name: self._adapt(sql) for name, sql in queries.items()}
        self._lock = WriteLock(self.path)
        # One thread writes and another reads, so that reading never waits for a sync.
        self._writing = LastingPool(1, "plait-sqlite-write")
        self._reading = LastingPool(1, "plait-sqlite-read")
        self._connections: list[sqlite3.Connection] = []
        self._patience = PATIENCE  # of the connection that writes
        self._sync_time = 0.0  # a moving average

    def twin(self) -> "SqliteDatabase":
        return SqliteDatabase(self.path, self._namespace, self._clock, self._synced)

    def session(self) -> SqliteSession:
        return SqliteSession(WriteLock(self.path), self._connect, self._drive)

    async def open(self) -> None:
        await self._on(self._writing, self.open_now)

    async def close(self) -> None:
        await self._on(self._reading, lambda: None)
        await self._on(self._writing, self.close_now)
        self._writing.shutdown(wait=False)
        self._reading.shutdown(wait=False)

    @contextmanager
    def let_go(self) -> Iterator[None]:
        """Have the file closed meanwhile. Only the event loop's thread may do this."""
        for thread in self._reading, self._writing:
            thread.submit(lambda: None).result()
        self.close_now()
        yield
        self._connect_both()

    async def fetch(self, name: str, *args: Any, where: str = "") -> Records:
        sql = self._queries[name]
        sql = sql.replace("{where}", self._adapt(where)) if where else sql
        return await self._on(self._reading, lambda: _rows(self._connections[1], sql, args))

    async def transact(self, transaction: Callable[[], Transaction[T]]) -> T:
        return await self._on(self._writing, lambda: self.transact_now(transaction()))

    async def swap(self, swap: Swap) -> float | None:
        if self._sync_time < _QUICK and self._lock.try_acquire():
            try:
                return self._commit(swapping(swap), patience=0)  # the event loop waits for nobody
            except sqlite3.Error as error:
                if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise self._explain(error) from None
            finally:
                self._lock.release()
        return await self.transact(lambda: swapping(swap))

    async def scrub(self) -> None:
        await self._on(self._writing, self._scrub_now)

    def _scrub_now(self) -> None:
        # `secure_delete` would not do: it misses what was left behind when pages were split.
        with self._lock:
            self._writer().execute("VACUUM")
            [[busy, *_]] = self._writer().execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise Unavailable(
                f"A long reading of {self.path} keeps its journal from being emptied."
            )

    async def _on(self, thread: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, work)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def open_now(self) -> None:
        if sqlite3.sqlite_version_info < (3, 38):
            raise InvalidSetting(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Plait needs 3.38 or newer. "
                "Use a newer Python, or PostgreSQL."
            )
        if not os.path.isdir(self.path.parent) or os.path.isdir(self.path):
            raise InvalidSetting(
                f"The log cannot be at {self.path}: it must be a file in a folder that exists."
            )
        self._connect_both()
        writer = self._connections[0]
        stale = needs_migration(self._migration_level(writer))
        with self._lock:
            writer.execute(f"PRAGMA journal_mode = {self._lock.journal_mode}")
        if stale:
            self.transact_now(migrate())

    def close_now(self) -> None:
        # The last connection to close checkpoints, but only if no other has the file open.
        while self._connections:
            self._connections.pop().close()
        self._lock.close()

    def transact_now(self, transaction: Transaction[T]) -> T:
        with self._lock:
            return self._commit(transaction)

    def _writer(self, patience: float = PATIENCE) -> sqlite3.Connection:
        """Only for whoever holds the write lock."""
        if patience != self._patience:
            self._connections[0].execute(f"PRAGMA busy_timeout = {patience * 1000:.0f}")
            self._patience = patience
        return self._connections[0]

    def _commit(self, transaction: Transaction[T], patience: float = PATIENCE) -> T:
        connection = self._writer(patience)
        connection.execute("BEGIN IMMEDIATE")
        try:
            result = self._drive(connection, transaction)
            began = time.perf_counter()
            connection.execute("COMMIT")
            self._sync_time += (time.perf_counter() - began - self._sync_time) / 8
            return result
        finally:
            connection.rollback()

    def _drive(self, connection: sqlite3.Connection, transaction: Transaction[T]) -> T:
        rows: Any = None
        while True:
            try:
                request = transaction.send(rows)
            except StopIteration as stop:
                result: T = stop.value
                return result
            match request:
                case Query(name, args):
                    rows = _rows(connection, self._queries[name], args)
                case Each(name, records):
                    connection.executemany(self._queries[name], records)
                case Script(sql):  # `executescript` would commit first
                    for statement in self._adapt(sql).split(";\n"):
                        connection.execute(statement)
                case Writes():
                    for name in _WRITES:
                        if records := getattr(request, name):
                            connection.executemany(self._queries[name], records)

    def _connect_both(self) -> None:
        self._connections, self._patience = [self._connect(), self._connect()], PATIENCE

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )
        connection.create_function("clock", 0, self._clock, deterministic=True)
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._synced else 'OFF'}")
        connection.execute("PRAGMA fullfsync = ON")  # without it, macOS does not reach the disk
        return connection

    def _migration_level(self, connection: sqlite3.Connection) -> int:
        table = self._adapt("plait.migrations")
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall():
            return 0
        return int(_rows(connection, self._queries["migration_level"], ())[0][0])

    def _adapt(self, sql: str) -> str:
        for pattern, replacement in _ADAPTATIONS:
            sql = re.sub(pattern, replacement, sql)
        return sql.replace("plait.", f"plait_{self._namespace}_")

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(_PASSING):
            return Unavailable(f"The log {self.path} cannot be written now: {error}.")
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            return UnreadableLog(
                f"{self.path} is not an SQLite database, or is damaged ({error}). "
                "Check PLAIT_LOG, or restore the file from a backup."
            )
        if code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
            return InvalidSetting(
                f"The log {self.path} cannot be opened for writing ({error}). "
                "Check the permissions of the file and its folder."
            )
        return error


def swapping(swap: Swap) -> Transaction[float | None]:
    for run in zip(swap.runs, swap.rows, strict=True):
        if not (found := (yield Query("is_unchanged", run))):
            return None
    if not swap.time <= (now := float(found[0][0])) <= swap.time + swap.lag:
        return None
    yield swap.writes
    return now


def _rows(connection: sqlite3.Connection, sql: str, args: Any) -> Records:
    values = [json.dumps(arg) if type(arg) is list else arg for arg in args]
    return connection.execute(sql, values).fetchall()
