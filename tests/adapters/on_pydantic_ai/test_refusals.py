"""What cannot be made durable is refused, and what a step does to deps is never lost."""

import threading
from dataclasses import dataclass, field
from typing import Any

import pytest
from pydantic_ai import Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, Hooks
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.output import Choice, Choices

from plait import InvalidGraph, InvalidValue
from plait.adapters import adopt
from plait.adapters.pydantic_ai.durability import Durability
from plait.testing import sandbox
from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started


class Live(AbstractCapability):
    def durable_unsupported_reason(self, spec):
        return "it holds a socket"


class OtherEngine(BaseDurabilityCapability):
    engine_spec, in_durable_context = Durability.engine_spec, False
    get_durable_operation_backend = Durability.get_durable_operation_backend

    def _bind_to_agent(self, agent):
        pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Agent(), "needs to have a `model`"),
        (lambda: WrapperAgent(Agent(FakeModel())), "Adopt the Agent that it wraps"),
        (lambda: Agent(FakeModel(), max_concurrency=2), "max_concurrency"),
        (lambda: Agent(FakeModel(), capabilities=[Live()]), "it holds a socket"),
        (lambda: Agent(FakeModel(), name="a", capabilities=[OtherEngine()]), "one durable engine"),
        (lambda: Agent(FakeModel(), output_type=Choices({"go": Choice(value=print)})), "choices"),
    ],
)
def test_an_agent_is_refused_with_the_reason(make, reason):
    with pytest.raises(InvalidGraph, match=reason):
        adopt(make())


def test_steps_are_named_as_the_model_sees_them():
    toolset = FunctionToolset([Tool(lambda: 1, name="pay")]).prefixed("bank")
    with pytest.raises(InvalidGraph, match="Did you mean 'bank_pay'"):
        adopt(Agent(FakeModel(), toolsets=[toolset]), steps={"bankpay": {"read_only": True}})


async def test_an_override_is_refused_before_the_real_model_is_asked():
    graph = adopt(agent := Agent(real := FakeModel()))
    async with sandbox(graph) as runtime:
        with agent.override(model=FakeModel()), pytest.raises(InvalidValue, match="real model"):
            await runtime.start(graph, {"input": "go"})
    assert not real.seen


async def test_a_step_cannot_cancel_the_run():
    def stop(ctx: RunContext):
        ctx.cancel()

    agent = Agent(FakeModel(call("stop")), tools=[stop])
    async with started(agent, steps={"stop": {"read_only": True}}) as run:
        assert "`cancel` is not supported inside a durable step" in (await run.settled(20)).error


@dataclass
class Deps:
    ledger: list[int] = field(default_factory=list)
    count: int = 0
    anything: Any = None


async def test_what_runs_share_is_changed_directly_and_once(cold):
    def pay(ctx: RunContext[Deps]):
        ctx.deps.ledger.append(5)

    agent = Agent(FakeModel(call("pay"), call("pay")), tools=[pay])
    async with started(agent, deps=(ledger := []), context=lambda ctx: Deps(ctx.deps)) as run:
        await finished(run)
    assert ledger == [5, 5]


class Plain:
    def __init__(self):
        self.seen = []


@pytest.mark.parametrize(
    ("make", "seen"),
    [(list, lambda d: d), (lambda: {"a": []}, lambda d: d["a"]), (Plain, lambda d: d.seen)],
)
async def test_deps_need_not_be_a_dataclass(make, seen, cold):
    def note(ctx: RunContext):
        seen(ctx.deps).append("x")
        return len(seen(ctx.deps))

    agent = Agent(model := FakeModel(call("note"), call("note"), call("note")), tools=[note])
    async with started(agent, context=lambda ctx: make()) as run:
        await finished(run)
    assert model.results == ["1", "2", "3"]


def count(ctx: RunContext[Deps]):
    ctx.deps.count += 1


def forget(ctx: RunContext[Deps]):
    del ctx.messages[0]


def lock(ctx: RunContext[Deps]):
    ctx.deps.anything = threading.Lock()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ([call("count"), call("count")], "both changed ctx.deps.count"),
        (call("forget"), "changed ctx.messages"),
        (call("lock"), "changed ctx.deps.anything. A lock cannot be logged"),
    ],
)
async def test_a_change_that_would_be_lost_fails_the_run(reply, reason, cold):
    hooks, model = Hooks(), FakeModel(reply)
    hooks.on.tool_execute_error(lambda ctx, **_: "It failed. Try again.")
    agent = Agent(model, tools=[count, forget, lock], capabilities=[hooks])
    async with started(agent, context=lambda ctx: Deps()) as run:
        snapshot = await run.settled(20)
    assert (snapshot.status, len(model.seen)) == ("failed", 1)
    assert reason in snapshot.error
