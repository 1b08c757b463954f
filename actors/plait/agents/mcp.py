"""`McpTools`: the tools of an MCP server, run under our policy and not the server's hints."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final, Self, Unpack

from pydantic_core import to_jsonable_python

from plait.agents.mcp_catalog import McpCatalog
from plait.agents.mcp_connection import McpConnection
from plait.agents.mcp_results import read_result, result_text
from plait.agents.mcp_server import McpServer
from plait.agents.tools import Tool, ToolPolicy
from plait.extras import require
from plait.graph.context import Context
from plait.graph.nodes import duration
from plait.graph.outcomes import Fail
from plait.graph.relays import Callee, fail_as_read_only
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidValue, PlaitError
from plait.protocol.values import clean_text

_KEY: Final = "plait/idempotency-key"


class McpToolError(PlaitError):
    """A server answered a call with `is_error`. That does not say whether it had its effect."""


class McpTools(Callee):
    """The tools of an MCP server, for an agent's `tools`. `server` is a URL or a command's list.

    `defaults` are options for every tool, and `policy` overrides them for single tools. `only`,
    `policy` and `call` use the server's own names. The model sees each name after `prefix`, without
    the characters that providers refuse.

    An agent asks the server for its tools when it first needs them. Iterating over this object asks
    at once, and blocks.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        only: Sequence[str] | None = None,
        prefix: str = "",
        policy: Mapping[str, ToolPolicy] | None = None,
        connect_timeout: Duration = 30,
        **defaults: Unpack[ToolPolicy],
    ) -> None:
        require("mcp", "mcp")
        self._server = McpServer(server, headers or {}, env or {}, cwd)
        patience = duration(connect_timeout, "McpTools", "connect_timeout")
        connect = partial(McpConnection, self._server, patience)
        self._connection = connect()
        self._only = None if only is None else [only] if isinstance(only, str) else list(only)
        rules = (self._only, prefix, dict(policy or {}), defaults)
        self._catalog = McpCatalog(self._server.name, connect, self.call, *rules)

    def __repr__(self) -> str:
        return f"<McpTools of {self._server.name}>"

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._catalog.listed().values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the connection and its process, as exit does. A later call connects again."""
        self._connection.close()

    async def call(
        self, ctx: Context, name: str, arguments: Mapping[str, Any] | None = None
    ) -> str:
        """Call a tool from a step of your own, and give its result as text."""
        if not isinstance(ctx, Context):
            raise InvalidValue("It takes the step's context first: call(ctx, name, arguments).")
        if self._only is not None and name not in self._only:
            raise Fail(f"{name!r} was not called, since only= leaves it out")
        try:
            plain = to_jsonable_python(dict(arguments or {}))
        except (TypeError, ValueError):
            raise Fail(f"{name!r} was not called, since its arguments are not JSON") from None
        policy = self._catalog.policy_of(name)
        timeout = duration(policy["timeout"], name, "timeout") if policy["timeout"] else 1e9
        result = await self._connection.call(name, plain, {_KEY: ctx.key}, timeout, ctx.progress)
        if not result.is_error:
            return await read_result(result, ctx)
        # A tool may fail after its effect, so only one that has none has definitely failed.
        said = clean_text(f"{name} reported: {self._server.redact(result_text(result))}")
        if policy.get("read_only"):
            fail_as_read_only(said)
        raise McpToolError(said)


def catalog_of(tools: McpTools) -> McpCatalog:
    return tools._catalog  # noqa: SLF001
