"""Inputs, chats, MCP servers, refusals, services and the command line."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from agents import (
    Agent,
    HostedMCPTool,
    LocalShellTool,
    RunContextWrapper,
    ShellTool,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio

import plait
from plait.adapters import adopt
from tests.adapters.openai_agents.fakes import FakeModel, call, ended, output_of, started

EXAMPLE = Path(__file__).parents[3] / "examples" / "adopt_openai_agents.py"


@dataclass
class Tally:
    total: int = 0


@function_tool
def add(run: RunContextWrapper[Tally], n: int) -> int:
    run.context.total += n
    return run.context.total


def tally(ctx):
    return Tally()


async def say(run, message):
    await run.signal("message", message)
    return (await run.settled(30)).state["answer"]


async def test_max_turns_is_the_sdks_own_unless_the_input_gives_it():
    def agent():
        return Agent("a", model=FakeModel(*[call("add", n=1)] * 10), tools=[add])

    with pytest.raises(plait.RunFailed, match="MaxTurnsExceeded"):
        await output_of(agent(), context=tally)
    assert await output_of(agent(), {"input": "go", "max_turns": 11}, context=tally) == "10"


@pytest.mark.parametrize("input", [5, {"input": "go", "session": "s"}, {"max_turns": 3}])
async def test_an_input_that_does_not_fit_is_refused(input):
    with pytest.raises(plait.InvalidValue, match="input"):
        await output_of(Agent("a", model=FakeModel()), input)


async def test_a_run_with_no_input_says_so():
    with pytest.raises(plait.RunFailed, match="has no input"):
        await output_of(Agent("a", model=FakeModel()), None)


@pytest.mark.parametrize("input_filter", [None, remove_all_tools])
async def test_a_chat_keeps_its_history_its_speaker_and_its_context(input_filter, cold):
    desk = Agent("desk", model=FakeModel("Desk.", call("add", n=3), name="d"), tools=[add])
    model = FakeModel(call("add", n=2), "Added.", call("transfer_to_desk"))
    to = handoff(desk, input_filter=input_filter)
    agent = Agent("front", model=model, tools=[add], handoffs=[to])
    earlier = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    async with started(agent, earlier, chat=True, context=tally) as run:
        assert (await run.settled(30)).state["answer"] == "Added."
        assert await say(run, "The desk, please.") == "Desk."
        assert await say(run, {"input": "Add more.", "max_turns": 2}) == "5"
    sent = desk.model.requests[0]["input"]
    assert sent[:3] == earlier
    assert desk.model.requests[1]["input"][: len(sent)] == sent
    assert len(desk.model.results) == (1 if input_filter else 3)


async def test_storage_grows_in_step_with_turns_and_with_messages():
    async def size(run):
        return len(repr(await run.events()))

    async def stored(count):
        model = FakeModel(*[call("add", n=1)] * count, *["x" * 200] * (count + 1))
        agent = Agent("a", instructions="y" * 2000, model=model, tools=[add])
        async with started(
            agent, {"input": "go", "max_turns": 99}, chat=True, context=tally
        ) as run:
            await run.settled(30)
            for _ in range(count):
                await say(run, "z" * 200)
            return await size(run)

    assert await stored(16) < 8 * await stored(2)


def bank(ledger, **options):
    arguments = [str(Path(__file__).with_name("mcp_bank.py")), str(ledger)]
    params = {"command": sys.executable, "args": arguments}
    return MCPServerStdio(params, client_session_timeout_seconds=40, **options)


async def test_an_mcp_server_that_the_program_has_connected(tmp_path, cold):
    async with bank(ledger := tmp_path / "ledger", require_approval="always") as server:
        model = FakeModel(call("pay", amount=1))
        async with started(Agent("a", model=model, mcp_servers=[server])) as run:
            assert (await run.settled(30)).waits[0].question["tool"] == "pay"
            await run.signal("approval", True)
            assert "paid 1" in await ended(run)
            path = (await run.snapshot()).path
    assert path == ["list_tools", "model", "approval", "pay", "model", "turn"]
    assert ledger.read_text() == "1\n"


async def test_an_mcp_server_that_dies_in_a_call_leaves_it_in_doubt(tmp_path):
    server, model = (
        bank(ledger := tmp_path / "ledger"),
        FakeModel(call("pay"), call("pay", amount=13)),
    )
    async with started(Agent("a", model=model, mcp_servers=[server])) as run:
        [doubt] = (await run.settled(50)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"amount": 13})
        await run.resolve(happened=True, result="found")
        assert await ended(run) == "found"
    assert (ledger.read_text(), server.session) == ("13\n", None)


class Choosy(Agent):
    async def get_all_tools(self, run_context):
        return [add]


@pytest.mark.parametrize(
    ("inner", "why"),
    [
        (Agent("b", tools=[LocalShellTool(print)]), "LocalShellTool of 'b'.*function tools"),
        (Agent("b", tools=[ShellTool(print)]), "ShellTool"),
        (Agent("b", tools=[HostedMCPTool({"type": "mcp", "server_label": "s"})]), "mcp_servers="),
        (Agent("b", mcp_servers=[bank("", max_retry_attempts=1)]), "max_retry_attempts"),
        (Agent("b", tools=[Agent("c").as_tool("c", "", conversation_id="x")]), "conversation_id"),
        (Agent("b", handoffs=[replace(handoff(Agent("c")), on_invoke_handoff=print)]), "handoff"),
        (Agent("b", tools=[replace(Agent("c").as_tool("c", ""), timeout_seconds=1)]), "timeout"),
        (Choosy("b"), "get_all_tools"),
    ],
)
def test_what_cannot_be_durable_is_refused_wherever_it_is(inner, why):
    with pytest.raises(plait.InvalidGraph, match=why):
        adopt(Agent("a", handoffs=[inner]))
    with pytest.raises(plait.InvalidGraph, match=why):
        adopt(Agent("a", tools=[inner.as_tool("b", "")]))


@pytest.mark.parametrize(
    ("steps", "why"),
    [({"b": {"read_only": True}}, "is an agent"), ({"model": {"approval": True}}, "not a tool")],
)
async def test_an_option_that_would_have_no_meaning_is_refused(steps, why):
    agent = Agent("a", model=FakeModel(), tools=[Agent("b").as_tool("b", "")])
    with pytest.raises(plait.PlaitError, match=why):
        await output_of(agent, steps=steps)


async def test_models_and_tools_run_in_services_of_their_own(backend):
    model = FakeModel([call("add", n=1), call("add", n=2)])
    graph = adopt(Agent("a", model=model, tools=[add]), context=tally)
    async with (
        plait.Runtime(graph, roles=["router", "wait", "model"], **backend.settings),
        plait.Runtime(graph, roles=["tool"], **backend.settings),
        plait.Client(**backend.settings) as client,
    ):
        run = await client.start("a", {"input": [{"role": "user", "content": "go"}]})
        assert (await run.settled(30)).state["output"] == "3"
    assert len(model.requests) == 2


def test_the_command_line_runs_a_file_that_never_imports_plait(tmp_path):
    assert "import plait" not in EXAMPLE.read_text()
    command = ["plait", "run", f"{EXAMPLE}:agent", "--input", '{"input": "Refund A-7."}', "--json"]
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=tmp_path,
        env=os.environ | {"PLAIT_LOG": f"sqlite:///{tmp_path / 'plait.db'}"},
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stderr
    ending = json.loads(done.stdout)
    assert ending["state"]["output"] == {"order": "A-7", "receipt": "receipt-A-7"}
    assert ending["path"] == ["model", "model", "find_total", "model", "refund", "model", "turn"]
    assert (tmp_path / "refunds.txt").read_text() == "A-7 120\n"
