"""Calls, questions and timers of a flow, as its author sees them."""

import asyncio
import contextvars
import socket
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel

import plait
import plait.agents
from plait import END, NOT_DONE, START, CallFailed, Fail, Graph, Retry, Runtime
from plait.testing import sandbox
from tests.support.flows import Note, flow_graph, outcome
from tests.support.waiting import until


class Receipt(BaseModel):
    amount: Decimal
    day: date


async def test_a_flow_calls_asks_and_sleeps(backend):
    paid = []

    async def assess(ticket: str) -> Decimal:
        return Decimal(len(ticket))

    def pay(amount: Decimal, ctx) -> Receipt:
        paid.append((amount, ctx.key))
        return Receipt(amount=amount, day=date(2030, 1, 2))

    async def settle(state, ctx):
        amount = await ctx.call(assess, {"ticket": "broken"}, kind="model")
        if await ctx.ask("approval", f"Refund {amount}?", answer=bool, allow="finance"):
            await ctx.sleep(0.01)
            receipt = await ctx.call(pay, {"amount": amount}, pool="payments")
            return {"out": f"{receipt.amount + 1} on {receipt.day.year}"}

    graph = flow_graph(settle, pools=["payments"])
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph)
        [wait] = (await run.settled(30)).waits
        assert (wait.name, wait.question, wait.allow) == ("approval", "Refund 6?", ["finance"])
        async with plait.Client(**backend.settings) as client:
            with pytest.raises(plait.NotAllowed):
                await client.run(run.id).signal("approval", True)
            with pytest.raises(plait.InvalidValue, match="approval"):
                await client.run(run.id).signal("approval", "yes", roles=["finance"])
            with pytest.raises(plait.NotWaiting, match="has not asked 'aproval'"):
                await client.run(run.id).signal("aproval", True)
            await client.run(run.id).signal("approval", True, roles=["finance"])
        assert (await run.result(30)).out == "7 on 2030"
        assert (await run.snapshot()).path == ["assess", "approval", "sleep", "pay", "settle"]
    assert [amount for amount, _ in paid] == [Decimal(6)]


async def test_calls_go_to_the_queue_of_their_kind_and_pool(backend):
    async def where(ctx):
        return ctx.deps

    async def spread(state, ctx):
        model = await ctx.call(where, kind="model")
        return {"out": [model, await ctx.call(where), await ctx.call(where, pool="payments")]}

    graph, settings = flow_graph(spread, pools=["payments"]), backend.settings
    async with (
        Runtime(graph, roles=["router", "wait"], deps="router", **settings) as runtime,
        Runtime(graph, roles=["model"], deps="models", **settings),
        Runtime(graph, roles=["tool"], pools=["default"], deps="tools", **settings),
        Runtime(graph, roles=["tool"], pools=["payments"], deps="bank", **settings),
    ):
        assert (await (await runtime.start(graph)).result(30)).out == ["models", "tools", "bank"]


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "hint, value",
    [
        (Point, Point(1)),
        (list[Point], [Point(1), Point(2)]),
        (tuple[int, str], (1, "a")),
        (set[int], {3, 1}),
        (bytes, b"\xff"),
        (dict[int, date], {1: date(2030, 1, 1)}),
        (Point | None, None),
        (int, 0),
        (int, 10**30),
        (str, ""),
        (bool, False),
        (None, None),
    ],
)
async def test_a_result_comes_back_with_its_type(hint, value):
    def give():
        return value

    give.__annotations__["return"] = hint

    async def check(state, ctx):
        got = await ctx.call(give)
        return {"out": got == value and type(got) is type(value)}

    assert await outcome(check) is True


async def test_a_flow_runs_its_code_once_while_its_process_lasts():
    began = []

    async def count(state, ctx):
        began.append(1)
        for n in range(30):
            await ctx.call(lambda n: n, {"n": n}, name="echo")

    await outcome(count)
    assert began == [1]


