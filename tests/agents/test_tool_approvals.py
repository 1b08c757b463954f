"""Approvals of an agent's calls, and messages that come first."""

import asyncio

import pytest

from plait import (
    InvalidValue,
    NotAllowed,
    NotWaiting,
)
from plait.agents import (
    Approval,
    ScriptedModel,
    agent,
)
from tests.support.agents import Shop, asks, repeat, told
from tests.support.graphs import PATIENCE, serve, settle
from tests.support.waiting import until

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
GO = {"prompt": "go"}


def clerk(shop: Shop, approval, *script):
    script = script or [("refund", {"amount": 500}), repeat]
    return agent("clerk", ScriptedModel(script), tools=[shop.refund(approval=approval)])


async def test_each_call_over_the_limit_gets_its_own_verdict(backend):
    shop, amounts = Shop(), [50, 200, 300, 400, 500]
    calls = [("refund", {"amount": amount}) for amount in amounts]
    graph = clerk(shop, Approval(when=lambda amount: amount > 100, allow="finance"), calls, "ok")
    verdicts = {
        200: True,
        300: {"approve": False, "reason": "Too late."},
        400: {"approve": True, "arguments": {"amount": 40}},
        500: {"approve": True, "arguments": {"amount": "some"}},
    }
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert (shop.paid, len(snapshot.waits)) == ([50], 4)
        with pytest.raises(NotAllowed):
            await run.signal("approval", True, step=snapshot.waits[0].step, roles=["sales"])
        with pytest.raises(InvalidValue):
            await run.signal("approval", "no", step=snapshot.waits[0].step, roles=["finance"])
        for wait in snapshot.waits:
            verdict = verdicts[wait.question["arguments"]["amount"]]
            await run.signal("approval", verdict, step=wait.step, roles=["finance"])
        results = told((await run.result(PATIENCE)).messages)
    assert sorted(shop.paid) == [40, 50, 200]
    words = ["paid 50", "paid 200", "rejected it. Too late.", 'to {"amount":40}', "is invalid"]
    assert all(each in result for each, result in zip(words, results, strict=True))


async def test_of_two_verdicts_at_once_one_counts(backend):
    graph = clerk(shop := Shop(), True)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph, GO)
        answers = (run.signal("approval", verdict) for verdict in (True, False))
        yes, no = await asyncio.gather(*answers, return_exceptions=True)
        await run.result(PATIENCE)
    assert {type(yes), type(no)} == {type(None), NotWaiting}
    assert shop.paid == ([] if yes else [500])


@embedded
async def test_an_unanswered_approval_escalates(backend):
    approval = Approval(allow="lead", escalate_after=0.05, escalate_to="boss", expire_after="1h")
    graph = clerk(Shop(), approval)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        await asks(run, "escalation", {"tool": "refund", "arguments": {"amount": 500}})
        with pytest.raises(NotAllowed):
            await run.signal("escalation", True, roles=["lead"])
        await run.signal("escalation", True, roles=["boss"])
        assert (await run.result(PATIENCE)).answer == "paid 500"


@embedded
@pytest.mark.parametrize("escalation", [{}, {"escalate_after": 0.02, "escalate_to": "boss"}])
async def test_an_approval_expires(backend, escalation):
    graph = clerk(shop := Shop(), Approval(expire_after=0.05, **escalation))
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, GO)).result(PATIENCE)
    assert (shop.paid, state.answer) == ([], "Not run: nobody approved it in time.")


async def test_the_approval_of_500_cannot_pay_900(backend):
    calls = [("refund", {"amount": amount}) for amount in (500, 900)]
    graph = clerk(shop := Shop(), True, *calls, repeat)
    async with serve(backend, graph) as runtime:
        run, first = await settle(runtime, graph, GO)
        await run.signal("message", "Make it 900.")
        second = await asks(run, "approval", {"tool": "refund", "arguments": {"amount": 900}})
        with pytest.raises(NotWaiting):
            await run.signal("approval", True, step=first.waits[0].step)
        await run.signal("approval", False, step=second.waits[0].step)
        assert "rejected" in (await run.result(PATIENCE)).answer
    assert shop.paid == []


@pytest.mark.parametrize("decision", [("refund", {"amount": 5}), "All done."], ids=["pay", "end"])
async def test_never_mind_reaches_the_model_before_any_effect(backend, decision):
    deciding, sent = asyncio.Event(), asyncio.Event()

    async def decide(request):
        deciding.set()
        await sent.wait()
        return decision

    graph = clerk(shop := Shop(), False, decide, repeat)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        await until(deciding.is_set)
        await run.signal("message", "never mind")
        sent.set()
        state = await run.result(PATIENCE)
    assert (shop.paid, state.answer) == ([], "never mind")
    assert len(told(state.messages)) == isinstance(decision, tuple)
