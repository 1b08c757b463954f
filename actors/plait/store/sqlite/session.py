"""A tool's transaction in SQLite. It holds the file's one write lock, so its time is limited."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

from plait.protocol.errors import Unavailable
from plait.store.database import Result, T, Transaction
from plait.store.sqlite.write_lock import WriteLock


class SqliteSession:
    _connection: sqlite3.Connection

    def __init__(
        self,
        lock: WriteLock,
        connect: Callable[[], sqlite3.Connection],
        drive: Callable[[sqlite3.Connection, Transaction[Any]], Any],
    ) -> None:
        self._lock, self._connect, self._drive = lock, connect, drive
        self._thread = ThreadPoolExecutor(1, "plait-sqlite-tool")
        self._held = ExitStack()
        self._mutex = threading.Lock()
        self._over = False

    async def begin(self, limit: float | None) -> None:
        def begin() -> None:
            self._held.enter_context(closing(self._lock))
            self._held.enter_context(self._lock)
            connection = self._connection = self._held.enter_context(closing(self._connect()))
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("BEGIN IMMEDIATE")
            self._held.callback(connection.rollback)
            connection.set_authorizer(_keep_open)
            connection.set_progress_handler(lambda: self._over, 1000)
            self._held.callback(connection.set_progress_handler, None, 0)
            self._held.callback(connection.set_authorizer, None)
            if limit is not None:  # on a thread, since the body may be blocking the event loop
                timer = threading.Timer(limit, self._release)
                timer.daemon = True
                timer.start()
                self._held.callback(timer.cancel)

        await self._do(begin)

    async def run(self, sql: str, args: Sequence[Any]) -> Result:
        def run() -> Result:
            # To SQLite, $1 is a parameter named "1". So the text needs no rewriting.
            named = {str(number): arg for number, arg in enumerate(args, start=1)}
            with closing(self._connection.execute(sql, named)) as cursor:
                names = [column[0] for column in cursor.description or ()]
                rows = [dict(zip(names, row, strict=True)) for row in cursor]
                return Result(rows, max(cursor.rowcount, 0))

        return await self._do(run)

    async def join(self, transaction: Transaction[T]) -> T:
        result: T = await self._do(lambda: self._drive(self._connection, transaction))
        return result

    async def commit(self) -> None:
        def commit() -> None:
            self._connection.set_authorizer(None)
            self._connection.set_progress_handler(None, 0)
            self._connection.execute("COMMIT")

        await self._do(commit)

    async def aclose(self) -> None:
        self._over = True
        self._thread.submit(self._release)  # whoever writes next waits for the lock anyway
        self._thread.shutdown(wait=False)

    async def _do(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            with self._mutex:
                if self._over:
                    raise Unavailable(
                        "The transaction held SQLite's write lock for half a lease, and was "
                        "rolled back. Do slow work in an earlier step, or use PostgreSQL."
                    )
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    def _release(self) -> None:
        self._over = True  # this interrupts a statement that is running
        with self._mutex:
            self._held.close()


def _keep_open(action: int, *_: object) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
