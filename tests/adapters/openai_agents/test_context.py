"""What steps change in the run's context."""

import asyncio
import gc
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

import pytest
from agents import Agent, RunContextWrapper, function_tool
from agents.tool_context import ToolContext
from pydantic import BaseModel, PrivateAttr, SecretStr

import plait
from plait.adapters import classes, values
from plait.adapters.openai_agents.results import pack, unpack
from tests.adapters.openai_agents.fakes import FakeModel, call, output_of


class Plain:
    def __init__(self, **parts):
        vars(self).update(parts)


@dataclass(slots=True)
class Slotted:
    held: object = None


class Modelled(BaseModel):
    seen: list[int] = []
    _count: int = PrivateAttr(0)


def changing(change, read=repr, times=2):
    """An agent that changes its context in calls side by side, and then tells what it reads."""

    @function_tool
    async def write(run: ToolContext) -> None:
        change(run.context)

    @function_tool
    def look(run: RunContextWrapper) -> str:
        return str(read(run.context))

    model = FakeModel([call("write")] * times, call("look"))
    return Agent("a", model=model, tools=[write, look])


def count(context):
    context._count += 1
    context.seen = [*context.seen, context._count]


def fail_after(context):
    context.append("tried")
    raise plait.Fail("no")


@pytest.mark.parametrize(
    ("make", "change", "read", "expected"),
    [
        (dict, lambda c: c.update(n=c.get("n", 0) + 1), repr, "{'n': 2}"),
        (Modelled, count, lambda c: (c._count, c.seen), "(2, [1, 2])"),
        (lambda: Slotted(Counter()), lambda c: c.held.update("a"), lambda c: c.held["a"], "2"),
        (lambda: (deque([0], 2),), lambda c: c[0].append(1), lambda c: list(c[0]), "[1, 1]"),
        (
            lambda: Plain(lock=threading.Lock(), cart=Plain(items=[])),
            lambda c: c.cart.items.append(c.lock.locked()),
            lambda c: c.cart.items,
            "[False, False]",
        ),
        (list, fail_after, repr, "['tried', 'tried']"),
    ],
)
async def test_changes_are_kept(make, change, read, expected, warm_or_cold):
    assert await output_of(changing(change, read), context=lambda ctx: make()) == expected


async def test_what_outlives_the_run_is_changed_once_and_in_place(warm_or_cold):
    ledger = []
    agent = changing(lambda context: context.held.append(1))
    await output_of(agent, context=lambda ctx: Slotted(ledger))
    assert ledger == [1, 1]


async def test_tools_run_side_by_side_when_the_context_cannot_change():
    both = asyncio.Barrier(2)

    @dataclass(frozen=True)
    class Deps:
        user: str
        ctx: plait.Context

    @function_tool
    async def meet(run: RunContextWrapper[Deps]) -> str:
        await both.wait()
        return run.context.user

    agent = Agent("a", model=FakeModel([call("meet")] * 2), tools=[meet])
    assert await output_of(agent, context=lambda ctx: Deps("Ada", ctx)) == "Ada"


@pytest.mark.parametrize("value", [threading.Lock(), SecretStr("hunter2")])
async def test_a_change_that_cannot_be_logged_fails_the_run_even_within_an_agent_tool(value):
    inner = changing(lambda context: context.append(value), times=1)
    tools = [inner.as_tool("inner", "")]
    agent = Agent("outer", model=FakeModel(call("inner", input="go")), tools=tools)
    with pytest.raises(plait.RunFailed, match=r"'write' changed context. A .* cannot be logged"):
        await output_of(agent, context=lambda ctx: [])


async def test_a_change_to_a_context_that_all_runs_share_fails_the_run():
    shared = Modelled()
    with pytest.raises(plait.RunFailed, match="changed a context that outlives the run"):
        await output_of(changing(count, times=1), context=lambda ctx: shared)


async def test_a_change_to_an_agent_fails_the_run():
    agent = changing(lambda _: agent.tools.pop(), times=1)
    with pytest.raises(plait.RunFailed, match="'write' changed an Agent"):
        await output_of(agent)


def test_a_process_that_is_new_to_a_class_finds_it_or_falls_back_on_the_text():
    @dataclass
    class Local:
        items: set = field(default_factory=lambda: {1})

    packed, text = pack(Local()), str(Local())
    classes._known.clear()
    assert unpack(packed) == Local()
    Local = None
    gc.collect()
    assert unpack(packed) == text


def test_a_log_cannot_name_a_class_that_is_no_data():
    with pytest.raises(plait.InvalidValue, match="not plain data"):
        values.decode({"$python": "threading:Thread", "value": {}})