async def test_a_closure_gets_its_own_key_from_the_flows_context():
    async def twice(state, ctx):
        async def key():
            ctx.record(seen=True)
            return ctx.key

        by_thread = await ctx.call(lambda: ctx.key, name="key")
        return {"out": [await ctx.call(key), await ctx.call(key), by_thread, ctx.key]}

    assert len(set(await outcome(twice))) == 4


async def test_a_call_sees_the_flows_context_variables_and_its_own_arguments():
    customer = contextvars.ContextVar("customer")

    def read(items):
        items.append("changed")
        return [customer.get(), *items]

    async def go(state, ctx):
        customer.set("ada")
        items = ["a"]
        call = ctx.call(read, {"items": items})
        items.append("later")
        return {"out": [await call, items]}

    assert await outcome(go) == [["ada", "a", "changed"], ["a", "later"]]


async def test_a_failed_call_raises_in_the_flow_and_a_retry_does_not():
    def flaky(ctx):
        if ctx.attempt < 3:
            raise Retry("busy", after=0)
        ctx.record(status=402)
        raise Fail("no funds")

    async def go(state, ctx):
        try:
            await ctx.call(flaky)
        except CallFailed as error:
            return {"out": [error.name, str(error), error.facts, "no funds" in error.traceback]}

    assert await outcome(go) == ["flaky", "flaky: Fail: no funds", {"status": 402}, True]


async def test_a_retry_makes_the_call_again_that_failed_the_run(backend):
    made, down = [], [True]

    def step(name, ctx):
        made.append((name, ctx.attempt))
        if (name == "fallback" and down[0]) or name == "first":
            raise Fail(f"{name} is down")
        return name

    async def go(state, ctx):
        await ctx.call(step, {"name": "pay"})
        try:
            await ctx.call(step, {"name": "first"})
        except CallFailed:
            return {"out": await ctx.call(step, {"name": "fallback"})}

    graph = flow_graph(go)
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(plait.RunFailed, match="go: step: Fail: fallback is down") as failed:
            await run.result(30)
        assert "is down" in failed.value.traceback
        down[0] = False
        await run.retry()
        assert (await run.result(30)).out == "fallback"
    assert made == [("pay", 1), ("first", 1), ("fallback", 1), ("fallback", 2)]


async def test_an_edit_before_a_retry_reaches_the_call_that_failed():
    def send(to):
        if "@" not in to:
            raise Fail("no such address")
        return to

    async def go(state, ctx):
        return {"out": await ctx.call(send, {"to": state.given})}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"given": "ada"})
        assert (await run.settled()).status == "failed"
        await run.edit({"given": "ada@example.com"})
        await run.retry()
        assert (await run.result(30)).out == "ada@example.com"


async def test_an_error_in_a_flow_takes_its_error_edge_and_withdraws_its_question():
    graph = Graph("notes", Note)

    @graph.flow(on_error="sorry")
    async def go(state, ctx):
        asking = asyncio.ensure_future(ctx.ask("never"))
        await ctx.call(lambda: 1, name="one")
        raise ValueError(f"broken {asking.done()}")

    graph.compute(lambda ctx: {"out": ctx.error}, name="sorry")
    graph.chain(START, go, END)
    graph.edge("sorry", END)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        assert (await run.result(30)).out == "go: ValueError: broken False"
        assert (await run.snapshot()).waits == []


async def test_a_doubt_holds_the_flow_until_it_is_given_a_result(backend):
    paid = []

    def pay(amount: int) -> Receipt:
        paid.append(amount)
        raise ConnectionError("no reply")

    async def go(state, ctx):
        return {"out": (await ctx.call(pay, {"amount": 5})).day.year}

    graph = flow_graph(go)
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph)
        [doubt] = (await run.settled(30)).doubts
        assert (doubt.name, doubt.arguments) == ("pay", {"amount": 5})
        async with plait.Client(**backend.settings) as client:
            remote = client.run(run.id)
            with pytest.raises(plait.Conflict, match="in doubt"):
                await remote.retry()
            with pytest.raises(plait.InvalidValue, match="cannot be None"):
                await remote.resolve(happened=True)
            with pytest.raises(plait.InvalidValue, match="day"):
                await remote.resolve(happened=True, result={"amount": 5})
            with pytest.raises(plait.InvalidValue, match="result="):
                await remote.resolve(happened=True, patch={"out": 1})
            await remote.resolve(happened=True, result={"amount": 5, "day": "2031-01-01"})
        assert (await run.result(30)).out == 2031
    assert paid == [5]


