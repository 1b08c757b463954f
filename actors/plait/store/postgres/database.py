"""The log in PostgreSQL. Nothing outlives a transaction, so it also works through PgBouncer."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import fields
from functools import partial
from typing import Any, Final

import asyncpg

from plait.protocol.errors import InvalidSetting, InvalidValue, Unavailable
from plait.store.changes import Writes
from plait.store.database import Each, Query, Records, Script, Swap, T, Transaction, read_queries
from plait.store.postgres.dialer import Dialer
from plait.store.postgres.session import PostgresSession
from plait.store.upgrade import migrate, needs_migration
from plait.urls import redact

_CONNECTIONS: Final = 6
_QUERY_TIMEOUT: Final = 30.0
_VACUUM_TIMEOUT: Final = 3600.0
# A plan made for a tiny table scans it, and would be kept while a burst makes the table large.
PLAN_LIFE: Final = 2.0
_WIDTHS: Final = dict(zip((each.name for each in fields(Writes)), (5, 10, 9, 10, 1), strict=True))

# A reload can turn syncing off at any moment, so each transaction that writes pins the level that
# it finds. Only `off` is raised: `remote_apply` stays.
_SYNC: Final = """set_config('synchronous_commit',
    coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)"""
# A frozen process must not keep its runs locked. And planning each statement anew is slow.
_SETTINGS: Final = f"""SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
SET LOCAL plan_cache_mode = force_generic_plan; SELECT {_SYNC}"""
_BEGIN: Final = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}"
# A statement cannot choose its own isolation level, so under any other it does nothing.
_SWAP: Final = f"""SELECT
CASE WHEN current_setting('transaction_isolation') = 'read committed'
    THEN (SELECT time FROM ({{swap}}) AS swapped(time, written)) END,
