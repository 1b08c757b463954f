"""Which tools an MCP server has for an agent, and under which names and policies."""

import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from plait.agents.mcp_connection import McpConnection
from plait.agents.tools import Tool, ToolPolicy, check_policy
from plait.graph.context import Context
from plait.protocol.errors import InvalidGraph
from plait.protocol.names import short_digest


class McpCatalog:
    """Only `listed` asks the server. Its arguments use the server's own names for the tools."""

    def __init__(
        self,
        server: str,
        connect: Callable[[], McpConnection],
        call: Callable[[Context, str, Mapping[str, Any]], Awaitable[str]],
        only: list[str] | None,
        prefix: str,
        policy: dict[str, ToolPolicy],
        defaults: ToolPolicy,
    ) -> None:
        for each in (defaults, *policy.values()):
            if not isinstance(each, Mapping):
                raise InvalidGraph("policy= goes by tool: {'search': {'read_only': True}}.")
            check_policy(each, "McpTools")
        self._server, self._connect, self._call = server, connect, call
        self._only, self.prefix, self._policy = only, prefix, policy
        self.defaults: ToolPolicy = {"timeout": "5m", **defaults}
        known = policy if only is None else only
        self.named = {self._shown(name): self.policy_of(name) for name in known}
        self.has_others = only is None
        self._lock, self._tools = threading.Lock(), dict[str, Tool]()

    def policy_of(self, name: str) -> ToolPolicy:
        return {**self.defaults, **self._policy.get(name, ToolPolicy())}

    def listed(self) -> dict[str, Tool]:
        """It blocks, until the server has once answered."""
        with self._lock:
            self._tools = self._tools or self._list()
        return self._tools

    def unlisted(self, name: str, parameters: Iterable[str]) -> Tool:
        """For a call that has been checked against the listing, perhaps in another process."""
        return self._tool(name, "", {"properties": {each: {} for each in parameters}})

    def _list(self) -> dict[str, Tool]:
        # On a connection of its own: a process that asks the model may never call a tool.
        with closing(self._connect()) as connection:
            listed = {each.name: each for each in connection.tools()}
        for option, names in (("only", self._only or ()), ("policy", self._policy)):
            if missing := [name for name in names if name not in listed]:
                raise InvalidGraph(
                    f"{option}= names {missing[0]!r}, which {self._server} does not have. "
                    f"It has: {', '.join(map(repr, listed)) or 'no tools'}."
                )
        wanted = (listed[name] for name in (listed if self._only is None else self._only))
        return {
            it.name: self._tool(it.name, it.description or "", it.input_schema) for it in wanted
        }

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> Tool:
        if "ctx" in (schema.get("properties") or ()):
            raise InvalidGraph(
                f"The MCP tool {name!r} has an argument named ctx, which Plait reserves. "
                "Leave it out with only=, or wrap it in a @tool that uses McpTools.call."
            )

        async def function(ctx: Context, **arguments: Any) -> str:
            return await self._call(ctx, name, arguments)

        return Tool(self._shown(name), description, schema, function, self.policy_of(name))

    def _shown(self, own: str) -> str:
        """It names a step in the log, so it must not depend on which other tools the server has."""
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name := self.prefix + own):
            return name
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        stem = stem if stem[:1].isalpha() else f"tool_{stem}"
        return f"{stem[:57]}_{short_digest(name)[:6]}"
