"""A tool's transaction in PostgreSQL, on a connection that the log itself never uses."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Final

import asyncpg

from plait.log.database import Result, T, Transaction

# The query fixes the isolation level, on which the log's guards rely.
_BEGIN: Final = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1"
# Deferred checks are the tool's SQL too, so they run before the log's settings and locks apply.
_HAND_OVER: Final = """SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE;
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'"""
_PATIENCE: Final = 30.0
_BRIEFLY: Final = 5.0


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

    async def begin(self, limit: float | None) -> None:
        self._connection = self._idle.pop() if self._idle else await self._connect()
        self._connected = True
        await self._connection.execute(_BEGIN, timeout=_BRIEFLY)

    async def run(self, sql: str, args: Sequence[Any]) -> Result:
        statement = await self._connection.prepare(sql)  # which refuses a second statement
        rows = await statement.fetch(*args)
        verb, *words = (statement.get_statusmsg() or "").split(" ")
        writes = verb in ("INSERT", "UPDATE", "DELETE", "MERGE")
        return Result([dict(row.items()) for row in rows], int(words[-1]) if writes else 0)

    async def join(self, transaction: Transaction[T]) -> T:
        async with asyncio.timeout(_PATIENCE):
            await self._connection.execute(f"{_HAND_OVER}; {self._settings}")
            result: T = await self._drive(self._connection, transaction)
            return result

    async def commit(self) -> None:
        await self._connection.execute("COMMIT", timeout=_PATIENCE)
        self._committed = True

    async def aclose(self) -> None:
        if not self._connected:
            return
        kept = False
        try:
            with suppress(Exception):
                if self._committed:  # the next tool must not inherit what this one set
                    await self._connection.execute("DISCARD ALL", timeout=_BRIEFLY)
                    kept = True
                else:  # unlike `terminate`, this stops a statement that is still running
                    await self._connection.close(timeout=_BRIEFLY)
        finally:
            if kept:
                self._idle.append(self._connection)
            else:
                self._connection.terminate()
