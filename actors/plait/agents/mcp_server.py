"""Where an MCP server is, how to reach it, and which of those details are secret."""

import logging
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final, TextIO
from urllib.parse import unquote, unquote_plus, urlsplit

from plait.extras import require
from plait.protocol.errors import InvalidSetting

THREAD: Final = "plait-mcp"
_SHORTEST_SECRET: Final = 4
_LARGEST_EVENT: Final = 32 * 2**20  # a result that the SDK refuses would leave its call in doubt


class McpServer:
    def __init__(
        self,
        target: str | Sequence[str | os.PathLike[str]],
        headers: Mapping[str, str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
    ) -> None:
        self._headers, self._env, self._cwd = dict(headers), dict(env), cwd
        for name, value in (*headers.items(), *env.items()):
            if not isinstance(value, str):
                raise InvalidSetting(f"The value of {name!r} for an MCP server must be text.")
        self._url = target if isinstance(target, str) else ""
        self._command = [] if isinstance(target, str) else [str(part) for part in target]
        host = _host(self._url)
        if not (host or self._command):
            raise InvalidSetting(
                "An MCP server is an http(s) URL, or a command as a list: ['python', 'server.py']."
            )
        if (env or cwd) if host else headers:
            raise InvalidSetting(
                "headers= is for an MCP server's URL, env= and cwd= for a command."
            )
        self.name = f"the MCP server {host or os.path.basename(self._command[0])}"
        given = [*headers.values(), *env.values()]
        secrets = {*given, *(word for value in given for word in value.split())}
        for text in (self._url, *self._command, *given):
            secrets.update(_url_secrets(text))
        self._secrets = sorted(secrets, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text

    @asynccontextmanager
    async def connect(self, clues: deque[str]) -> AsyncIterator[Any]:
        """The SDK's client. `clues` gets what may explain a failure, without secrets."""
        transport = self._http(clues) if self._url else self._stdio(clues)
        # A result that misses its own schema still says that the call had its effect.
        client = require("mcp", "mcp").Client(transport, cache=None, validate_tool_results=False)
        async with client:
            yield client

    @asynccontextmanager
    async def _http(self, clues: deque[str]) -> AsyncIterator[Any]:
        async def note(response: Any) -> None:
            clues.clear()
            if not response.is_success:
                clues.append(f"HTTP {response.status_code}")

        http = require("httpx2", "mcp").AsyncClient(
            headers=self._headers, timeout=None, event_hooks={"response": [note]}
        )
        transport = require("mcp.client.streamable_http", "mcp").streamable_http_client(
            self._url,
            http_client=http,
            max_sse_event_size=_LARGEST_EVENT,
            keep_open_on_network_error=True,  # one lost request must not put the others in doubt
        )
        _quieten()
        async with http, transport as streams:
            yield streams

    @asynccontextmanager
    async def _stdio(self, clues: deque[str]) -> AsyncIterator[Any]:
        stdio = require("mcp.client.stdio", "mcp")
        command, *args = self._command
        cwd = self._cwd and os.fspath(self._cwd)
        parameters = stdio.StdioServerParameters(command=command, args=args, env=self._env, cwd=cwd)
        _quieten()
        with _lines_to(lambda line: clues.append(self.redact(line)[:300])) as errors:
            async with stdio.stdio_client(parameters, errors) as streams:
                yield streams


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError:
        pass
    return None


def _url_secrets(text: str) -> list[str]:
    """Hosted servers put tokens in the login, the path or the query."""
    if not (url := re.search(r"://(?:([^/]*)@)?[^/?]*(.*)", text)):
        return []
    login, rest = url[1] or "", url[2]
    parts = [*login.split(":", 1), *re.split(r"[/?#&]", rest), *re.findall(r"=([^&#]*)", rest)]
    return [form(part) for part in parts for form in (str, unquote, unquote_plus)]


@contextmanager
def _lines_to(take: Callable[[str], None]) -> Iterator[TextIO]:
    """A process may print its environment, so it does not share our standard error."""
    source, sink = os.pipe()

    def read() -> None:
        with open(source, errors="replace") as lines:
            while line := lines.readline(2**16):
                take(line.strip())

    reader = threading.Thread(target=read, name=f"{THREAD}-stderr", daemon=True)
    reader.start()
    try:
        with open(sink, "w") as file:
            yield file
    finally:
        reader.join(0.5)


def _quieten() -> None:
    """These libraries log whole URLs and messages. Only what they log for us is dropped."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("mcp", "client", "httpx2", "httpcore2"):
            logging.getLogger(name).addFilter(_is_not_ours)


def _is_not_ours(_: logging.LogRecord) -> bool:
    return threading.current_thread().name != THREAD
