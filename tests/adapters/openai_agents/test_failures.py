"""Doubts, certain failures and approvals."""

import asyncio
from dataclasses import dataclass
from typing import Any

import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    tool_input_guardrail,
)
from pydantic import BaseModel

import plait
from plait.agents.messages import CONFIRMED
from tests.adapters.openai_agents.fakes import FakeModel, call, ended, output_of, started

pytestmark = pytest.mark.usefixtures("cold")


class Receipt(BaseModel):
    number: int


def paying(paid, error=None, *replies, **options):
    @function_tool(**options)
    async def pay(amount: int) -> Any:
        paid.append(amount)
        if error == "hang":
            await asyncio.Event().wait()
        if error:
            raise error
        return f"paid {amount}"

    return Agent("payer", model=FakeModel(*replies or [call("pay", amount=5)]), tools=[pay])


def calling(inner, **options):
    tool = inner.as_tool("payer", "Pays.", **options)
    return Agent("outer", model=FakeModel(call("payer", input="pay")), tools=[tool])


@pytest.mark.parametrize(
    ("error", "options", "result", "told"),
    [
        (OSError(), {}, None, CONFIRMED),
        (OSError(), {"failure_error_function": lambda *_: "hidden"}, {"n": 7}, "{'n': 7}"),
        (OSError(), {"output_type": Receipt}, None, CONFIRMED),
        (OSError(), {"output_type": Receipt}, {"number": 7}, '{"number":7}'),
        ("hang", {"timeout": 0.01}, "late", "late"),
    ],
)
async def test_a_tool_that_raises_or_times_out_is_in_doubt(error, options, result, told):
    agent = paying(paid := [], error, **options)
    async with started(agent) as run:
        [doubt] = (await run.settled(30)).doubts
        assert (doubt.name, doubt.arguments, len(agent.model.requests)) == ("pay", {"amount": 5}, 1)
        await run.resolve(happened=True, result=result)
        assert (await ended(run), paid) == (told, [5])


async def test_a_doubt_within_an_agent_that_is_a_tool_has_the_inner_tools_name():
    async with started(calling(paying(paid := [], OSError()))) as run:
        assert [doubt.name for doubt in (await run.settled(30)).doubts] == ["pay"]
        await run.resolve(happened=True, result="found")
        assert (await ended(run), paid) == ("found", [5])
        assert (await run.snapshot()).path == ["model", "model", "pay", "model", "model", "turn"]


async def test_an_inner_agents_failure_is_not_told_while_one_of_its_tools_is_in_doubt():
    inner = paying([], plait.Fail("no funds"), failure_error_function=None)
    inner.tools += paying(paid := [], OSError(), name_override="wire").tools
    inner.model = FakeModel([call("wire", amount=1), call("pay", amount=2)])
    outer = calling(inner)
    async with started(outer) as run:
        assert [doubt.name for doubt in (await run.settled(30)).doubts] == ["wire"]
        assert len(outer.model.requests) == 1
        await run.resolve(happened=True)
        assert (await ended(run), paid) == ("An error occurred while running the tool.", [1])


async def test_a_wrapper_around_a_tool_does_not_hide_its_error():
    agent = paying([], OSError())
    inner = agent.tools[0].on_invoke_tool
    agent.tools[0].on_invoke_tool = lambda ctx, text: inner(ctx, text)
    async with started(agent) as run:
        assert [doubt.name for doubt in (await run.settled(30)).doubts] == ["pay"]


async def test_reconcile_gets_the_key_that_the_tool_saw_and_no_invalid_call():
    bank = {}

    @dataclass
    class Deps:
        ctx: plait.Context

    @function_tool
    def pay(run: RunContextWrapper[Deps], amount: int) -> str:
        bank[run.context.ctx.key] = f"receipt {amount}"
        raise OSError

    model = FakeModel([call("pay", amount=1), call("pay", amount=2), call("pay")])
    steps = {"pay": {"reconcile": lambda amount, ctx: bank[ctx.key]}}
    await output_of(Agent("a", model=model, tools=[pay]), steps=steps, context=Deps)
    assert model.results == ["receipt 1", "receipt 2", "An error occurred while running the tool."]


@pytest.mark.parametrize(
    ("error", "options", "calls"),
    [
        (plait.Fail("no"), {}, 1),
        (KeyError("no"), {"fails_on": [KeyError]}, 1),
        (KeyError("no"), {"read_only": True}, 3),
        (plait.Retry("no"), {}, 3),
    ],
)
async def test_a_certain_failure_goes_to_the_sdks_handler(error, options, calls):
    def explain(ctx, raised):
        return f"{isinstance(raised, type(error))} {raised}"

    agent = paying(paid := [], error, failure_error_function=explain)
    assert await output_of(agent, steps={"pay": options}) == f"True {error}"
    assert len(paid) == calls


async def test_without_a_handler_a_certain_failure_ends_the_run():
    agent = paying([], plait.Fail("no funds"), failure_error_function=None)
    with pytest.raises(plait.RunFailed, match="no funds"):
        await output_of(agent)


async def test_a_read_only_tool_that_times_out_tells_the_model():
    steps = {"pay": {"read_only": True, "attempts": 1}}
    output = await output_of(paying([], "hang", timeout=0.01), steps=steps)
    assert output == "Tool 'pay' timed out after 0.01 seconds."


