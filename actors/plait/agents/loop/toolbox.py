"""An agent's tools, and the node that runs each. No MCP server is asked until a run needs it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Final, NamedTuple

from plait.agents.mcp import McpTools, catalog_of
from plait.agents.mcp_catalog import McpCatalog
from plait.agents.tools import Approval, Tool, ToolPolicy, approval_of, argument_names, tool
from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import InvalidGraph, Unavailable
from plait.protocol.names import short_digest

# The agent's own nodes, now or in format 1. A tool of such a name has the node `tool.NAME`.
_RESERVED: Final = {
    *("inbox", "think", "shorten", "budget", "unanswered", "message", "dispatch", "approval"),
    *("escalation", "judge", "expired", "skipped", "failed", "found", "confirmed", "stuck"),
}


def step_name(tool_name: str) -> str:
    return f"tool.{tool_name}" if tool_name in _RESERVED else tool_name


class Slot(NamedTuple):
    """What one node runs: a tool, or those tools of an MCP server that have this policy."""

    policy: ToolPolicy
    source: Tool | McpCatalog

    @property
    def approval(self) -> Approval | None:
        return approval_of(self.policy)

    def tool(self, call: Mapping[str, Any]) -> Tool:
        if isinstance(self.source, Tool):
            return self.source
        return self.source.unlisted(**call["remote"])


class Listed(NamedTuple):
    tool: Tool
    node: str
    remote: dict[str, Any] | None = None  # with this, an MCP tool is called without a listing


class Toolbox:
    def __init__(self, given: Any, own: Iterable[Tool] = ()) -> None:
        self._parts = list(dict.fromkeys([*_parts(given), *own]))
        self.tools = [part for part in self._parts if isinstance(part, Tool)]
        self.servers = [part for part in self._parts if isinstance(part, McpCatalog)]
        self.slots: dict[str, Slot] = {}
        for each in self.tools:
            self._add(each.name, Slot(each.policy, each))
        for server in self.servers:
            for name, policy in server.named.items():
                self._add(name, Slot(policy, server))
            if server.has_others:
                self.slots[self._shared_node(server)] = Slot(server.defaults, server)

    @cached_property
    def listing(self) -> dict[str, Listed]:
        """By the names that the model sees. It blocks while it asks the MCP servers."""
        listing: dict[str, Listed] = {}
        for part in self._parts:
            for listed in self._list(part):
                if listing.setdefault(listed.tool.name, listed) is not listed:
                    raise _clash(listed.tool.name)
        return listing

    async def listed(self) -> dict[str, Listed]:
        """For a step's body."""
        if not self.servers or "listing" in vars(self):
            return self.listing
        try:
            return await asyncio.to_thread(lambda: self.listing)
        except Unavailable as error:
            raise Retry(str(error)) from None
        except InvalidGraph as error:
            raise Fail(str(error)) from None

    def _add(self, name: str, slot: Slot) -> None:
        if self.slots.setdefault(step_name(name), slot) is not slot:
            raise _clash(name)

    def _shared_node(self, server: McpCatalog) -> str:
        """A call that waits must still reach its own server after a deploy has reordered them."""
        alike = [each for each in self.servers if each.prefix == server.prefix and each.has_others]
        mark = f"{short_digest(server.prefix)[:6]}." if server.prefix else ""
        return f"mcp.{mark}{alike.index(server) + 1}"

    def _list(self, part: Tool | McpCatalog) -> Iterator[Listed]:
        if isinstance(part, Tool):
            yield Listed(part, step_name(part.name))
            return
        for name, each in part.listed().items():
            node = step_name(each.name) if each.name in part.named else self._shared_node(part)
            yield Listed(each, node, {"name": name, "parameters": sorted(argument_names(each))})


def on_offer(chosen: object, listing: dict[str, Listed]) -> dict[str, Listed]:
    """The part of the listing that a function in `offer=` has returned, in the listing's order."""
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        raise Fail(f"the function in offer= must return a list of tools; it gave {chosen!r:.60}")
    names = set()
    for part in chosen:
        for each in part if isinstance(part, Iterable) and not isinstance(part, str) else [part]:
            if not (found := [name for name, it in listing.items() if _stands_for(each, it.tool)]):
                what = getattr(each, "name", getattr(each, "__name__", each))
                raise Fail(
                    f"the function in offer= gave {what!r:.60}, which is not in tools=, or is "
                    "there with other options. List there every tool that may be offered."
                )
            names.update(found)
    return {name: listed for name, listed in listing.items() if name in names}


def _stands_for(given: object, declared: Tool) -> bool:
    """A name, a function, or a tool that asks for no option which the declared one lacks."""
    if not isinstance(given, Tool):
        return given in (declared.name, declared.function)
    same = (given.name, given.function) == (declared.name, declared.function)
    return same and given.policy.items() <= declared.policy.items()


def _parts(given: Any) -> Iterator[Tool | McpCatalog]:
    for part in (
        given if isinstance(given, Iterable) and not isinstance(given, McpTools) else [given]
    ):
        if isinstance(part, McpTools):
            yield catalog_of(part)
        elif hasattr(part, "tool_call_schema"):
            raise InvalidGraph(f"Wrap the LangChain tool {part.name!r}: langchain_tool(it, …).")
        else:
            yield from (_tool(each, part) for each in _each(part))


def _each(part: Any) -> Iterable[Any]:
    return part if isinstance(part, Iterable) else [part]


def _tool(given: Tool | Callable[..., Any], part: object) -> Tool:
    if not callable(given):
        raise InvalidGraph(
            f"tools= takes a list of tools or functions; got {part!r:.60}. "
            "An agent goes there as as_tool(it, description=…)."
        )
    return given if isinstance(given, Tool) else tool(given)


def _clash(name: str) -> InvalidGraph:
    return InvalidGraph(f"The agent has two tools named {name!r}. Rename one.")
