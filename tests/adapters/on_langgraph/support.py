"""A fake chat model, and ways to run a graph natively and adopted."""

import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from plait.adapters import adopt
from plait.testing import sandbox

USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
HELLO = {"messages": [{"role": "user", "content": "hello"}]}


class FakeModel(BaseChatModel):
    """`reply` is a function of the messages, and gives text or a list of (tool, arguments)."""

    reply: Callable[[list[BaseMessage]], Any]
    model_name: str = "fake"

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[{"name": each.name} for each in tools])

    def _generate(self, messages, *_, **__):
        said = self.reply(messages)
        if isinstance(said, str):
            message = AIMessage(said, usage_metadata=USAGE)
        else:
            turn = sum(isinstance(each, AIMessage) for each in messages)
            calls = [{"name": n, "args": a, "id": f"{turn}-{i}"} for i, (n, a) in enumerate(said)]
            message = AIMessage("", tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])


class FakeStreamingModel(FakeModel):
    def _stream(self, messages, *_, **__):
        for word in self.reply(messages).split():
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=USAGE))


def calling(*turns, seen=None):
    """A fake model that makes these calls in turn, and then repeats the tools' results."""

    def reply(messages):
        done = sum(isinstance(each, AIMessage) for each in messages)
        if seen is not None:
            seen.append(f"model {done}")
        if done < len(turns):
            return turns[done]
        return json.dumps([each.content for each in messages if each.type == "tool"])

    return FakeModel(reply=reply)


def chain(schema, *nodes, **options):
    """Each node is a function, or a name and a runnable."""
    builder = StateGraph(schema)
    named = [each if isinstance(each, tuple) else (each.__name__, each) for each in nodes]
    for name, node in named:
        builder.add_node(name, node)
    for first, second in pairwise([START, *(name for name, _ in named)]):
        builder.add_edge(first, second)
    return builder.compile(**options)


def comparable(value):
    """Without the ids of messages, which LangGraph draws at random."""
    if isinstance(value, BaseMessage):
        return type(value), vars(value) | {"id": bool(value.id)}
    if type(value) is dict:
        return {key: comparable(each) for key, each in value.items()}
    return [comparable(each) for each in value] if type(value) is list else value


async def natively(graph, input, answer=None, context=None):
    """With `answer`, a function of the question, it runs on a checkpointer and is resumed."""
    if answer is None:
        return await graph.ainvoke(input, context=context)
    graph, thread = graph.copy({"checkpointer": InMemorySaver()}), {"thread_id": "1"}
    while True:
        output = await graph.ainvoke(input, {"configurable": thread}, context=context)
        if not (isinstance(output, dict) and "__interrupt__" in output):
            return output
        input = Command(resume={each.id: answer(each.value) for each in output["__interrupt__"]})


@asynccontextmanager
async def started(agent, input=HELLO, **options):
    graph = adopt(agent, **options)
    async with sandbox(graph, auto_skip=True) as runtime:
        yield await runtime.start(graph, {"input": input})


async def settled(run):
    """Past backoffs and sleeps, which the sandbox skips."""
    async for _ in run.follow():
        now = await run.snapshot()
        asks = any(wait.name != "sleep" for wait in now.waits)
        if now.status != "running" and (now.status != "waiting" or asks):
            return now
    return await run.snapshot()


async def finished(run, answer=None):
    while (now := await settled(run)).status == "waiting":
        [wait, *_] = now.waits
        await run.signal(wait.name, answer(wait.question), step=wait.step)
    assert now.status == "completed", now.traceback or now.stalled or now.doubts
    return (await run.result(30)).output
