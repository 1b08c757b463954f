"""`McpTools`: the tools of an MCP server, run under our policy and not the server's hints."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, Final, Self, Unpack

from pydantic_core import to_jsonable_python

from plait.agents.mcp_connection import McpConnection
from plait.agents.mcp_server import McpServer
from plait.agents.tools import Tool, ToolPolicy
from plait.extras import require
from plait.graph.context import Context
from plait.graph.nodes import duration
from plait.graph.outcomes import Fail
from plait.graph.relays import Callee, fail_as_read_only
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph, InvalidValue, PlaitError
from plait.protocol.names import short_digest
from plait.protocol.values import clean_text

_KEY: Final = "plait/idempotency-key"


class McpToolError(PlaitError):
    """A server answered a call with `is_error`. That does not say whether it had its effect."""


class McpTools(Callee):
    """`server` is a URL, or a command as a list. Iterating lists its tools, once, and blocks.

    `defaults` hold for every tool, and `policy` overrides them by tool. `only`, `policy` and `call`
    use the server's own names; the model sees them with `prefix`, and made safe.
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
        self._connect_timeout = duration(connect_timeout, "McpTools", "connect_timeout")
        self._connection = McpConnection(self._server, self._connect_timeout)
        self._only = None if only is None else [only] if isinstance(only, str) else list(only)
        self._prefix, self._policy, self._defaults = prefix, dict(policy or {}), defaults
        for each in (defaults, *self._policy.values()):
            if not isinstance(each, Mapping):
                raise InvalidGraph("policy= goes by tool: {'search': {'read_only': True}}.")
            if unknown := sorted(each.keys() - ToolPolicy.__optional_keys__):
                known = ", ".join(sorted(ToolPolicy.__optional_keys__))
                raise InvalidGraph(f"McpTools has no option {unknown[0]!r}. Use: {known}.")

    def __repr__(self) -> str:
        return f"<McpTools of {self._server.name}>"

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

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
        policy = self._policy_of(name)
        timeout = duration(policy["timeout"], name, "timeout") if policy["timeout"] else 1e9
        result = await self._connection.call(name, plain, {_KEY: ctx.key}, timeout, ctx.progress)
        if not result.is_error:
            return _text(result)
        # A tool may fail after its effect, so only one that has none has definitely failed.
        said = clean_text(f"{name} reported: {self._server.redact(_text(result))}")
        if policy.get("read_only"):
            fail_as_read_only(said)
        raise McpToolError(said)

    def _policy_of(self, name: str) -> ToolPolicy:
        return {"timeout": "5m", **self._defaults, **self._policy.get(name, ToolPolicy())}

    @cached_property
    def _tools(self) -> list[Tool]:
        # On a connection of its own: most processes that import a graph never call its tools.
        with closing(McpConnection(self._server, self._connect_timeout)) as connection:
            listed = {each.name: each for each in connection.tools()}
        for option, names in (("only", self._only or ()), ("policy", self._policy)):
            if missing := [name for name in names if name not in listed]:
                raise InvalidGraph(
                    f"{option}= names {missing[0]!r}, which {self._server.name} does not have. "
                    f"It has: {', '.join(map(repr, listed)) or 'no tools'}."
                )
        wanted = listed if self._only is None else dict.fromkeys(self._only)
        return [self._tool(listed[name]) for name in wanted]

    def _tool(self, listed: Any) -> Tool:
        if "ctx" in (listed.input_schema.get("properties") or ()):
            raise InvalidGraph(
                f"The MCP tool {listed.name!r} has an argument named ctx, which Plait reserves. "
                "Leave it out with only=, or wrap it in a @tool that uses McpTools.call."
            )

        async def function(ctx: Context, **arguments: Any) -> str:
            return await self.call(ctx, listed.name, arguments)

        name, about = _safe(self._prefix + listed.name), listed.description or ""
        return Tool(name, about, listed.input_schema, function, self._policy_of(listed.name))


def _safe(name: str) -> str:
    """It names a node in the log, so it must not depend on which other tools the server has."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    stem = stem if stem[:1].isalpha() else f"tool_{stem}"
    return f"{stem[:57]}_{short_digest(name)[:6]}"


def _text(result: Any) -> str:
    parts, data = [_block(each) for each in result.content], result.structured_content
    if data is not None and not _repeats(
        data, [b.text for b in result.content if b.type == "text"]
    ):
        parts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(parts)


def _repeats(data: Any, texts: list[str]) -> bool:
    """Most servers send the data as text too. SDKs wrap a bare value, and split up a list."""

    def says(text: str, value: Any) -> bool:
        with suppress(ValueError, RecursionError):
            return bool(text == value or json.loads(text) == value)
        return False

    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if isinstance(inner, list) and len(inner) == len(texts) > 0 and all(map(says, texts, inner)):
        return True
    return any(says(text, data) or says(text, inner) for text in texts)


def _block(block: Any) -> str:
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    kind = getattr(inner, "mime_type", None) or ""
    if hasattr(inner, "blob") and re.match(r"text/|application/(.*\+)?(json|xml)", kind):
        with suppress(ValueError):
            return base64.b64decode(inner.blob).decode()
    about = (getattr(inner, each, None) for each in ("name", "title", "description"))
    return " ".join(
        [f"[{block.type}: {getattr(inner, 'uri', None) or kind}]", *filter(None, about)]
    )
