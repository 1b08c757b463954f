"""What the framework would hide from a person, and what it may tell the model."""

import asyncio
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    CombinedToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, Hooks

import plait
from plait.agents.messages import CONFIRMED
from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started


async def lost():
    raise ConnectionError("no reply")


async def garbled():
    TypeAdapter(int).validate_python("a reply")


async def slow():
    await asyncio.Event().wait()


def forgiving():
    hooks = Hooks()
    hooks.on.tool_execute_error(lambda ctx, **_: "It failed. Try again.")
    return hooks


def paying(then, **options):
    model, paid = FakeModel(call("bank_pay", cents=5)), []

    async def pay(cents: int):
        paid.append(cents)
        await then()

    bank = FunctionToolset([pay], timeout=0.01 if then is slow else None).prefixed("bank")
    return Agent(model, toolsets=[bank], **options), model, paid


@pytest.mark.parametrize("then", [lost, garbled, slow])
async def test_a_tool_that_raises_or_times_out_is_in_doubt(then, cold):
    agent, model, paid = paying(then, capabilities=[forgiving()])
    async with started(agent) as run:
        [doubt] = (await run.settled(20)).doubts
        assert (doubt.name, doubt.arguments, len(model.seen)) == ("bank_pay", {"cents": 5}, 1)
        await run.resolve(happened=True, result={"kind": "tool-return", "receipt": 7})
        await finished(run)
    assert (paid, model.results) == ([5], ['{"kind":"tool-return","receipt":7}'])


async def test_a_doubt_can_be_settled_without_a_result():
    agent, model, _ = paying(lost)
    async with started(agent) as run:
        await run.settled(20)
        await run.resolve(happened=True)
        await finished(run)
    assert model.results == [CONFIRMED]


@pytest.mark.parametrize(("then", "told"), [(garbled, "valid integer"), (slow, "Timed out")])
async def test_the_model_is_told_if_the_tool_only_reads(then, told):
    agent, model, _ = paying(then)
    async with started(agent, steps={"bank_pay": {"read_only": True}}) as run:
        await finished(run)
    assert told in model.results[0]


async def test_a_tool_can_say_that_nothing_happened():
    errors = [plait.Retry("busy"), plait.Fail("closed")]

    async def refuse():
        raise errors.pop(0)

    agent, model, paid = paying(refuse, capabilities=[forgiving()])
    async with started(agent) as run:
        await finished(run)
    assert (paid, model.results) == ([5, 5], ["It failed. Try again."])


async def test_reconcile_finds_a_payment_by_the_key_that_the_tool_had(cold):
    @dataclass
    class Deps:
        ctx: plait.Context

    model, bank = FakeModel([call("pay", cents=1), call("pay", cents=2)]), {}

    def pay(ctx: RunContext[Deps], cents: int):
        bank[ctx.deps.ctx.key] = f"receipt {cents}"
        raise ConnectionError

    steps = {"pay": {"reconcile": lambda ctx: bank[ctx.key]}}
    async with started(Agent(model, tools=[pay]), steps=steps, context=Deps) as run:
        await finished(run)
    assert model.results == ["receipt 1", "receipt 2"]


async def test_an_output_function_that_raises_is_in_doubt():
    def book(seat: int) -> list[int]:
        raise ConnectionError

    async with started(Agent(FakeModel(call("final_result", seat=4)), output_type=book)) as run:
        [doubt] = (await run.settled(20)).doubts
        assert (doubt.name, doubt.arguments) == ("book", {"seat": 4})
        await run.resolve(happened=True, result=[4])
        assert (await finished(run)).output == [4]


async def test_an_output_cannot_be_settled_without_a_result():
    def book(seat: float) -> list[int]:
        raise ConnectionError

    model = FakeModel(ToolCallPart("final_result", '{"seat": NaN}'))  # which the log cannot hold
    async with started(Agent(model, output_type=book)) as run:
        assert (await run.settled(20)).doubts[0].arguments == {"arguments": "{'seat': nan}"}
        await run.resolve(happened=True)
        assert "give result=" in (await run.settled(20)).error


async def test_a_tool_that_a_capability_adds_is_a_step():
    class Adding(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return CombinedToolset([toolset, FunctionToolset([lost])])

    agent = Agent(FakeModel(call("lost")), capabilities=[Adding()])
    async with started(agent, steps={"lost": {"timeout": 30}}) as run:
        assert [doubt.name for doubt in (await run.settled(20)).doubts] == ["lost"]


async def test_a_toolset_that_cannot_be_entered_or_left_leaves_no_doubt():
    entries, paid = iter([True, False, True, True]), []

    class Flaky(FunctionToolset):
        async def __aenter__(self):
            if not next(entries):
                raise ConnectionError
            return self

        async def __aexit__(self, *_):
            if paid == [5]:
                paid.append("left")
                raise ConnectionError

    toolset = Flaky([Tool(lambda: paid.append(5), name="pay")])
    async with started(Agent(FakeModel(call("pay")), toolsets=[toolset])) as run:
        await finished(run)
    assert paid == [5, "left"]


async def test_only_a_call_that_acted_is_undone(cold):
    model, undone = FakeModel(call("pay", cents=0), call("pay", cents=5), call("ask")), []

    def pay(cents: int):
        if not cents:
            raise ModelRetry("Not nothing.")
        return ToolReturn("receipt", content="Paid.")

    agent = Agent(model, tools=[pay, Tool(lambda: 1, name="ask", requires_approval=True)])
    steps = {"pay": {"undo": lambda cents, result: undone.append((cents, result))}}
    async with started(agent, steps=steps) as run:
        await run.settled(20)
        await run.cancel(undo=True)
        with pytest.raises(plait.RunCancelled):
            await run.result(20)
    assert undone == [(5, "receipt")]
