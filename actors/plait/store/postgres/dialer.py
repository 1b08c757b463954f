"""Making one connection to PostgreSQL, and telling a wrong setting from an outage."""

import random
from itertools import product
from typing import Final
from urllib.parse import urlencode

import asyncpg

from plait.credentials import HUNG_UP, tls_problem, was_reset
from plait.protocol.errors import InvalidSetting
from plait.store.postgres.tls import system_context
from plait.store.postgres.url import FORM, Host, Target, read_url
from plait.urls import redact

_STATEMENTS: Final = 100
_REFUSALS: Final = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
)
_WRONG_SETTINGS: Final = (
    asyncpg.UndefinedObjectError,
    asyncpg.InvalidNameError,
    asyncpg.InvalidParameterValueError,
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.PostgresSyntaxError,
)
# PgBouncer gives its refusals and its outages the same code.
_POOLER_REFUSALS: Final = ("authentication failed", "no such database", "no such user", "SSL req")


class Dialer:
    def __init__(self, url: str) -> None:
        self._url = url
        self._name = f"PostgreSQL at {redact(url)}"
        self._pooled: bool | None = None
        self._last: Host | None = None

    async def connect(self, timeout: float | None, *, caching: bool) -> asyncpg.Connection:
        """Raises `InvalidSetting`, or an `OSError` or the driver's own for whatever may pass."""
        try:
            target = read_url(self._url, self._name)
        except InvalidSetting:
            raise
        except ValueError as error:
            raise self._explain(error, {}) from None
        hosts = list(target.hosts)
        if target.shuffled:
            random.shuffle(hosts)
        else:  # or every new connection would wait for a silent host again
            hosts.sort(key=lambda host: host != self._last)
        failures: dict[Host, Exception] = {}
        for session, host in product(target.sessions, hosts):
            try:
                connection = await self._connect(target, host, session, timeout, caching)
            except Exception as error:
                failures[host] = self._explain(error, target.driver)
            else:
                self._last = host
                return connection
        for failure in failures.values():
            if len(failures) == 1 or isinstance(failure, InvalidSetting):
                raise failure from None
        raise ConnectionError("; ".join(f"{h.name}:{h.port}: {e}" for h, e in failures.items()))

    async def _connect(
        self, target: Target, host: Host, session: str, timeout: float | None, caching: bool
    ) -> asyncpg.Connection:
        size = target.statements
        if size is None:
            size = 0 if self._pooled else _STATEMENTS
        query = urlencode(target.driver | {"target_session_attrs": session})
        try:
            connection = await asyncpg.connect(
                f"postgresql://?{query}",
                host=host.name,
                port=host.port,
                ssl=system_context(target.driver),
                server_settings=target.settings,
                timeout=target.timeout,
                command_timeout=timeout,
                statement_cache_size=size if caching else 0,
            )
        except TimeoutError:
            raise ConnectionError(f"no answer in {target.timeout} s") from None
        except asyncpg.TargetServerAttributeNotMatched:
            raise ConnectionError(f"it is not a {session} server") from None
        guessed = caching and target.statements is None and not self._pooled
        if guessed and await self._finds_pooler(connection):
            connection.terminate()
            return await self._connect(target, host, session, timeout, caching)
        return connection

    async def _finds_pooler(self, connection: asyncpg.Connection) -> bool:
        """A pooler makes up the process id. Behind one, a statement's name may mean another's."""
        if self._pooled is None:
            same = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
            try:
                self._pooled = await connection.execute(same) == "SELECT 0"
            except BaseException:
                connection.terminate()
                raise
        return self._pooled

    def _explain(self, error: Exception, options: dict[str, str]) -> Exception:
        if problem := _problem(error):
            return InvalidSetting(f"{self._name} cannot be used: {problem}")
        lost = was_reset(error) or isinstance(error, asyncpg.ConnectionDoesNotExistError)
        if lost and options.get("sslnegotiation") == "direct":
            return ConnectionError("it hung up, as one before 17 does on sslnegotiation=direct")
        return ConnectionError(HUNG_UP) if lost and "sslcert" in options else error


def _problem(error: Exception) -> str | None:
    if problem := tls_problem(error, "sslrootcert=", "sslcert= and sslkey="):
        return problem
    text = str(error)
    if isinstance(error, ConnectionError) and "rejected SSL upgrade" in text:
        return "it does not offer TLS. Turn on its ssl setting, or check the port."
    if isinstance(error, asyncpg.FeatureNotSupportedError) and "conversion between" in text:
        return f"{text}. Keep the log in a database made with ENCODING 'UTF8'."
    pooler = isinstance(error, asyncpg.ProtocolViolationError)
    if isinstance(error, _WRONG_SETTINGS) or (pooler and "unsupported startup param" in text):
        return f"{text}. Correct or remove that option of the URL, which is sent as a setting."
    if isinstance(error, _REFUSALS) or (pooler and any(each in text for each in _POOLER_REFUSALS)):
        return f"{text}. Check the login, the database and the TLS options. {FORM}"
    if isinstance(error, asyncpg.ClientConfigurationError) and "root certificate" in text:
        return (
            "its certificate cannot be verified without a CA. Name that file in sslrootcert=, "
            "or write sslrootcert=system for a public one."
        )
    if isinstance(error, ValueError | OverflowError):
        return f"the URL is malformed. {FORM}"  # a parser's own words can quote the password
    return None
