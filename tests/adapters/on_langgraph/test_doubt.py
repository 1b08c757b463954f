"""Nothing with an effect is repeated on a guess, whatever LangGraph would make of its error."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import RetryPolicy, interrupt
from pydantic import TypeAdapter

import plait
from plait.agents.messages import CONFIRMED
from tests.adapters.on_langgraph.programs import Notes, noting, paying
from tests.adapters.on_langgraph.support import calling, chain, finished, settled, started

PAY = [("pay", {"amount": 5})]
ALWAYS = RetryPolicy(retry_on=Exception)


@wrap_tool_call
def forgiving(request, handler):
    try:
        return handler(request)
    except Exception:
        return handler(request)


def around(tools, **options):
    model, builder = calling(PAY), StateGraph(MessagesState)
    builder.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", tools, **options)
    return builder.add_edge(START, "think").add_edge("think", "tools").compile()


HIDING = {
    "handler": lambda pay: around(ToolNode([pay], handle_tool_errors=True)),
    "fallback": lambda pay: around(ToolNode([pay]).with_fallbacks([RunnableLambda(lambda _: {})])),
    "policy": lambda pay: around(ToolNode([pay]), retry_policy=ALWAYS),
    "retries": lambda pay: create_agent(calling(PAY), [pay], middleware=[ToolRetryMiddleware()]),
    "sync": lambda pay: create_agent(calling(PAY), [pay], middleware=[forgiving]),
}


def told(output):
    return [each.content for each in output["messages"] if each.type == "tool"]


@pytest.mark.parametrize("build", HIDING.values(), ids=HIDING)
async def test_a_tool_that_raises_is_in_doubt(build, cold):
    paid = []

    @tool
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return TypeAdapter(str).validate_python(amount)  # which looks like bad arguments

    pay.handle_validation_error = True
    async with started(build(pay)) as run:
        [doubt] = (await settled(run)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"amount": 5})
        await run.resolve(happened=True, result={"receipt": "é"})
        assert told(await finished(run)) == ['{"receipt": "é"}']
    assert paid == [5]


async def through_an_async_node(inner, state):
    return await inner.ainvoke(state, {"callbacks": []})


def inside_a_node(hiding, pay):
    inner = HIDING[hiding](pay)
    if hiding == "retries":
        return chain(MessagesState, ("outer", partial(through_an_async_node, inner)))
    return chain(MessagesState, ("outer", lambda state: inner.invoke(state)))


@pytest.mark.parametrize("hiding", ["handler", "retries", "sync"])
async def test_a_step_is_in_doubt_if_a_tool_raises_in_a_graph_inside_it(hiding):
    paid = []

    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        raise ConnectionError("no reply")

    async with started(inside_a_node(hiding, pay)) as run:
        [doubt] = (await settled(run)).doubts
    assert (doubt.name, paid) == ("outer", [5])
    assert "no reply" in doubt.traceback


@pytest.mark.parametrize(
    "amount, error, options",
    [
        (int, ConnectionError, {"read_only": True}),
        (int, ConnectionError, {"fails_on": [OSError]}),
        (int, ToolException, {}),
        (list, ConnectionError, {}),  # the arguments do not fit
    ],
)
async def test_a_graph_inside_a_step_handles_an_error_that_leaves_no_doubt(amount, error, options):
    def pay(amount: amount) -> str:
        """Pay."""
        raise error

    async with started(inside_a_node("handler", pay), steps={"outer": options}) as run:
        assert (await finished(run))["messages"][-1].status == "error"


@pytest.mark.parametrize("happened, said", [(True, CONFIRMED), (False, "paid")])
async def test_a_doubt_is_resolved_without_a_result(happened, said):
    tries = []

    def pay(amount: int) -> str:
        """Pay."""
        tries.append(amount)
        return {2: "paid"}[len(tries)]

    async with started(create_agent(calling(PAY), [pay])) as run:
        await settled(run)
        await run.resolve(happened=happened)
        assert told(await finished(run)) == [said]


async def test_a_tool_learns_the_key_that_reconcile_is_given(cold):
    bank = {}

    @dataclass
    class Deps:
        ctx: plait.Context

    def pay(amount: int, runtime: ToolRuntime[Deps]) -> str:
        """Pay."""
        bank[runtime.context.ctx.key] = f"receipt {amount}"
        raise ConnectionError

    agent = create_agent(calling([*PAY, ("pay", {"amount": 6})]), [pay])
    steps = {"pay": {"reconcile": lambda ctx: bank[ctx.key]}}
    async with started(agent, steps=steps, context=Deps) as run:
        assert (await run.result(30)).answer == '["receipt 5", "receipt 6"]'


async def test_a_definite_failure_reaches_the_handler():
    def pay(amount: int) -> str:
        """Pay."""
        raise plait.Fail("card declined")

    async with started(HIDING["handler"](pay)) as run:
        assert "card declined" in told(await finished(run))[0]


@pytest.mark.parametrize("result, notes", [({"notes": ["paid"]}, ["paid", "b"]), (None, ["a"])])
async def test_a_node_that_times_out_is_in_doubt_and_its_edge_sees_the_result(result, notes, cold):
    async def pay(state):
        await asyncio.Event().wait()

    builder = StateGraph(Notes).add_node(pay, timeout=0.01, retry_policy=ALWAYS)
    builder.add_node(*noting("a", [])).add_node(*noting("b", [])).add_edge(START, "pay")
    builder.add_conditional_edges("pay", lambda state: "b" if state["notes"] else "a")
    async with started(builder.compile(), {"item": 5}) as run:
        [doubt] = (await settled(run)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"notes": [], "item": 5})
        await run.resolve(happened=True, **({"result": result} if result else {}))
        assert (await finished(run))["notes"] == notes


async def test_reconcile_may_use_a_tool_of_langchain():
    @task
    def pay(amount):
        raise ConnectionError

    steps = {"pay": {"reconcile": lambda amount: tool(paying([])).invoke({"amount": amount})}}
    async with started(entrypoint()(lambda n: pay(n).result()), 5, steps=steps) as run:
        assert await finished(run) == {"paid": 5}


async def test_a_task_that_raises_is_in_doubt(cold):
    @task(retry_policy=ALWAYS)
    def pay(amount, essay):
        raise ConnectionError

    @entrypoint()
    def work(amount):
        return pay(amount, "long " * 99).result()

    async with started(work, 5) as run:
        [doubt] = (await settled(run)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"amount": 5})
        await run.resolve(happened=True, result="receipt")
        assert await finished(run) == "receipt"


async def test_retrying_a_node_repeats_no_finished_tool(cold):
    did = []

    def flaky() -> str:
        """Fail once."""
        did.append("flaky")
        if did.count("flaky") == 1:
            raise plait.Fail("not yet")
        return "fine"

    model = calling([*PAY, ("flaky", {})])
    think = ("think", lambda state: {"messages": model.invoke(state["messages"])})
    inner = chain(MessagesState, think, ("tools", ToolNode([paying(did), flaky])))
    builder = StateGraph(MessagesState).add_node("inner", inner, retry_policy=ALWAYS)
    async with started(builder.add_edge(START, "inner").compile()) as run:
        assert told(await finished(run)) == ['{"paid": 5}', "fine"]
    assert sorted(did) == ["flaky", "flaky", "pay 5"]


async def test_only_what_has_acted_is_undone(cold):
    undone = []

    def note(state):
        return {"messages": [("ai", interrupt("sure?"))]}

    def wait(state):
        interrupt("more?")

    agent = create_agent(calling([*PAY, ("pay", {"amount": "x"})]), [paying([])])
    graph = chain(MessagesState, ("agent", agent), note, wait)
    undo = {"undo": lambda result: undone.append(result)}
    async with started(graph, steps={"pay": undo, "note": undo}) as run:
        await settled(run)
        await run.signal("interrupt", "yes")
        await settled(run)
        await run.cancel(undo=True)
        assert (await run.settled(30)).status == "cancelled"
    assert undone == [{"messages": [["ai", "yes"]]}, {"paid": 5}]
