"""Chats, what is recorded, and runs on the real back ends."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic_ai import (
    Agent,
    BinaryImage,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RequestUsage,
    TextPart,
    ToolDefinition,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.adopted.on_pydantic_ai import build
from plait import Client, InvalidValue, Runtime
from plait.adapters import adopt
from plait.agents import Price, model_calls
from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started

EXAMPLE = Path(__file__).parents[3] / "examples" / "adopt_pydantic_ai.py"


def add(a: int, b: int) -> int:
    return a + b


async def logged_bytes(run):
    return sum(len(json.dumps(event.payload)) for event in await run.events())


async def test_a_chat_goes_on_from_a_conversation_as_it_would_alone(backend, cold):
    model = FakeModel("Hello.", call("add", a=1, b=2), "Three.", "Bye.")
    agent = Agent(model, tools=[add], system_prompt="Be exact.")
    earlier = (await agent.run("Hi.")).all_messages()
    history = ModelMessagesTypeAdapter.dump_python(earlier, mode="json")
    graph = adopt(agent, name="chat", chat=True)
    async with Runtime(graph, **backend.settings), Client(**backend.settings) as codeless:
        input = {"message_history": history, "user_prompt": "Add."}
        run = await codeless.start("chat", {"input": input})
        assert [wait.question for wait in (await run.settled(20)).waits] == ["Three."]
        await run.signal("message", "Thanks.")
        assert (await run.settled(20)).state["output"] == "Bye."
    adopted = model.seen[-1]
    earlier = (await agent.run("Add.", message_history=earlier)).all_messages()
    await agent.run("Thanks.", message_history=earlier)
    assert adopted == model.seen[-1]


async def test_each_turn_of_a_chat_stores_the_same_though_its_prompt_changes():
    agent, sizes = Agent(model := FakeModel()), []

    @agent.system_prompt(dynamic=True)
    def turns(ctx) -> str:
        return f"{len(ctx.messages):03} messages"

    async with started(agent, "word " * 200, chat=True) as run:
        for _ in range(5):
            await run.settled(20)
            sizes.append(await logged_bytes(run))
            await run.signal("message", "word " * 200)
    assert model.seen[4]["parts"][0][1] == "008 messages"
    assert sizes[4] - sizes[3] < 1.05 * (sizes[2] - sizes[1])


async def test_a_long_turn_stores_in_proportion():
    sizes = []
    for turns in (3, 18):
        async with started(*build(turns)) as run:
            await finished(run)
            sizes.append(await logged_bytes(run))
    assert sizes[1] < 6 * sizes[0]


async def test_the_input_may_set_the_limit_on_requests():
    input = {"user_prompt": "go", "usage_limits": {"request_limit": 1}}
    async with started(Agent(FakeModel(call("add", a=1, b=2)), tools=[add]), input) as run:
        assert "request_limit of 1" in (await run.settled(20)).error


async def test_a_prompt_may_hold_files():
    prompt = ["What is this?", BinaryImage(b"\xff\0", media_type="image/png")]
    async with started(Agent(model := FakeModel()), prompt) as run:
        await finished(run)
    assert model.seen[0]["parts"][0][1] == prompt


async def test_an_external_call_is_answered_by_the_next_message():
    model, browser = FakeModel(call("click")), ExternalToolset([ToolDefinition(name="click")])
    agent = Agent(model, toolsets=[browser], output_type=[str, DeferredToolRequests])
    async with started(agent, chat=True) as run:
        [asked] = (await run.settled(20)).state["output"]["calls"]
        results = DeferredToolResults(calls={asked["tool_call_id"]: "clicked"})
        await run.signal("message", {"deferred_tool_results": results})
        assert (await run.settled(20)).state["output"] == "done"
    assert model.results == ["clicked"]


async def test_an_unknown_argument_is_refused():
    with pytest.raises(InvalidValue, match="user_prompt, message_history"):
        async with started(Agent(FakeModel()), {"prompt": "Hi."}):
            pass


@pytest.mark.filterwarnings("error:.*extra_headers")
async def test_every_request_is_recorded_also_those_of_a_delegate(cold):
    poet = Agent(FakeModel("A verse.", name="poet"))

    async def ask() -> list[str]:
        return [(await poet.run(topic)).output for topic in ("Sea.", "Sky.")]

    settings = {"temperature": 0.5, "extra_headers": {"x-api-key": "secret"}}
    agent = Agent(FakeModel(call("ask")), tools=[ask], instructions="Ask.", model_settings=settings)
    async with started(agent, price={"fake": Price(1e6, 0), "poet": Price(0, 1e6)}) as run:
        await finished(run)
        calls, usage = await model_calls(run), (await run.snapshot()).usage
        assert "secret" not in str([event.payload for event in await run.events()])
    assert usage == {"input_tokens": 40, "output_tokens": 8, "cost": 24}
    assert [each.node for each in calls] == ["model", "ask", "ask", "model"]
    assert calls[2].request.messages == [{"role": "user", "content": "Sky."}]
    last = calls[3].request
    assert [message["content"] for message in last.messages] == [
        "go",
        "",
        '["A verse.","A verse."]',
    ]
    assert (last.system, last.tools[0]["name"]) == ("Ask.", "ask")
    assert last.settings == {"temperature": 0.5}


async def test_without_a_price_the_cost_is_the_frameworks():
    def fake(messages, info):
        usage = RequestUsage(input_tokens=1000, cache_read_tokens=400, output_tokens=50)
        return ModelResponse([TextPart("Hi.")], usage=usage, provider_name="openai")

    agent = Agent(FunctionModel(fake, model_name="gpt-4o"))
    async with started(agent) as run:
        await finished(run)
        usage = (await run.snapshot()).usage
    assert usage.pop("cost") == float((await agent.run("go")).usage.cost) > 0
    assert usage == {"input_tokens": 600, "cache_read_tokens": 400, "output_tokens": 50}


@pytest.mark.parametrize("listens", [False, True])
async def test_text_is_streamed_before_the_reply_has_ended(listens):
    heard, events = asyncio.Event(), []

    async def fake(messages, info):
        while not heard.is_set():
            yield "la"
            await asyncio.sleep(0.01)
        yield "!"

    agent = Agent(FunctionModel(stream_function=fake))
    if listens:
        agent.on_event(lambda ctx, event: events.append(event))
    async with started(agent) as run, asyncio.timeout(20):
        async for item in run.follow():
            if item.type == "chunk" and item.value.startswith("la"):
                heard.set()
        assert (await finished(run)).answer.endswith("la!")
    assert bool(events) == listens


async def test_a_real_provider_streams_a_call_and_an_answer(cold):
    function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    replies = [
        [{"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}],
        [{"content": "Th"}, {"content": "ree."}],
    ]
    requests = []

    async def fake_api(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(head.partition("content-length:")[2].split()[0])
        requests.append(json.loads(await reader.readexactly(length)))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        choices = [{"delta": delta} for delta in replies.pop(0)]
        for choice in [*choices, {"delta": {}, "finish_reason": "stop"}]:
            chunk = {"id": "1", "created": 1, "model": "fake", "choices": [{"index": 0, **choice}]}
            writer.write(f"data: {json.dumps(chunk)}\n\n".encode())
        writer.close()

    async with await asyncio.start_server(fake_api, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        model = OpenAIChatModel("fake", provider=OpenAIProvider(base_url=url, api_key="secret"))
        async with started(Agent(model, tools=[add])) as run:
            assert (await finished(run)).output == "Three."
            assert "secret" not in str([event.payload for event in await run.events()])
    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "1", "content": "3"}


def test_the_command_line_runs_a_file_that_never_imports_plait(tmp_path):
    assert "import plait" not in EXAMPLE.read_text() and "from plait" not in EXAMPLE.read_text()
    command = ["plait", "run", f"{EXAMPLE}:agent", "--json", "--input", '{"input": "Refund A-7."}']
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=tmp_path,
        env=os.environ | {"PLAIT_LOG": f"sqlite:///{tmp_path / 'plait.db'}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    ended = json.loads(done.stdout)
    assert ended["state"]["output"] == {"order": "A-7", "receipt": "receipt-A-7"}
    assert ended["path"][:4] == ["model", "find_order", "model", "refund"]
    assert (tmp_path / "refunds.txt").read_text() == "A-7 120\n"
