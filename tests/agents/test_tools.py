"""Tools: their schemas, their failures, and calls in doubt."""

import asyncio
import typing
from pathlib import Path

import pytest

from plait import (
    NOT_DONE,
    Context,
    FolderRetriever,
    InvalidGraph,
)
from plait.agents import (
    Approval,
    ScriptedModel,
    agent,
    search_tool,
    tool,
)
from tests.support.agents import Shop, repeat, told
from tests.support.graphs import PATIENCE, logged, serve, settle
from tests.support.waiting import until

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
GO = {"prompt": "go"}


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def find(schema: str, ctx: Context, limit: int = 3):
        """Find tables.

        Args:
            schema: Where to look.
        """

    assert (find.description, find.parameters["required"]) == ("Find tables.", ["schema"])
    assert list(find.parameters["properties"]) == ["schema", "limit"]
    assert find.parameters["properties"]["schema"]["description"] == "Where to look."
    assert find.parse({"schema": "a"}) == {"schema": "a", "limit": 3}


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Shop().refund(readonly=True), "no option 'readonly'"),
        (lambda: Shop().refund(approval=lambda total: True), "takes 'total'"),
        (lambda: Shop().refund(name="pay back"), "cannot call a tool named"),
        (lambda: tool(lambda *names: None, name="any"), "no JSON Schema"),
        (lambda: Shop().refund(approval="finance"), "needs a function"),
        (lambda: Approval(allow=[]), "roles are empty"),
        (lambda: Approval(escalate_after="1h"), "together"),
        (lambda: Approval(escalate_after="2h", escalate_to="boss", expire_after="1h"), "later"),
    ],
)
def test_a_bad_tool_is_refused_with_its_cause(declare, cause):
    with pytest.raises(InvalidGraph, match=cause):
        declare()


async def test_the_refund_is_made_once_while_the_email_is_retried(backend):
    shop, keys = Shop(), []

    @tool(idempotent=True, backoff=0.001)
    def email(ctx: Context):
        keys.append(ctx.key)
        if ctx.attempt < 3:
            raise ConnectionError

    model = ScriptedModel([[("refund", {"amount": 5}), ("email", {})], "ok"])
    graph = agent("clerk", model, tools=[shop.refund(), email])
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, GO)).result(PATIENCE)
    assert (shop.paid, keys, told(state.messages)) == ([5], keys[:1] * 3, ["paid 5", "Done."])


@embedded
async def test_definite_failures_reach_the_model_as_errors(backend):
    @tool(fails_on=[KeyError])
    def think():  # named like one of the agent's own nodes
        raise KeyError("no such card")

    @tool(read_only=True, timeout=0.05, attempts=1)
    async def slow():
        await asyncio.Event().wait()

    graph = agent(
        "clerk", ScriptedModel([[("think", {}), ("slow", {})], "ok"]), tools=[think, slow]
    )
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, GO)).result(PATIENCE)
    assert [message.get("is_error") for message in state.messages[2:4]] == [True, True]
    assert "no such card" in told(state.messages)[0]


@embedded
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_doubt_waits_for_a_person_and_the_model_never_sees_a_failure(backend, idempotent):
    @tool(idempotent=idempotent, backoff=0.001)
    def pay():
        raise ConnectionError("reset")

    model = ScriptedModel([("pay", {}), repeat])
    graph = agent("clerk", model, tools=[pay])
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, GO)
        assert (snapshot.status, len(model.requests)) == ("in_doubt", 1)
        await run.resolve(happened=True, patch={"result": "R-1"} if idempotent else None)
        state = await run.result(PATIENCE)
    assert "had its effect" in state.answer
    assert ("R-1" in state.answer, "is_error" in state.messages[2]) == (idempotent, False)


@embedded
async def test_a_message_cannot_pass_off_an_unsure_call_as_not_run(backend):
    @tool(idempotent=True, backoff=0.001)
    async def pay(ctx: Context):
        if ctx.attempt > 1:
            return "paid"
        await until(lambda: runs)
        await runs[0].signal("message", "never mind")
        raise ConnectionError

    runs = []
    graph = agent("clerk", ScriptedModel([("pay", {}), "ok"]), tools=[pay])
    async with serve(backend, graph) as runtime:
        runs.append(await runtime.start(graph, GO))
        assert told((await runs[0].result(PATIENCE)).messages) == ["paid"]


@embedded
async def test_reconcile_takes_the_arguments_and_settles_a_doubt(backend):
    ledger = []

    @tool(backoff=0.001)
    def pay(amount: int, ctx: Context):
        if ctx.attempt > 1 or amount == 1:
            ledger.append(amount)
        raise ConnectionError

    @pay.reconcile(grace=0.01)
    async def find(amount):
        return f"found {amount}" if amount in ledger else NOT_DONE

    model = ScriptedModel([[("pay", {"amount": 1}), ("pay", {"amount": 2})], "ok"])
    graph = agent("clerk", model, tools=[pay])
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, GO)).result(PATIENCE)
    assert (sorted(ledger), told(state.messages)) == ([1, 2], ["found 1", "found 2"])


@embedded
async def test_an_odd_return_value_puts_no_effect_in_doubt(backend):
    values = [object(), b"\xff", "\ud800\0", float("nan"), "x" * 3_000_000]
    odd = tool(lambda number: values[number], name="odd")
    model = ScriptedModel([[("odd", {"number": number}) for number in range(5)], "ok"])
    graph = agent("clerk", model, tools=[odd])
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph, GO)
    assert (snapshot.status, len(told(snapshot.state["messages"]))) == ("completed", 5)


@embedded
async def test_a_search_is_a_retrieve_step(backend, tmp_path: Path):
    (tmp_path / "policy.md").write_text("Damaged goods are refunded.")
    model = ScriptedModel([[("search", {"query": q}) for q in ("damaged", "zebra")], "ok"])
    graph = agent("clerk", model, tools=[search_tool(FolderRetriever(tmp_path))])
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        hit, miss = told((await run.result(PATIENCE)).messages)
        calls = [call for each in await logged(run, "calls") for call in each.data.get("calls", ())]
    assert "policy.md" in hit and "Damaged goods" in hit
    assert miss == "Nothing was found."
    assert {call["kind"] for call in calls if call["node"] == "search"} == {"retrieve"}


async def test_a_typed_dict_from_typing_serves_as_an_argument_and_as_output(backend):
    class Item(typing.TypedDict):
        count: int

    def buy(item: Item) -> str:
        return f"bought {item['count']}"

    script = ScriptedModel([("buy", {"item": {"count": "2"}}), {"count": 2}])
    graph = agent("shop", script, tools=[buy], output=Item)
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, {"prompt": "Buy."})).result(30)
    assert (state.messages[2]["content"], state.output) == ("bought 2", {"count": 2})
