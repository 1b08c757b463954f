import pytest
from pydantic_ai import Agent, ApprovalRequired, FunctionToolset, RunContext
from pydantic_ai.capabilities import HandleDeferredToolCalls

from plait.client.inbox import page
from plait.client.session import session_of
from plait.web.console.forms import Unfit, form_for
from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started

WAYS = ["declared", "toolset", "raised", "steps", "declared and steps"]


def guarded(way, *replies, **options):
    model, paid = FakeModel(*replies or [call("pay", cents=500)]), []

    def pay(ctx: RunContext, cents: int):
        if way == "raised" and not ctx.tool_call_approved:
            raise ApprovalRequired
        paid.append(cents)
        return "paid"

    toolset = FunctionToolset([pay], requires_approval="declared" in way)
    toolsets = [toolset.approval_required() if way == "toolset" else toolset]
    steps = {"pay": {"approval": "steps" in way}}
    return started(Agent(model, toolsets=toolsets, **options), steps=steps), model, paid


async def answer(run, value):
    [wait] = (await run.settled(20)).waits
    assert (wait.name, wait.question) == ("approval", {"tool": "pay", "arguments": {"cents": 500}})
    await run.signal("approval", value)
    await finished(run)


@pytest.mark.parametrize("way", WAYS)
async def test_a_person_is_asked_once_and_may_edit_the_call(way, cold):
    starting, model, paid = guarded(way)
    async with starting as run:
        await answer(run, {"approve": True, "arguments": {"cents": "50"}})
    assert (paid, model.results) == ([50], ["paid"])
    assert "A person changed the arguments" in str(model.seen[-1]["parts"][-1])


@pytest.mark.parametrize("way", ["declared", "steps"])
@pytest.mark.parametrize(
    ("verdict", "told"),
    [
        ({"approve": False, "reason": "Too much."}, "a person rejected it. Too much."),
        ({"approve": True, "arguments": {"cents": "some"}}, "valid integer"),
    ],
)
async def test_the_model_is_told_why_a_call_was_not_made(way, verdict, told):
    starting, model, paid = guarded(way)
    async with starting as run:
        await answer(run, verdict)
    assert not paid
    assert told in model.results[0]


async def test_calls_side_by_side_are_asked_about_together():
    starting, _, paid = guarded("declared", [call("pay", cents=1), call("pay", cents=2)])
    async with starting as run:
        waits = {w.question["arguments"]["cents"]: w.step for w in (await run.settled(20)).waits}
        await run.signal("approval", True, step=waits[2])
        await run.signal("approval", False, step=waits[1])
        await finished(run)
    assert paid == [2]


async def test_the_agents_own_handler_cannot_answer_for_steps():
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
    starting, _, paid = guarded("declared and steps", capabilities=[handler])
    async with starting as run:
        await answer(run, True)
    assert paid == [500]


@pytest.mark.parametrize("way", ["declared", "steps"])
async def test_the_console_checks_an_edit_against_the_tools_schema(way):
    async with guarded(way)[0] as run:
        await run.settled(20)
        [item], _ = await page(session_of(run), "answer", None, 5)
    with pytest.raises(Unfit) as refused:
        form_for(item.answer_schema, item.about.question).read({"approve": "true", "f0": "59.99"})
    assert refused.value.outcome.errors == {"f0": "Must be a whole number."}
