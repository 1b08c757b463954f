"""Pydantic AI's own suite for durable engines."""

from dataclasses import replace
from typing import ClassVar

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic_ai.capabilities import MCP
from pydantic_ai.capabilities.conformance import CALLS
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset

from plait import Runtime
from plait.adapters import adopt
from plait.adapters.pydantic_ai.durability import Durability


class Engine:
    """It recovers a run by forking its log, in a runtime that has never seen it."""

    name = "Plait"

    def __init__(self, log):
        self._log = log

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self._graph = adopt(agent, steps={"model": {"backoff": 0}})
        async with self._runtime() as runtime:
            return await _ended(await runtime.start(self._graph, {"input": prompt}))

    async def recover(self, run, *, after=None):
        async with self._runtime() as runtime:
            first = runtime.run(run.id)
            kept = (await _units(first))[:after]
            return await _ended(await first.fork(at=kept[-1][0]))

    def _runtime(self):
        return Runtime(self._graph, log=self._log, broker="memory://")


async def _ended(run):
    snapshot = await run.settled(20)
    assert snapshot.status == "completed", snapshot.traceback or snapshot
    units = [name for _, name in await _units(run)]
    return EngineRun(run.id, snapshot.state["output"], units)


async def _units(run):
    """Each call that has succeeded, after the number of the event that says so."""
    outcomes = (event for event in await run.events() if event.type == "outcome")
    return [(event.seq, event.node) for event in outcomes if "result" in event.payload]


def _with_mcp(directory):
    server = MCPServer("extra")
    server.tool("extra_tool")(lambda: "extra")
    return [MCP(local=MCPToolset(server, id="extra"))]


class TestPlait(DurableEngineSuite):
    # The suite's own server needs FastMCP's server extra. This one is from the MCP SDK.
    cases: ClassVar = {**CALLS, "MCP": replace(CALLS["MCP"], build=_with_mcp)}

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path):
        return Engine(f"sqlite:///{tmp_path / 'plait.db'}")
