"""An agent's turns: tasks, chats, bounds and budgets."""

import asyncio

import pytest
from pydantic import BaseModel

from plait import (
    END,
    START,
    Graph,
    InvalidGraph,
    InvalidValue,
    Retry,
    RunFailed,
)
from plait.agents import (
    Conversation,
    Price,
    ScriptedModel,
    agent,
    conversation,
    tool,
)
from tests.support.agents import Shop, asks, repeat, told
from tests.support.graphs import PATIENCE, State, logged, serve, settle

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
GO = {"prompt": "go"}


async def test_a_task_calls_its_tools_in_parallel_each_as_a_step_on_its_queue(backend):
    both = asyncio.Barrier(2)

    @tool(read_only=True, pool="lookups")
    async def look_up(order: int) -> dict:
        await both.wait()
        return {"order": order}

    model = ScriptedModel([[("look_up", {"order": 1}), ("look_up", {"order": "2"})], "Both."])
    graph = agent("clerk", model, tools=[look_up], system="Be brief.")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        state = await run.result(PATIENCE)
        calls = [call for each in await logged(run, "calls") for call in each.data.get("calls", ())]
        assert await conversation(run) == state.messages
    assert (state.answer, told(state.messages)) == ("Both.", ['{"order":1}', '{"order":2}'])
    assert [call["node"] for call in calls] == ["think", "look_up", "look_up", "think"]
    assert [(call["kind"], call["pool"]) for call in calls[1:3]] == [("tool", "lookups")] * 2
    assert (model.requests[0].system, model.requests[0].tools) == ("Be brief.", [look_up.spec])


async def test_a_chat_waits_for_each_message_and_outlives_its_process(backend):
    graph = agent("chat", ScriptedModel(repeat), chat=True, max_turns=1)
    for text in ("one", "two"):
        async with serve(backend, graph) as runtime:
            run = await runtime.start(graph, id="chat")
            await run.signal("message", text)
            snapshot = await asks(run, "message", text)
            with pytest.raises(InvalidValue):
                await run.signal("message", "")
    assert [each["content"] for each in snapshot.state["messages"]] == ["one", "one", "two", "two"]


@embedded
async def test_storage_grows_with_what_is_new(backend):
    graph = agent("chat", ScriptedModel(repeat), chat=True, system="x" * 2000)
    sizes = []
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        for number in range(15):
            await run.signal("message", text := f"{number:02} " + "y" * 1000)
            await asks(run, "message", text)
            sizes.append(sum(len(event.payload_bytes) for event in await run.events()))
    assert sizes[-1] - sizes[-2] < 1.1 * (sizes[2] - sizes[1])


async def test_an_agent_is_a_child_whose_approvals_are_answered_from_above(backend):
    shop = Shop()
    model = ScriptedModel([("refund", {"amount": 5}), repeat])
    clerk = agent("clerk", model, tools=[shop.refund(approval=True)])
    graph = Graph("desk", State)
    graph.child("clerk", clerk, input=lambda s: GO, output=lambda c: {"text": c.answer})
    graph.chain(START, "clerk", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("approval", True)
        assert (await run.result(PATIENCE)).text == "paid 5"


@embedded
async def test_malformed_calls_go_back_a_bounded_number_of_times_and_retry_goes_on(backend):
    shop = Shop()
    bad = [("refund", '{"amount": '), ("refund", {"amount": "all"}), ("steal", {})]
    model = ScriptedModel(
        [*bad, ("refund", {"amount": 1, "tip": 1}), ("refund", {"amount": 1}), "ok"]
    )
    graph = agent("clerk", model, tools=[shop.refund()], max_mistakes=2)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert (snapshot.status, len(model.requests), shop.paid) == ("failed", 3, [])
        assert "malformed tool calls in 3 turns" in snapshot.error
        await run.retry()
        state = await run.result(PATIENCE)
    causes = ["not a JSON object", "amount: Input", "no tool 'steal'", "tip: Extra", "paid 1"]
    assert all(cause in text for cause, text in zip(causes, told(state.messages), strict=True))


@embedded
async def test_a_model_that_never_answers_is_stopped_again_after_a_retry(backend):
    shop = Shop()
    model = ScriptedModel(lambda request: ("refund", {"amount": 1}))
    graph = agent("clerk", model, tools=[shop.refund()], max_turns=2)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert "has not answered in 2 turns" in snapshot.error
        await run.retry()
        assert ((await run.settled(PATIENCE)).status, len(shop.paid)) == ("failed", 4)


@embedded
async def test_structured_output_is_typed_and_a_misfit_is_asked_for_again(backend):
    class Triage(BaseModel):
        urgency: int

    class Ticket(Conversation):
        customer: str = ""

    replies = iter(["very", {"urgency": 3}])
    model = ScriptedModel(lambda request: next(replies))
    graph = agent(
        "triage", model, output=Triage, state=Ticket, system=lambda s: s.customer, backoff=0.001
    )
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO | {"customer": "C-1"})
        assert (await run.result(PATIENCE)).output == Triage(urgency=3)
    assert [request.system for request in model.requests] == ["C-1", "C-1"]