async def test_a_resolution_without_a_result_gives_none_where_that_fits():
    def notify() -> str | None:
        raise ConnectionError

    async def go(state, ctx):
        return {"out": [await ctx.call(notify)]}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        await run.settled()
        await run.resolve(happened=True)
        assert (await run.result(30)).out == [None]


@pytest.mark.parametrize("found, attempts", [(7, 1), (NOT_DONE, 2)])
async def test_reconcile_takes_the_arguments_that_it_names(found, attempts):
    made = []

    def pay(amount, account, ctx) -> int:
        made.append(ctx.key)
        if ctx.attempt == 1:
            raise ConnectionError
        return 7

    def find(amount, ctx):
        assert (amount, ctx.key) == (5, made[0])
        return found

    async def go(state, ctx):
        arguments = {"amount": 5, "account": "a"}
        return {"out": await ctx.call(pay, arguments, reconcile=find, grace=1)}

    assert await outcome(go) == 7
    assert len(made) == attempts and len(set(made)) == 1


async def test_a_question_times_out_and_a_validator_sends_an_answer_back():
    def even(number):
        if number % 2:
            raise ValueError("it is odd")
        return number

    async def go(state, ctx):
        number = await ctx.ask("number", answer=Annotated[int, AfterValidator(even)])
        try:
            await ctx.ask("late", timeout="1d")
        except CallFailed as error:
            return {"out": [number, error.timed_out]}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        await run.settled()
        await run.signal("number", 3)
        assert "it is odd" in (await run.settled()).waits[0].problem
        await run.signal("number", 4)
        await runtime.skip("2d")
        assert (await run.result(30)).out == [4, True]


async def test_a_question_that_is_asked_again_needs_its_step():
    async def go(state, ctx):
        return {"out": [await ctx.ask("word", answer=str) for _ in range(2)]}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        [first] = (await run.settled()).waits
        await run.signal("word", "one")
        [second] = (await run.settled()).waits
        with pytest.raises(plait.AmbiguousWait):
            await run.signal("word", "one")
        with pytest.raises(plait.NotWaiting):
            await run.signal("word", "one", step=first.step)
        await run.signal("word", "two", step=second.step)
        assert (await run.result(30)).out == ["one", "two"]


async def test_asyncios_own_timers_are_logged_steps():
    async def go(state, ctx):
        await asyncio.sleep(3600)
        try:
            async with asyncio.timeout(86_400):
                await ctx.ask("approval")
        except TimeoutError:
            return {"out": await ctx.ask("next")}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        assert [wait.kind for wait in (await run.settled()).waits] == ["sleep"]
        await runtime.skip("2d")
        assert [wait.name for wait in (await run.settled()).waits] == ["next"]


async def test_a_flow_may_use_a_thread_while_another_task_waits():
    async def go(state, ctx):
        async def work():
            return await ctx.call(
                lambda n: n, {"n": await asyncio.to_thread(sum, [1, 2])}, name="n"
            )

        return {"out": await asyncio.gather(ctx.ask("approval"), work())}

    graph = flow_graph(go)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        assert (await run.settled()).path == ["n"]
        await run.signal("approval", "yes")
        assert (await run.result(30)).out == ["yes", 3]


