"""What cannot be made durable is refused, with the way round."""

import threading
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolEmulator, ShellToolMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send
from pydantic import SecretStr

from plait import InvalidGraph, InvalidValue
from plait.adapters import adopt
from tests.adapters.on_langgraph.programs import Notes, noting, paying
from tests.adapters.on_langgraph.support import calling, chain, finished, settled, started


def simple(did=None, **options):
    return chain(Notes, noting("a", [] if did is None else did), **options)


def with_a_timed_tool_node():
    builder = StateGraph(Notes).add_node("tools", ToolNode([]), timeout=1)
    return builder.add_edge(START, "tools").compile()


def with_a_hidden_memory():
    inner = simple(checkpointer=True)

    def outer(state):
        return inner.invoke(state)

    return chain(Notes, outer)


def with_an_emulator():
    middleware = [ToolRetryMiddleware(), LLMToolEmulator(model=calling())]
    return create_agent(calling(), [paying([])], middleware=middleware)


@pytest.mark.parametrize(
    "build, reason",
    [
        (lambda: StateGraph(Notes), "not compiled"),
        (lambda: chain(Notes, ("sub", simple(cache=InMemoryCache()))), "Leave out cache="),
        (lambda: simple().copy({"step_timeout": 1}), "has a step_timeout"),
        (with_a_timed_tool_node, "'tools' has a timeout"),
        (with_a_hidden_memory, "Add that graph as a node"),
        (lambda: create_agent(calling(), middleware=[ShellToolMiddleware()]), "a live shell"),
        (with_an_emulator, "LLMToolEmulator calls a model"),
    ],
)
def test_adopt_refuses(build, reason):
    with pytest.raises(InvalidGraph, match=reason):
        adopt(build())


def test_a_name_that_matches_nothing_is_an_error():
    agent = create_agent(calling(), [paying([])], middleware=[ToolRetryMiddleware()])
    with pytest.raises(InvalidGraph, match="Did you mean 'pay'"):
        adopt(chain(Notes, ("agent", agent)), steps={"model": {}, "pays": {}})


@pytest.mark.parametrize(
    "act",
    [
        lambda did: calling(seen=did).invoke("hello", {"callbacks": []}),
        lambda did: tool(paying(did)).invoke({"amount": 1}),
        lambda did: simple(did).invoke({}),
    ],
)
async def test_an_entrypoint_may_not_act_outside_a_task(act):
    did = []
    async with started(entrypoint()(lambda _: act(did)), 1) as run:
        assert "move the call into a @task" in (await settled(run)).error
    assert did == []


@pytest.mark.parametrize(
    "node, reason",
    [
        (lambda _: Command(goto=Send("a", {}, timeout=1)), "a Send with a timeout"),
        (lambda _: {"item": threading.Lock()}, "A lock cannot be logged"),
        (lambda _: {"item": SecretStr("hunter2")}, "A SecretStr cannot be logged"),
    ],
)
async def test_a_node_may_not(node, reason):
    steps = {"a": {"kind": "compute", "attempts": 1}}
    async with started(chain(Notes, ("a", node)), {}, steps=steps) as run:
        assert reason in (await settled(run)).error
        assert "hunter2" not in repr(await run.events())


def a_task_that_changes_its_argument():
    @task
    def grow(item):
        item.append(1)

    return entrypoint()(lambda state: grow(state["item"]).result())


def nodes_that_change_one_value_side_by_side():
    builder = StateGraph(Notes).add_node("a", lambda state: state["item"].append(1))
    builder.add_node("b", lambda state: state["item"].append(2))
    return builder.add_edge(START, "a").add_edge(START, "b").compile()


@pytest.mark.parametrize(
    "build", [a_task_that_changes_its_argument, nodes_that_change_one_value_side_by_side]
)
async def test_a_change_in_place_that_cannot_be_kept_is_refused(build):
    async with started(build(), {"item": []}) as run:
        assert "changed 'item' in place" in (await settled(run)).error


@dataclass
class Deps:
    shared: list
    seen: list
    calls: int = 0


@pytest.mark.parametrize(
    "change, is_refused",
    [
        (lambda deps: deps.shared.append(1), False),
        (lambda deps: deps.seen.append(1), True),
        (lambda deps: setattr(deps, "calls", 1), True),
    ],
)
async def test_a_step_may_change_only_what_the_context_shares(change, is_refused):
    shared, graph = [], chain(Notes, ("a", lambda state, runtime: change(runtime.context)))
    async with started(graph, {}, context=lambda ctx: Deps(shared, [])) as run:
        assert ("'a' changed the context" in str((await settled(run)).error)) == is_refused


async def test_an_artifact_that_is_no_data_leaves_no_doubt():
    @tool(response_format="content_and_artifact")
    def lock() -> tuple:
        """Lock."""
        return "locked", {"lock": threading.Lock()}

    async with started(create_agent(calling([("lock", {})]), [lock])) as run:
        assert "_thread.lock" in (await finished(run))["messages"][2].artifact["lock"]


@dataclass
class Stranger:
    name: str


@pytest.mark.parametrize(
    "item",
    [
        Stranger("a"),
        {"$python": f"{__name__}:Stranger", "value": {"name": "a"}},
        {"$python": "no.such.module:Thing", "value": {}},
        {"$python": "leaf", "value": ["pickle", "gAROLg=="]},
        {"$python": "tuple"},
    ],
)
async def test_an_input_holds_only_what_the_state_declares(item):
    with pytest.raises(InvalidValue, match="input"):
        async with started(simple(), {"item": item}):
            pass
