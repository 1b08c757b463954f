"""Making one connection to PostgreSQL, and telling a wrong setting from an outage."""

import os
from typing import Final
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from plait.core.errors import InvalidSetting
from plait.core.urls import redact
from plait.credentials import HUNG_UP, read_file, read_password, tls_problem, was_reset

_CONNECT_TIMEOUT: Final = 5.0
_STATEMENTS: Final = 100
_REFUSALS: Final = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.UndefinedObjectError,
)
# PgBouncer gives its refusals and its outages the same code.
_POOLER_REFUSALS: Final = ("authentication failed", "no such database", "no such user", "SSL req")
_FORM: Final = "The form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE."


class Dialer:
    def __init__(self, url: str) -> None:
        self._url = url
        self._name = f"PostgreSQL at {redact(url)}"
        self._pooled: bool | None = None

    async def connect(self, timeout: float | None, *, caching: bool) -> asyncpg.Connection:
        """Raises `InvalidSetting`, or the driver's own error for whatever may pass."""
        try:
            return await self._connect(timeout, caching)
        except InvalidSetting:
            raise
        except Exception as error:
            if problem := _problem(error):
                raise InvalidSetting(f"{self._name} cannot be used: {problem}") from None
            lost = was_reset(error) or isinstance(error, asyncpg.ConnectionDoesNotExistError)
            if lost and "sslcert=" in self._url:
                raise ConnectionError(HUNG_UP) from None
            raise

    async def _connect(self, timeout: float | None, caching: bool) -> asyncpg.Connection:
        options = dict(parse_qsl(urlsplit(self._url).query))
        password = read_password(options, self._name)
        options.pop("password_file", None)
        for name in options.keys() & {"sslrootcert", "sslcert", "sslkey", "sslcrl"}:
            read_file(options, name, self._name)
        if "sslrootcert" in options and "PGSSLMODE" not in os.environ:
            options.setdefault("sslmode", "verify-full")  # the driver would ignore the CA
        chosen = options.pop("statement_cache_size", None)
        size = int(chosen or (0 if self._pooled else _STATEMENTS))
        connection = await asyncpg.connect(
            f"{self._url.partition('?')[0]}?{urlencode(options)}",
            password=password,
            timeout=_CONNECT_TIMEOUT,
            command_timeout=timeout,
            statement_cache_size=size if caching else 0,
        )
        if caching and not chosen and not self._pooled and await self._finds_pooler(connection):
            connection.terminate()
            return await self._connect(timeout, caching)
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


def _problem(error: Exception) -> str | None:
    if problem := tls_problem(error, "sslrootcert=", "sslcert= and sslkey="):
        return problem
    text = str(error)
    if isinstance(error, ConnectionError) and "rejected SSL upgrade" in text:
        return "it does not offer TLS. Turn on its ssl setting, or check the port."
    if isinstance(error, _REFUSALS) or (
        isinstance(error, asyncpg.ProtocolViolationError)
        and any(words in text for words in _POOLER_REFUSALS)
    ):
        return f"{text}. Check the login, the database and the TLS options. {_FORM}"
    if isinstance(error, asyncpg.ClientConfigurationError) and "root certificate" in text:
        return "its certificate cannot be verified without a CA. Name that file in sslrootcert=."
    if isinstance(error, ValueError | OverflowError):
        return f"the URL is malformed. {_FORM}"  # a parser's own words can quote the password
    return None
