"""In every framework, a long tool reports and is told, and a killed request's tokens count."""

import asyncio
from dataclasses import dataclass
from typing import Any

import agents
import pydantic_ai
import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState
from langgraph.runtime import Runtime
from openai.types.responses import ResponseTextDeltaEvent
from pydantic_ai.models.function import FunctionModel

from plait.adapters import adopt
from plait.agents import Price
from plait.testing import sandbox
from tests.adapters.on_langgraph import support as on_langgraph
from tests.adapters.on_pydantic_ai import fakes as on_pydantic_ai
from tests.adapters.openai_agents import fakes as on_openai
from tests.support.graphs import PATIENCE, logged, reaches
from tests.support.waiting import until

PROMPT, SAID = "word" * 500, "word" * 10
MESSAGES = {"messages": [{"role": "user", "content": PROMPT}]}


@dataclass
class Deps:
    ctx: Any


def langgraph_tool(body):
    async def work(state, runtime: Runtime[Deps]):
        await body(runtime.context.ctx)

    return on_langgraph.chain(MessagesState, work), MESSAGES


def pydantic_ai_tool(body):
    async def work(context: pydantic_ai.RunContext[Deps]):
        await body(context.deps.ctx)

    model = on_pydantic_ai.FakeModel(on_pydantic_ai.call("work"))
    return pydantic_ai.Agent(model, name="desk", tools=[work], deps_type=Deps), PROMPT


def openai_tool(body):
    @agents.function_tool
    async def work(context: agents.RunContextWrapper[Deps]):
        await body(context.context.ctx)

    return agents.Agent(
        "desk", model=on_openai.FakeModel(on_openai.call("work")), tools=[work]
    ), PROMPT


tools = pytest.mark.parametrize("make", [langgraph_tool, pydantic_ai_tool, openai_tool])


@tools
async def test_a_tool_reports_and_hears_of_a_cancel(make):
    async def body(ctx):
        ctx.progress(ctx.labels["file"])
        await until(lambda: ctx.cancelled)
        heard.set()

    (agent, input), heard = make(body), asyncio.Event()
    graph = adopt(agent, name="desk", context=Deps, steps={"work": {"heartbeat": "1m"}})
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"input": input}, labels={"file": "a.mov"})
        [progress] = (await reaches(run, lambda s: s.progress or s.error)).progress
        assert (progress.name, progress.value) == ("work", "a.mov")
        await run.cancel()
        await until(heard.is_set)


@tools
async def test_a_tool_that_goes_quiet_is_in_doubt(make):
    agent, input = make(lambda ctx: asyncio.Event().wait())
    graph = adopt(agent, name="desk", context=Deps, steps={"work": {"heartbeat": 0.05}})
    async with sandbox(graph) as runtime:
        [doubt] = (await (await runtime.start(graph, {"input": input})).settled(PATIENCE)).doubts
    assert "with no heartbeat" in doubt.cause


def langgraph_model(stuck):
    class FakeStuckModel(on_langgraph.FakeModel):
        async def _astream(self, *_, **__):
            yield ChatGenerationChunk(message=AIMessageChunk(SAID))
            await stuck()

    async def model(state):
        await FakeStuckModel(reply=str).ainvoke(state["messages"])

    return on_langgraph.chain(MessagesState, model), MESSAGES, {"model": {"kind": "model"}}


def pydantic_ai_model(stuck):
    async def fake_stream(messages, info):
        yield SAID
        await stuck()

    return pydantic_ai.Agent(FunctionModel(stream_function=fake_stream), name="desk"), PROMPT, {}


def openai_model(stuck):
    class FakeStuckModel(on_openai.FakeModel):
        async def stream_response(self, *_, **__):
            yield ResponseTextDeltaEvent.construct(type="response.output_text.delta", delta=SAID)
            await stuck()

    return agents.Agent("desk", model=FakeStuckModel()), PROMPT, {}


@pytest.mark.parametrize("make", [langgraph_model, pydantic_ai_model, openai_model])
async def test_the_tokens_of_a_cancelled_request_count_once(make):
    agent, input, steps = make(asyncio.Event().wait)
    graph = adopt(agent, name="desk", steps=steps, price=Price(input=1e6, output=1e6))
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"input": input})
        async with asyncio.timeout(PATIENCE):
            await anext(item async for item in run.follow() if item.type == "chunk")
        await run.cancel()
        await until(lambda: logged(run, "outcome"))
        usage = (await run.snapshot()).usage
    read = usage["input_tokens"]
    assert 500 <= read < 550
    total = read + 10
    assert usage == {
        "input_tokens": read,
        "output_tokens": 10,
        "cost": total,
        "estimated_tokens": total,
    }
