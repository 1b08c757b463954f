"""MCP servers. Listing their tools is a step, and each of those is then a function tool."""

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

from agents import Agent, RunContextWrapper
from mcp.types import Tool

from plait import Retry
from plait.adapters.openai_agents import private
from plait.adapters.openai_agents.callbacks import step

LIST_TOOLS: Final = "list_tools"


def server_twin(server: Any, agent: Agent[Any]) -> Any:
    twin, listed = copy.copy(server), list[Any]()

    async def fetch(own: RunContextWrapper[Any]) -> list[Any]:
        async with _connected(server) as live:
            tools = await live.list_tools(own, agent)
        return [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in tools]

    async def list_tools(wrapper: RunContextWrapper[Any], _: Any) -> list[Tool]:
        if not listed or callable(getattr(server, "tool_filter", None)):
            listed[:] = await step(LIST_TOOLS, fetch, wrapper, kind="retrieve")
        return [Tool.model_validate(tool) for tool in listed]

    async def call_tool(*given: Any, **named: Any) -> Any:
        async with _connected(server) as live:
            return await live.call_tool(*given, **named)

    twin.list_tools, twin.call_tool = list_tools, call_tool
    return twin


@asynccontextmanager
async def _connected(server: Any) -> AsyncIterator[Any]:
    """The user's own connection if this process has one, and otherwise one for this step."""
    if getattr(server, "session", True) is not None or not hasattr(server, "exit_stack"):
        yield server
        return
    own = private.unconnected_copy(server)
    try:
        await own.connect()
    except Exception as error:
        raise Retry(f"No connection to the MCP server ({type(error).__name__}).") from error
    try:
        yield own
    finally:
        await own.cleanup()