async def test_a_budget_counts_failed_attempts_and_parks_until_it_is_raised(backend):
    replies = iter([Retry("busy"), Retry("busy"), "done"])
    model = ScriptedModel(lambda request: next(replies), price=Price(1e6, 0))
    graph = agent("thrifty", model, budget=2, backoff=0.001)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        snapshot = await asks(run, "budget")
        assert (snapshot.usage["cost"], len(model.requests)) == (2, 2)
        await run.signal("budget", 1)
        state = await run.result(PATIENCE)
    assert [message["content"] for message in state.messages] == ["go", "done"]


@embedded
@pytest.mark.parametrize("summarize", [False, True])
async def test_a_long_history_is_shortened_and_no_call_loses_its_result(backend, summarize):
    shop = Shop()
    pair = [("refund", {"amount": 1})] * 2
    model = ScriptedModel(lambda request: pair if len(shop.paid) < 12 else "done")
    summarizer = ScriptedModel(lambda request: "It was paid.")
    graph = agent(
        "long", model, tools=[shop.refund()], max_messages=8, summarize=summarize and summarizer
    )
    async with serve(backend, graph) as runtime:
        assert (await (await runtime.start(graph, GO)).result(PATIENCE)).answer == "done"
    for messages in (request.messages for request in model.requests):
        assert len(messages) <= 8
        assert messages[0]["role"] == "user"
        called = [call["id"] for each in messages for call in each.get("tool_calls", ())]
        assert called == [each["tool_call_id"] for each in messages if each["role"] == "tool"]
    assert model.requests[-1].messages[0]["content"].endswith("It was paid." if summarize else "go")
    assert not summarize or "paid 1" in summarizer.requests[0].messages[0]["content"]


@embedded
async def test_what_is_oversized_fails_once_with_its_size_and_the_limit(backend):
    model = ScriptedModel(["x" * 50_000])
    graph = agent("wordy", model, attempts=2, backoff=0.001)
    sizes = r"50,?0\d\d.*20,?000"
    async with serve(backend, graph, max_value=20_000) as runtime:
        with pytest.raises(InvalidValue, match=sizes):
            await runtime.start(graph, {"prompt": "x" * 50_000})
        run = await runtime.start(graph, GO)
        with pytest.raises(RunFailed, match=sizes):
            await run.result(PATIENCE)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": 1}, "needs prices"),
        ({"budget": "$1"}, "amount of money"),
        ({"summarize": True}, "needs max_messages"),
        ({"max_messages": 0}, "max_messages must"),
        ({"max_mistakes": -1}, "max_mistakes must"),
        ({"state": State}, "subclass"),
        ({"tools": ["refund"]}, "got 'refund'"),
        ({"tools": [Shop().refund(), Shop().refund()]}, "two tools"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(options, cause):
    with pytest.raises(InvalidGraph, match=cause):
        agent("clerk", ScriptedModel([]), **options)
