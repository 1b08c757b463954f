"""Interrupts and approvals."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.adapters.on_langgraph.programs import Notes, noting, paying
from tests.adapters.on_langgraph.support import (
    calling,
    chain,
    finished,
    settled,
    started,
)


def asking(state):
    return {"notes": [interrupt({"item": state.get("item")})]}


async def test_interrupts_at_once_are_waits_at_once():
    builder = StateGraph(Notes).add_node("a", asking).add_node("b", asking)
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(checkpointer=InMemorySaver())
    async with started(graph, {"item": 1}) as run:
        waits = (await run.settled(30)).waits
        assert [(each.name, each.question) for each in waits] == [("interrupt", {"item": 1})] * 2
        assert (await finished(run, lambda _: None))["notes"] == [None, None]
    assert not list(graph.checkpointer.list(None))


def _in_a_node(ask):
    return chain(Notes, ("ask", lambda _: ask()))


def _in_an_entrypoint(ask):
    return entrypoint()(lambda _: ask())


@pytest.mark.parametrize("build", [_in_a_node, _in_an_entrypoint])
async def test_an_answer_that_does_not_fit_is_asked_for_again(build, cold):
    answers = iter(["many", "3"])
    async with started(build(lambda: {"notes": [interrupt("?", response_schema=int)]}), {}) as run:
        assert await finished(run, lambda _: next(answers)) == {"notes": [3]}


async def test_a_malformed_decision_is_asked_for_again():
    did, answers = [], iter([True, {"decisions": []}, {"decisions": [{"type": "approve"}]}])
    review = HumanInTheLoopMiddleware({"pay": True})
    agent = create_agent(calling([("pay", {"amount": 5})]), [paying(did)], middleware=[review])
    async with started(agent, "Pay.") as run:
        await finished(run, lambda _: next(answers))
    assert (len(did), list(answers)) == (1, [])


async def test_static_interrupts_ask_whether_to_go_on(cold):
    did = []
    stops = {"interrupt_before": ["b"], "interrupt_after": ["a"]}
    async with started(chain(Notes, noting("a", did), noting("b", did), **stops), {}) as run:
        for question, answer in ({"after": "a"}, True), ({"before": "b"}, False):
            [wait] = (await settled(run)).waits
            assert wait.question == question
            await run.signal("interrupt", answer, step=wait.step)
        assert "stopped the run before 'b'" in (await settled(run)).error
    assert did == ["a"]


async def test_a_person_approves_edits_or_rejects_a_call(cold):
    did, verdicts = [], {1: True, 2: {"approve": True, "arguments": {"amount": 20}}, 3: False}
    agent = create_agent(calling([("pay", {"amount": each}) for each in verdicts]), [paying(did)])
    async with started(agent, steps={"pay": {"approval": True}}) as run:
        output = await finished(run, lambda asked: verdicts[asked["arguments"]["amount"]])
    approved, edited, rejected = output["messages"][2:5]
    assert sorted(did) == ["pay 1", "pay 20"]
    assert approved.content == '{"paid": 1}'
    assert edited.content == 'A person changed the arguments to {"amount": 20}.\n{"paid": 20}'
    assert (rejected.status, rejected.content) == ("error", "Not run: a person rejected it.")


async def test_a_node_is_approved_once_and_may_be_rejected():
    did, steps = [], {"asking": {"approval": True}, "b": {"approval": True}}
    async with started(chain(Notes, asking, noting("b", did)), {"item": 1}, steps=steps) as run:
        await settled(run)
        await run.signal("approval", {"approve": True, "arguments": {"item": 2}})
        assert (await settled(run)).waits[0].question == {"item": 2}
        await run.signal("interrupt", "fine")
        [wait] = (await settled(run)).waits
        await run.signal("approval", False, step=wait.step)
        assert "b: Not run: a person rejected it." in (await settled(run)).error
    assert did == []