async def test_an_on_handoff_that_raises_is_in_doubt():
    def notify(ctx, receipt: Receipt):
        raise OSError

    to = handoff(Agent("desk", model=FakeModel("hello")), on_handoff=notify, input_type=Receipt)
    agent = Agent("a", model=FakeModel(call("transfer_to_desk", number=1)), handoffs=[to])
    async with started(agent) as run:
        [doubt] = (await run.settled(30)).doubts
        assert (doubt.name, doubt.arguments) == ("transfer_to_desk", {"number": 1})
        await run.resolve(happened=True)
        assert await ended(run) == "hello"


async def test_a_rejected_handoff_leaves_the_conversation_where_it_is():
    notified = []
    to = handoff(Agent("desk", model=FakeModel()), on_handoff=lambda ctx: notified.append(1))
    agent = Agent("a", model=FakeModel(call("transfer_to_desk")), handoffs=[to])
    async with started(agent, steps={"transfer_to_desk": {"approval": True}}) as run:
        await run.settled(30)
        await run.signal("approval", False)
        assert (await ended(run), notified) == ("Not run: a person rejected it.", [])


async def test_nothing_acts_while_a_guardrail_is_tried_again():
    verdicts = [OSError(), True]

    @input_guardrail
    async def screen(ctx, agent, input):
        if isinstance(verdict := verdicts.pop(0), Exception):
            raise verdict
        return GuardrailFunctionOutput(None, verdict)

    agent = paying([]).clone(input_guardrails=[screen])
    with pytest.raises(plait.RunFailed, match="InputGuardrailTripwireTriggered"):
        await output_of(agent)
    assert agent.model.requests == []


async def test_a_hook_that_raises_fires_once_and_is_in_doubt_only_as_a_tool():
    fired = []

    class Billing(AgentHooks):
        async def on_start(self, context, agent):
            fired.append(1)
            raise OSError("over budget")

    agent = Agent("a", model=FakeModel("hello"), hooks=Billing())
    with pytest.raises(plait.RunFailed, match="over budget"):
        await output_of(agent)
    async with started(agent, steps={"on_start": {"kind": "tool"}}) as run:
        assert [doubt.name for doubt in (await run.settled(30)).doubts] == ["on_start"]
        await run.resolve(happened=True)
        assert (await ended(run), fired) == ("hello", [1, 1])


@pytest.mark.parametrize(
    ("nested", "answer", "payments", "told"),
    [
        (True, True, [5], "paid 5"),
        (False, {"approve": False, "reason": "No."}, [], "Not run: a person rejected it. No."),
        (
            False,
            {"approve": True, "arguments": {"amount": 3}},
            [3],
            'paid 3\n\nA person changed the arguments to {"amount": 3}.',
        ),
        (False, {"approve": True, "arguments": {"amount": 99}}, [], "Over the limit."),
    ],
)
async def test_needs_approval_is_the_wait_approval(nested, answer, payments, told):
    async def large(ctx, arguments, call_id):
        return arguments["amount"] > 1

    @tool_input_guardrail
    def limit(data):
        if "99" in data.context.tool_arguments:
            return ToolGuardrailFunctionOutput.reject_content("Over the limit.")
        return ToolGuardrailFunctionOutput.allow()

    replies = call("pay", amount=1), call("pay", amount=5)
    agent = paying(paid := [], None, *replies, needs_approval=large, tool_input_guardrails=[limit])
    async with started(calling(agent) if nested else agent) as run:
        [wait] = (await run.settled(30)).waits
        assert (wait.question, paid) == ({"tool": "pay", "arguments": {"amount": 5}}, [1])
        await run.signal("approval", answer)
        assert (await ended(run), paid) == (told, [1, *payments])


async def test_an_agent_that_is_a_tool_may_need_approval():
    async with started(calling(paying(paid := []), needs_approval=True)) as run:
        [wait] = (await run.settled(30)).waits
        assert (wait.question["tool"], paid) == ("payer", [])
        await run.signal("approval", True)
        assert await ended(run) == "paid 5"


async def test_a_tool_that_ends_the_run_does_not_strand_its_sibling():
    agent = paying([], plait.Fail("no funds"), failure_error_function=None)
    agent.tools += paying(paid := [], needs_approval=True, name_override="wire").tools
    agent.model = FakeModel([call("wire", amount=1), call("pay", amount=2)])
    async with started(agent) as run:
        with pytest.raises(plait.RunFailed, match="no funds"):
            await run.result(30)
    assert paid == []


async def test_an_outage_after_an_inner_agent_has_acted_fails_the_run_until_it_is_retried():
    paid = []
    pay = function_tool(lambda: paid.append(1), name_override="pay")
    replies = call("pay"), ConnectionError("down"), "Paid."
    clerk = Agent("clerk", model=FakeModel(*replies, name="k"), tools=[pay])
    desk = Agent("desk", model=FakeModel(call("clerk", input="Pay."), name="d"))
    desk.tools = [clerk.as_tool("clerk", "")]
    agent = Agent(
        "a", model=FakeModel(call("desk", input="Pay.")), tools=[desk.as_tool("desk", "")]
    )
    async with started(agent, steps={"model": {"attempts": 1}}) as run:
        assert "Retry the run" in (await run.settled(30)).error
        await run.retry()
        assert (await ended(run), paid) == ("Paid.", [1])


async def test_a_guardrail_whose_doubt_is_settled_without_a_verdict_lets_nothing_through():
    @input_guardrail
    def screen(ctx, agent, input):
        raise ConnectionError

    agent = Agent("a", model=FakeModel("Hi."), input_guardrails=[screen])
    async with started(agent, steps={"screen": {"kind": "tool"}}) as run:
        await run.settled(30)
        await run.resolve(happened=True)
        assert "happened=False" in (await run.settled(30)).error