async def test_limits_and_breakpoints_take_a_calls_name():
    running, most, free = [], [], asyncio.Event()

    async def pay(n):
        running.append(n)
        most.append(len(running))
        await free.wait()
        running.remove(n)

    async def go(state, ctx):
        await asyncio.gather(*(ctx.call(pay, {"n": n}) for n in range(6)))

    graph = flow_graph(go)
    graph.limit(pay, concurrency=2)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, breakpoints=["pay"])
        assert ((await run.settled()).status, most) == ("paused", [])
        await run.resume()
        await until(lambda: len(running) == 2)
        free.set()
        await run.result(30)
    assert (max(most), len(most)) == (2, 6)


async def test_more_calls_at_once_than_one_event_holds():
    async def echo(n: int) -> int:
        return n

    async def go(state, ctx):
        return {"out": await asyncio.gather(*(ctx.call(echo, {"n": n}) for n in range(700)))}

    assert await outcome(go) == list(range(700))


async def _connect(ctx):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        await asyncio.open_connection(*own.getsockname())


async def _same_id(ctx):
    await ctx.sleep(0, id="one")
    await ctx.sleep(0, id="one")


async def _emit(ctx):
    ctx.emit("text")


async def _endless(ctx):
    while True:
        await ctx.call(lambda: 1, name="again")


def _pay(amount: int) -> int:
    return amount


def _opaque() -> socket.socket: ...


@pytest.mark.parametrize(
    "mistake, says",
    [
        (lambda ctx: ctx.call(_pay), "takes 'amount', and is given: nothing"),
        (lambda ctx: ctx.call(_pay, {"amount": 1, "to": 2}), "takes no argument 'to'"),
        (lambda ctx: ctx.call(_pay, [1]), "must be a dict"),
        (lambda ctx: ctx.call(_pay(1)), "takes a function"),
        (lambda ctx: ctx.call(lambda: 1), "A lambda has no name"),
        (lambda ctx: ctx.call(_pay, {"amount": object()}), "cannot be stored"),
        (lambda ctx: ctx.call(_opaque), "result of '_opaque' cannot be stored"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, kind="wait"), "must be one of"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, pool="bank"), r"pools=\['bank'\]"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, retries=2), "cannot take the option"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, on_error="x"), "Catch plait.CallFailed"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, grace=1), "no reconcile"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, kind="model", undo=_pay), "needs no undo"),
        (lambda ctx: ctx.call(_pay, {"amount": 1}, reconcile=lambda to: 1), "takes 'to'"),
        (lambda ctx: ctx.call(plait.agents.tool(_pay), {"amount": 1}), "declared node or tool"),
        (lambda ctx: ctx.call(lambda: ctx.sleep(1), name="n", kind="compute"), "own async code"),
        (lambda ctx: ctx.sleep("soon"), "duration"),
        (_connect, "cannot use the network"),
        (_same_id, "has the id of another"),
        (_emit, "cannot emit"),
        (_endless, "max_steps is 20"),
    ],
)
async def test_a_mistake_fails_the_run_with_its_remedy(mistake, says):
    async def go(state, ctx):
        await mistake(ctx)

    with pytest.raises(plait.RunFailed, match=says):
        await outcome(go, max_steps=20)


async def test_a_flow_that_exits_fails_only_its_run():
    async def go(state, ctx):
        raise SystemExit(3)

    with pytest.raises(plait.RunFailed, match="SystemExit: 3"):
        await outcome(go)


def test_a_mistake_in_a_declaration_is_refused_at_once():
    graph = Graph[Any]("notes", Note)

    async def go(): ...

    with pytest.raises(plait.InvalidGraph, match="async def"):
        graph.flow(lambda: None, name="plain")
    with pytest.raises(plait.InvalidGraph, match="cannot take the option 'timeout'"):
        graph.flow(go, timeout=1)
    with pytest.raises(plait.InvalidGraph, match="list of names"):
        graph.flow(go, pools="payments")
    with pytest.raises(plait.InvalidGraph, match="Give undo= to ctx"):
        graph.flow(go).undo(go)
    with pytest.raises(plait.InvalidGraph, match=r"@graph\.flow"):
        plait.Context().sleep(1)
