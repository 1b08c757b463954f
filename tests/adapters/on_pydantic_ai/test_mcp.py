import sys
from pathlib import Path

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started

SERVER = Path(__file__).with_name("mcp_shop.py")


@pytest.fixture
async def shop(tmp_path):
    transport = StdioTransport(sys.executable, [str(SERVER), str(tmp_path / "ledger")])
    yield MCPToolset(transport, include_instructions=True)
    await transport.close()


async def test_a_servers_tools_are_steps_and_its_death_is_a_doubt(shop, tmp_path, cold):
    model = FakeModel(call("pay", cents="x"), call("pay", cents=5), call("pay", cents=13))
    async with started(Agent(model, toolsets=[shop])) as run:
        [doubt] = (snapshot := await run.settled(40)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"cents": 13})
        assert snapshot.path == ["list_tools", "model", "pay", "model", "pay", "model"]
        await run.resolve(happened=True, result="paid after all")
        await finished(run)
    assert "validation error" in model.results[0]
    assert model.results[1:] == ["paid", "paid after all"]
    assert model.seen[-1]["instructions"] == "Prices are in cents."
    assert (tmp_path / "ledger").read_text().split() == ["5", "13"]
