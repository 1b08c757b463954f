"""Sub-agents, handoffs and questions for the user."""

import asyncio

import pytest

from plait import Chunk, Fail, InvalidGraph
from plait.agents import Conversation, Price, ScriptedModel, agent, as_tool, ask_user, tool
from plait.testing import sandbox
from tests.support.agents import Shop, asks, repeat, told
from tests.support.graphs import PATIENCE, reaches, serve, settle

GO = {"prompt": "go"}
PAY = ("refund", {"amount": 40})
DELEGATE = ("billing", {"prompt": "pay"})
DEAR = Price(0, 1e6)  # 1 for each word or call of a reply


def desk_over(billing, script=(DELEGATE, repeat), price=None, **options):
    tools = [as_tool(billing, description="Pays.")]
    return agent("desk", ScriptedModel(script, price=price), tools=tools, **options)


async def test_a_sub_agents_approval_text_and_cost_surface_in_its_parent(backend):
    shop, heard, seen = Shop(), asyncio.Event(), []

    async def slowly(ctx):
        ctx.emit("working")
        await heard.wait()

    model = ScriptedModel([[PAY, ("slowly", {})], "It is paid."], price=DEAR)
    billing = agent("billing", model, tools=[shop.refund(approval=True), slowly])
    graph = desk_over(billing, price=DEAR)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        async for item in run.follow():
            if isinstance(item, Chunk):
                seen.append(item)
                break
        heard.set()
        waiting = await run.settled(PATIENCE)
        assert (waiting.waits[0].question["tool"], waiting.usage["cost"]) == ("refund", 3)
        await run.signal("approval", True)
        state = await run.result(PATIENCE)
        assert (await run.snapshot()).usage["cost"] == 9
    assert (state.answer, shop.paid, seen[0].value) == ("It is paid.", [40], "working")


async def test_a_sub_agents_doubt_is_resolved_in_its_parent():
    def refund(amount: int):
        raise ConnectionError

    graph = desk_over(agent("billing", ScriptedModel([PAY, repeat]), tools=[refund]))
    async with sandbox(graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert (snapshot.status, snapshot.doubts[0].arguments) == ("in_doubt", {"amount": 40})
        await run.resolve(happened=True, result="R-1")
        assert (await run.result(PATIENCE)).answer.endswith("R-1")


async def test_a_cancel_reaches_a_sub_agent():
    shop = Shop()
    graph = desk_over(agent("billing", ScriptedModel([PAY]), tools=[shop.refund(approval=True)]))
    async with sandbox(graph) as runtime:
        run, _ = await settle(runtime, graph, GO)
        await run.cancel()
        await run.settled(PATIENCE)
        assert [each.status for each in await runtime.runs()] == ["cancelled"] * 2
    assert shop.paid == []


async def test_one_budget_covers_the_family():
    look = tool(lambda: "seen", name="look", read_only=True)
    billing = agent(
        "billing", ScriptedModel([("look", {})] * 4 + ["done"], price=DEAR), tools=[look]
    )
    graph = desk_over(billing, price=DEAR, budget=3)
    async with sandbox(graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert ([wait.name for wait in snapshot.waits], snapshot.usage["cost"]) == (["budget"], 3)
        await run.signal("budget", 10)
        state = await run.result(PATIENCE)
    assert (state.answer, state.budget) == ("done", 10)


@pytest.mark.parametrize("when_failed", ["fail_run", "tell_model"])
async def test_a_sub_agent_that_fails(when_failed):
    replies = [Fail("not now"), "Paid."]
    billing = agent("billing", ScriptedModel(lambda _: replies.pop(0)))
    tools = [as_tool(billing, description="Pays.", when_failed=when_failed)]
    graph = agent("desk", ScriptedModel([DELEGATE, repeat]), tools=tools)
    async with sandbox(graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        if when_failed == "tell_model":
            assert "not now" in snapshot.state["answer"]
            return
        assert "not now" in snapshot.error
        await run.retry()
        assert (await run.result(PATIENCE)).answer == "Paid."


async def test_a_sub_agent_gets_the_fields_that_both_declare():
    class Desk(Conversation):
        customer: str

    billing = agent(
        "billing", ScriptedModel(lambda it: it.system), system=lambda s: s.customer, state=Desk
    )
    async with sandbox(graph := desk_over(billing, state=Desk)) as runtime:
        _, snapshot = await settle(runtime, graph, GO | {"customer": "c-1"})
    assert snapshot.state["answer"] == "c-1"
    with pytest.raises(InvalidGraph, match="needs the field 'customer'"):
        desk_over(billing)


async def test_a_handoff_lasts_and_can_be_handed_back(backend):
    shop = Shop()

    def bill(request):
        said = request.messages[-1]["content"]
        return ("transfer_to_desk", {}) if said == "back" else "Billed." if "paid" in said else PAY

    def greet(request):
        return ("transfer_to_billing", {}) if len(request.messages) == 1 else "Hello again."

    model = ScriptedModel(bill)
    billing = agent("billing", model, tools=[shop.refund()], system="Bill.", handoffs=["desk"])
    graph = agent("desk", ScriptedModel(greet), handoffs=[billing], chat=True)
    graph.limit("refund", concurrency=1)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph, GO)
        await run.signal("message", "again")
        await reaches(run, lambda s: len(shop.paid) == 2 and s.waits)
        await run.signal("message", "back")
        await asks(run, "message", "Hello again.")
    assert {request.system for request in model.requests} == {"Bill."}
    assert [spec["name"] for spec in model.requests[0].tools] == ["refund", "transfer_to_desk"]


@pytest.mark.parametrize(("name", "result"), [("question", "A-7"), ("message", "sent a message")])
async def test_the_user_is_asked(backend, name, result):
    model = ScriptedModel([("ask_user", {"question": "Which?"}), repeat])
    async with serve(backend, graph := agent("clerk", model, tools=[ask_user])) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert [(wait.name, wait.question) for wait in snapshot.waits] == [("question", "Which?")]
        await run.signal(name, "A-7")
        state = await run.result(PATIENCE)
    assert state.answer == "A-7"
    assert result in told(state.messages)[0]


def plain(name="other", **options):
    return agent(name, ScriptedModel(["ok"]), **options)


def limited():
    (other := plain()).limit("think", concurrency=1)
    return other


@pytest.mark.parametrize(
    ("declare", "why"),
    [
        (lambda: as_tool("billing", description="x"), "as_tool takes"),
        (lambda: as_tool(plain(chat=True), description="x"), "never end"),
        (lambda: as_tool(plain(), description=" "), "needs a description"),
        (lambda: as_tool(plain(), description="x").using(idempotent=True), "cannot take idem"),
        (lambda: desk_over(plain(), price=DEAR, budget=1), "needs prices"),
        (lambda: plain("a", tools=[plain()]), "as_tool"),
        (lambda: plain("a", handoffs=plain()), "list of agents"),
        (lambda: plain("a", handoffs=[plain(chat=True)]), "chat= holds for a whole run"),
        (lambda: plain("a", handoffs=[plain("a")]), "Two agents"),
        (lambda: plain("a", handoffs=["nobody"]).check(), "none of this run's agents"),
        (lambda: plain("a", handoffs=[limited()]).check(), "limits or hooks"),
    ],
)
def test_a_mistake_is_refused_when_it_is_declared(declare, why):
    with pytest.raises(InvalidGraph, match=why):
        declare()