current_setting('default_transaction_isolation') = 'read committed', {_SYNC}"""

_RACES: Final = (asyncpg.UniqueViolationError, asyncpg.DeadlockDetectedError)
_OUTAGES: Final = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InvalidTransactionStateError,
    asyncpg.TransactionRollbackError,
    asyncpg.PostgresSystemError,
    asyncpg.LockNotAvailableError,
)
_LOST_STATEMENTS: Final = (
    asyncpg.DuplicatePreparedStatementError,
    asyncpg.InvalidSQLStatementNameError,
)
_GRANT: Final = """GRANT USAGE ON SCHEMA {schema} TO {user};
GRANT {rights} ON ALL TABLES IN SCHEMA {schema} TO {user};
ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} GRANT {rights} ON TABLES TO {user};
REVOKE INSERT, UPDATE, DELETE ON {schema}.migrations FROM {user}"""


class PostgresDatabase:
    local = False

    def __init__(self, url: str, namespace: str) -> None:
        self._url, self._namespace, self._schema = url, namespace, f"plait_{namespace}"
        self._queries = {name: self._adapt(sql) for name, sql in read_queries().items()}
        self._queries["swap"] = _SWAP.format(swap=self._queries["swap"])
        self._begin = _BEGIN
        self._bare = True  # whether the last swap found that it needs no BEGIN
        self._dialer, self._opened = Dialer(url), False
        self._idle: list[tuple[asyncpg.Connection, float]] = []  # each with its plans' birth
        self._places = asyncio.Semaphore(_CONNECTIONS)
        self._idle_for_tools: list[asyncpg.Connection] = []

    def twin(self) -> "PostgresDatabase":
        return PostgresDatabase(self._url, self._namespace)

    def session(self) -> PostgresSession:
        connect = partial(self._connect, for_tools=True)
        return PostgresSession(self._idle_for_tools, connect, self._drive, _SETTINGS)

    async def open(self) -> None:
        try:
            async with self._connection() as connection:
                if needs_migration(await self._migration_level(connection)):
                    await self._migrate(connection)
        except asyncpg.InsufficientPrivilegeError as error:
            raise InvalidSetting(
                f"The user of {redact(self._url)} may not set up or read the log: {error}. "
                "The schema is missing, old or not granted. As its owner, or at first as a user "
                "with CREATE on the database, run `plait db upgrade --grant USER`."
            ) from None
        self._opened = True

    async def grant(self, user: str) -> bool:
        """Give rights to the data, in later tables too. True if they include vacuuming."""
        owns = "SELECT pg_has_role({} nspowner, 'USAGE') FROM pg_namespace WHERE nspname = $1"
        async with self._connection() as connection:
            if not await connection.fetchval(owns.format(""), self._schema):
                raise InvalidSetting(f"Only the owner of {self._schema} can grant. Log in as it.")
            known = "SELECT quote_ident(rolname) FROM pg_roles WHERE rolname::text = $1"
            if not (user.isprintable() and (quoted := await connection.fetchval(known, user))):
                raise InvalidSetting(f"PostgreSQL has no user {user!r}. Make it with CREATE USER.")
            if await connection.fetchval(owns.format("$2::name,"), self._schema, user):
                raise InvalidSetting(f"{user!r} already has the owner's rights. Name another user.")
            vacuums: bool = connection.get_server_version().major >= 17
            rights = "SELECT, INSERT, UPDATE, DELETE" + (", MAINTAIN" if vacuums else "")
            grants = _GRANT.format(schema=self._schema, user=quoted, rights=rights)
            await connection.execute(f"SELECT {_SYNC}; {grants}")
            return vacuums

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].terminate()
        while self._idle_for_tools:
            self._idle_for_tools.pop().terminate()

    async def fetch(self, name: str, *args: Any, where: str = "") -> Records:
        sql = self._queries[name]
        sql = sql.replace("{where}", self._adapt(where)) if where else sql
        async with self._connection() as connection:
            rows: Any = await connection.fetch(sql, *args)
            return rows  # type: ignore[no-any-return]

    async def transact(self, transaction: Callable[[], Transaction[T]]) -> T:
        async with self._connection() as connection:
            races = 0
            while True:
                await connection.execute(self._begin)
                try:
                    result = await self._drive(connection, transaction())
                except _RACES:  # two batches started one run: the second try sees the first's
                    if (races := races + 1) > 20:
                        raise
                    await connection.execute("ROLLBACK")
                else:
                    await connection.execute("COMMIT")
                    return result

    async def swap(self, swap: Swap) -> float | None:
        args = [*_columns(swap.writes), swap.runs, swap.rows, swap.time, swap.lag]

        def wrapped() -> Transaction[Records]:
            return (yield Query("swap", args))

        found = await (self.fetch("swap", *args) if self._bare else self.transact(wrapped))
        [[swapped, self._bare, _]] = found
        return None if swapped is None else float(swapped)

    async def scrub(self) -> None:
        async with self._connection() as connection:
            # The planner's sample of the labels is taken anew.
            tables = "plait.events, plait.checkpoints, plait.chunks, plait.files, plait.file_parts"
            for sql in (tables, "ANALYZE plait.labels"):
                await connection.execute(self._adapt(f"VACUUM {sql}"), timeout=_VACUUM_TIMEOUT)

    async def _drive(self, connection: asyncpg.Connection, transaction: Transaction[T]) -> T:
        rows: Any = None
        while True:
            try:
                request = transaction.send(rows)
            except StopIteration as stop:
                result: T = stop.value
                return result
            match request:
                case Query(name, args):
                    rows = await connection.fetch(self._queries[name], *args)
                case Each(name, records):
                    await connection.executemany(self._queries[name], records)
                case Script(sql):
                    await connection.execute(self._adapt(sql))
                case Writes():
                    await connection.execute(self._queries["write"], *_columns(request))

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[asyncpg.Connection]:
        async with self._places:
            while self._idle and self._idle[-1][0].is_closed():
                self._idle.pop()
            now = time.monotonic()
            connection, planned = self._idle.pop() if self._idle else (await self._connect(), now)
            try:
                if now - planned > PLAN_LIFE:
                    await connection.execute("DISCARD PLANS")
                    planned = now
                yield connection
            except BaseException as error:
                connection.terminate()  # whatever it was in the middle of is rolled back
                if isinstance(error, _OUTAGES) and not isinstance(error, ValueError):
                    await self.close()  # the others are likely to be as dead
                    raise self._unavailable(error) from None
                if isinstance(error, asyncpg.UntranslatableCharacterError):
                    raise InvalidValue(
                        f"The log's database cannot hold this id, name or label: {error.args[0]}. "
                        "Use other text, or keep the log in a database made with ENCODING 'UTF8'."
                    ) from None
                if isinstance(error, _LOST_STATEMENTS):
                    raise InvalidSetting(
                        f"The pooler at {redact(self._url)} does not keep prepared statements. "
                        "Set statement_cache_size=0 in the URL."
                    ) from None
                raise
            self._idle.append((connection, planned))

    async def _connect(self, *, for_tools: bool = False) -> asyncpg.Connection:
        try:
            timeout = None if for_tools else _QUERY_TIMEOUT
            return await self._dialer.connect(timeout, caching=not for_tools)
        except InvalidSetting as error:
            # The setting has worked, so a password or a certificate is being replaced.
            raise (Unavailable(str(error)) if self._opened else error) from None
        except (*_OUTAGES, asyncpg.PostgresError) as error:
            raise self._unavailable(error) from None

    async def _migration_level(self, connection: asyncpg.Connection) -> int:
        if await connection.fetchval("SELECT to_regclass($1)", f"{self._schema}.migrations"):
            return int(await connection.fetchval(self._queries["migration_level"]))
        return 0

    async def _migrate(self, connection: asyncpg.Connection) -> None:
        async with connection.transaction(isolation="read_committed"):
            lock = f"SELECT pg_advisory_xact_lock(hashtext($1)), {_SYNC}"
            await connection.execute(lock, self._schema)
            exists = "SELECT 1 FROM pg_namespace WHERE nspname = $1"
            if not await connection.fetchval(exists, self._schema):
                await connection.execute(f"CREATE SCHEMA {self._schema}")
            await self._drive(connection, migrate())

    def _adapt(self, sql: str) -> str:
        return (
            sql.replace("plait.", f"{self._schema}.")
            .replace("clock()", "date_part('epoch', statement_timestamp())")
            .replace("server_started()", "date_part('epoch', pg_postmaster_start_time())")
        )

    def _unavailable(self, error: BaseException) -> Unavailable:
        return Unavailable(
            f"PostgreSQL at {redact(self._url)} cannot be reached: "
            f"{str(error) or type(error).__name__}. Check that it is running, and the URL."
        )


def _columns(writes: Writes) -> list[Any]:
    columns: list[Any] = []
    for name, width in _WIDTHS.items():
        records = getattr(writes, name)
        columns.extend(zip(*records, strict=True) if records else [()] * width)
    return columns
