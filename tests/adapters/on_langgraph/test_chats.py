"""Chats, and what is stored as a conversation grows."""

import operator
import warnings
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState
from langgraph.prebuilt import create_react_agent
from typing_extensions import TypedDict

from plait.agents import model_calls
from plait.protocol.values import pack
from tests.adapters.on_langgraph.programs import paying
from tests.adapters.on_langgraph.support import (
    FakeModel,
    calling,
    chain,
    settled,
    started,
)


async def say(run, message):
    await run.signal("message", message)
    now = await settled(run)
    assert now.status == "waiting", now.traceback or now
    return now.state


async def test_a_chat_goes_on_from_an_existing_conversation():
    model = FakeModel(reply=lambda messages: "+".join(m.text for m in messages if m.type != "ai"))
    earlier = [HumanMessage("a"), AIMessage("hm"), {"role": "user", "content": "b"}]
    async with started(create_agent(model), {"messages": earlier}, chat=True) as run:
        assert (await settled(run)).waits[0].question == "a+b"
        assert (await say(run, {"messages": [["user", "c"]]}))["answer"] == "a+b+c"
        state = await say(run, "d")
        assert [each["content"] for each in state["output"]["messages"]] == ["d", "a+b+c+d"]
        assert [len(each.request.messages) for each in await model_calls(run)] == [3, 5, 7]


async def test_a_chat_keeps_every_kind_of_channel_and_a_subgraphs_memory(cold):
    class Tally(TypedDict):
        turns: Annotated[int, operator.add]
        seen: list

    class State(MessagesState):
        seen: list
        log: Annotated[list, DeltaChannel(lambda old, batch: sum(batch, old))]

    def count(state):
        return {"turns": 1, "seen": [state["turns"]]}

    def trim(state):
        gone = [RemoveMessage(each.id) for each in state["messages"][:-2]]
        said = f"{[each.text for each in state['messages']]} {state['log']}"
        return {"messages": gone, "log": state["seen"], "seen": [said]}

    graph = chain(State, ("tally", chain(Tally, count, checkpointer=True)), trim)
    async with started(graph, "a", chat=True) as run:
        await settled(run)
        *_, last = [await say(run, each) for each in "bcd"]
    assert last["output"]["seen"] == ["['b', 'c', 'd'] [0, 1, 2]"]


async def test_a_thread_is_brought_from_a_checkpointer():
    model = FakeModel(reply=lambda messages: str(len(messages)))
    agent = create_agent(model, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    await agent.ainvoke({"messages": "first"}, thread)
    values = agent.get_state(thread).values
    values["messages"].append(HumanMessage("second"))
    async with started(agent, values, chat=True) as run:
        assert (await settled(run)).state["answer"] == "3"
        assert (await say(run, "third"))["answer"] == "5"


async def test_an_entrypoint_gets_what_the_last_turn_saved(cold):
    @task
    def add(a, b):
        return a + b

    @entrypoint()
    def total(number: int, *, previous=None):
        return entrypoint.final(value=previous, save=add(previous or 0, number).result())

    async with started(total, 1, chat=True) as run:
        await settled(run)
        assert [(await say(run, each))["output"] for each in (2, 3)] == [1, 3]


async def stored(run):
    return sum(len(pack(each.payload)) for each in await run.events())


async def test_a_chat_stores_as_much_for_a_late_turn_as_for_an_early_one():
    sizes = []
    async with started(create_agent(FakeModel(reply=lambda _: "word " * 50)), chat=True) as run:
        await settled(run)
        for _ in range(8):
            await say(run, "again")
            sizes.append(await stored(run))
    assert sizes[-1] - sizes[-2] < 1.08 * (sizes[1] - sizes[0])


def an_agent(turns):
    return create_agent(calling(*[[("pay", {"amount": 1})]] * turns), [paying([])])


def an_agent_that_sends_its_state(turns):
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        return create_react_agent(calling(*[[("pay", {"amount": 1})]] * turns), [paying([])])


def nodes_that_return_their_history(turns):
    def grow(state):
        return {"messages": [*state["messages"], AIMessage("more")]}

    return chain(MessagesState, *[(f"grow {turn}", grow) for turn in range(turns)])


@pytest.mark.parametrize(
    "build", [an_agent, an_agent_that_sends_its_state, nodes_that_return_their_history]
)
async def test_a_late_step_stores_as_much_as_an_early_one(build):
    sizes = []
    for turns in 2, 12:
        async with started(build(turns)) as run:
            await run.result(50)
            sizes.append(await stored(run))
    assert sizes[1] < 6.6 * sizes[0]
