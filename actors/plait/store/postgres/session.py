"""A tool's transaction in PostgreSQL, on a connection that the log itself never uses."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Final

import asyncpg

from plait.store.database import Result, T, Transaction

# The query fixes the isolation level, on which the log's guards rely. Its lock keeps nobody out:
# it is a tag by which another connection can find this transaction.
_BEGIN: Final = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock_shared({}, {})"
# No row if the transaction is gone. One that has long waited for us is ended, to free its locks.
_END_IF_WAITING: Final = """SELECT CASE
    WHEN wait_event = 'ClientRead' AND state_change < now() - make_interval(secs => $3)
    THEN pg_terminate_backend(pid) ELSE false END
FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND objsubid = 2"""
# Deferred checks are the tool's SQL too, so they run before the log's settings and locks apply.
# If the tool turned syncing off, the server's own level comes back.
_HAND_OVER: Final = """SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE;
SELECT set_config('synchronous_commit', NULL, true)
WHERE current_setting('synchronous_commit') = 'off'"""
# The next user must not inherit what a tool set. This is DISCARD ALL spelled out, which lets it
# travel with the COMMIT: a pooler would send a second message to any of its connections.
_COMMIT: Final = """COMMIT; CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DEALLOCATE ALL;
UNLISTEN *; SELECT pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES"""
_PATIENCE: Final = 30.0
_BRIEFLY: Final = 5.0
QUIET = 10.0


class PostgresSession:
    _connection: asyncpg.Connection

    def __init__(
        self,
        idle: list[asyncpg.Connection],
        connect: Callable[[], Awaitable[asyncpg.Connection]],
        drive: Callable[[asyncpg.Connection, Transaction[Any]], Awaitable[Any]],
        settings: str,
    ) -> None:
        self._idle, self._connect, self._drive, self._settings = idle, connect, drive, settings
        self._connected = self._committed = False
        self._tag = secrets.randbits(31), secrets.randbits(31)

    async def begin(self, limit: float | None) -> None:
        self._connection = self._idle.pop() if self._idle else await self._connect()
        self._connected = True
        await self._connection.execute(_BEGIN.format(*self._tag), timeout=_BRIEFLY)

    async def run(self, sql: str, args: Sequence[Any]) -> Result:
        watch = asyncio.create_task(self._end_if_silent())
        try:
            # This refuses a second statement. A name could be taken already, behind a pooler.
            statement = await self._connection.prepare(sql, name="")
            rows = await statement.fetch(*args)
        finally:
            watch.cancel()
        verb, *words = (statement.get_statusmsg() or "").split(" ")
        writes = verb in ("INSERT", "UPDATE", "DELETE", "MERGE")
        return Result([dict(row.items()) for row in rows], int(words[-1]) if writes else 0)

    async def _end_if_silent(self) -> None:
        """A tool's statement may take any time, so only the server can tell slow from cut off."""
        while not self._connection.is_closed():
            await asyncio.sleep(QUIET)
            with suppress(Exception):  # in an outage there is nobody to ask, so ask again later
                other = await self._connect()
                try:
                    ended = await other.fetch(_END_IF_WAITING, *self._tag, QUIET, timeout=_BRIEFLY)
                finally:
                    other.terminate()
                if all(row[0] for row in ended):
                    self._connection.terminate()

    async def join(self, transaction: Transaction[T]) -> T:
        async with asyncio.timeout(_PATIENCE):
            await self._connection.execute(f"{_HAND_OVER}; {self._settings}")
            result: T = await self._drive(self._connection, transaction)
            return result

    async def commit(self) -> None:
        await self._connection.execute(_COMMIT, timeout=_PATIENCE)
        self._committed = True

    async def aclose(self) -> None:
        if not self._connected:
            return
        if self._committed:
            self._idle.append(self._connection)
            return
        try:
            with suppress(Exception):  # unlike `terminate`, this stops a statement that still runs
                await self._connection.close(timeout=_BRIEFLY)
        finally:
            self._connection.terminate()
