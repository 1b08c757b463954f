"""A flow that another process, or other code, has to take up."""

import asyncio
import gc
import weakref

import pytest

import plait
from plait import END, START, Fail, Graph, Runtime
from plait.admin.restore import mark_restored
from plait.client.session import session_of
from plait.engine import flows
from plait.machine.checkpoint import pack_checkpoint, read_checkpoint
from plait.machine.fold import Fold
from plait.testing import sandbox
from tests.support.flows import Note, flow_graph
from tests.support.waiting import until


async def park(graph, backend, input=None):
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph, input, id="r")
        assert (await run.settled(30)).status == "waiting"


async def stalled(run):
    async def reason():
        return (await run.snapshot()).stalled

    return await until(reason)


async def test_branches_keep_their_own_results_whatever_order_they_finished_in(backend):
    gates, made = {name: asyncio.Event() for name in "abc"}, []

    async def go(state, ctx):
        order = []

        async def branch(name):
            async def first():
                await gates[name].wait()
                made.append(name)
                return name

            async def second():
                if following := {"c": "a", "a": "b"}.get(name):
                    gates[following].set()
                return name.upper()

            order.append(one := await ctx.call(first))
            return one + await ctx.call(second)

        both = await asyncio.gather(*map(branch, "abc"))
        await ctx.ask("go on", order)
        return {"out": [both, order]}

    gates["c"].set()
    await park(graph := flow_graph(go), backend)
    async with Runtime(graph, **backend.settings) as runtime:
        await runtime.run("r").signal("go on")
        assert (await runtime.run("r").result(30)).out == [["aA", "bB", "cC"], ["c", "a", "b"]]
    assert made == ["c", "a", "b"]


async def test_a_race_and_a_caught_failure_come_out_the_same_again(backend):
    made = []

    def broken():
        made.append("broken")
        raise Fail("down")

    async def go(state, ctx):
        try:
            await ctx.call(broken)
        except plait.CallFailed:
            asking, timer = (asyncio.create_task(each) for each in (ctx.ask("a"), ctx.sleep(0.01)))
            await asyncio.wait([asking, timer], return_when=asyncio.FIRST_COMPLETED)
            asking.cancel()
            return {"out": [timer.done(), await ctx.ask("b")]}

    graph = flow_graph(go)
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph, id="r")

        async def only_b():
            return [wait.name for wait in (await run.snapshot()).waits] == ["b"]

        await until(only_b)
    async with Runtime(graph, **backend.settings) as runtime:
        with pytest.raises(plait.NotWaiting):
            await runtime.run("r").signal("a")
        await runtime.run("r").signal("b", 2)
        assert (await runtime.run("r").result(30)).out == [True, 2]
    assert made == ["broken"]


def deploy(paid, first):
    def pay(amount):
        paid.append(amount)

    async def go(state, ctx):
        await first(ctx, pay)
        await ctx.ask("approval")
        await ctx.call(pay, {"amount": 99})

    return flow_graph(go)


def as_it_was(ctx, pay):
    return ctx.call(pay, {"amount": 5})


async def raises(ctx, pay):
    raise KeyError("typo")


@pytest.mark.parametrize(
    "changed, says",
    [
        (lambda ctx, pay: ctx.call(pay, {"amount": 6}), "asks for pay(amount=6)"),
        (lambda ctx, pay: ctx.call(pay, {"amount": 5}, name="send"), "asks for send(amount=5)"),
        (lambda ctx, pay: ctx.call(pay, {"amount": 5}, id="x"), "asks for pay(amount=5)"),
        (lambda ctx, pay: asyncio.sleep(0), "asks for approval()"),
        (raises, "raises KeyError: 'typo' before that"),
    ],
)
async def test_code_that_diverges_stalls_before_any_effect(backend, changed, says):
    paid = []
    await park(deploy(paid, as_it_was), backend)
    async with Runtime(deploy(paid, changed), **backend.settings) as runtime:
        await runtime.run("r").signal("approval")
        why = await stalled(runtime.run("r"))
    assert "step 1~1 is pay(amount=5)" in why and says in why
    assert paid == [5]


async def test_a_stalled_flow_goes_on_when_its_code_is_back(tmp_path):
    paid, log = [], f"sqlite:///{tmp_path}/plait.db"
    async with Runtime(graph := deploy(paid, as_it_was), log=log) as runtime:
        await (await runtime.start(graph, id="r")).settled(30)
    async with Runtime(deploy(paid, raises), log=log) as runtime:
        await runtime.run("r").signal("approval")
        await stalled(runtime.run("r"))
    async with Runtime(graph, log=log) as runtime:
        await runtime.run("r").result(30)
    assert paid == [5, 99]


async def test_an_open_call_is_not_repeated_by_code_that_says_it_must_not_be(tmp_path):
    paid, log = [], f"sqlite:///{tmp_path}/plait.db"

    def pay():
        paid.append(1)
        raise ConnectionError

    def version(idempotent):
        async def go(state, ctx):
            await ctx.call(pay, idempotent=idempotent, attempts=1)

        return flow_graph(go)

    async with Runtime(graph := version(True), log=log) as runtime:
        assert (await (await runtime.start(graph, id="r")).settled(30)).status == "in_doubt"
    async with Runtime(version(False), log=log) as runtime:
        await runtime.run("r").retry()
        assert "unsafe to repeat, where it was idempotent" in await stalled(runtime.run("r"))
    assert paid == [1]


def trip(log):
    def book(what) -> str:
        log.append(f"book {what}")
        return f"{what}-7"

    def release(what, result, ctx):
        assert ctx.undoes
        log.append(f"release {result}")

    graph = Graph("trip", Note)

    @graph.flow
    async def reserve(state, ctx):
        assert state.out is None
        for what in ("car", "room"):
            await ctx.call(book, {"what": what}, undo=release)
        return {"out": "reserved"}

    @graph.flow
    async def confirm(state, ctx):
        await ctx.call(book, {"what": "seat"}, undo=release)
        if not await ctx.ask("approval", answer=bool):
            raise Fail("refused")

    graph.chain(START, reserve, confirm, END)
    return graph


@pytest.mark.parametrize("how", ["failure", "cancel"])
async def test_calls_are_undone_last_first_by_a_process_that_never_ran_them(backend, how):
    log = []
    await park(trip(log), backend)
    async with Runtime(trip(log), **backend.settings) as runtime:
        run = runtime.run("r")
        await (run.cancel(undo=True) if how == "cancel" else run.signal("approval", False))
        with pytest.raises((plait.RunFailed, plait.RunCancelled)):
            await run.result(30)
    assert log[3:] == ["release seat-7", "release room-7", "release car-7"]


async def test_a_checkpoint_at_any_event_folds_like_the_log():
    async with sandbox(graph := trip([])) as runtime:
        run = await runtime.start(graph)
        await run.settled()
        await run.signal("approval", False)
        await run.settled()
        events = await run.events()
    whole, resumed = Fold(run.id), Fold(run.id)
    for event in events:
        whole.apply(event)
        resumed.apply(event)
        resumed = read_checkpoint(pack_checkpoint(resumed))
        assert resumed.flows == whole.flows
    assert whole.flows == {}


async def test_a_cancel_lets_a_tool_finish_and_starts_nothing_more():
    began, free, made = asyncio.Event(), asyncio.Event(), []

    async def pay(n):
        began.set()
        await free.wait()
        made.append(n)

    async def go(state, ctx):
        await asyncio.gather(ctx.call(pay, {"n": 1}), ctx.ask("approval"))
        await ctx.call(pay, {"n": 2})

    async with sandbox(graph := flow_graph(go)) as runtime:
        run = await runtime.start(graph)
        await began.wait()
        await run.cancel()
        free.set()

        async def logged():
            return (await run.snapshot()).path == ["pay"]

        await until(logged)
        assert ((await run.settled()).waits, made) == ([], [1])


async def test_a_fork_at_any_event_repeats_only_what_came_after_it():
    made = []

    def pay(n, ctx):
        made.append((ctx.run_id, n, ctx.key))
        return n

    async def go(state, ctx):
        first = await asyncio.gather(ctx.call(pay, {"n": 1}), ctx.call(pay, {"n": 2}))
        return {"out": [*first, await ctx.call(pay, {"n": 3})]}

    async with sandbox(graph := flow_graph(go)) as runtime:
        run = await runtime.start(graph)
        await run.result(30)
        for at in range(1, (await run.snapshot()).seq):
            done = (await run.snapshot(at=at)).path.count("pay")
            fork = await run.fork(at=at)
            assert (await fork.result(30)).out == [1, 2, 3]
            assert sum(run_id == fork.id for run_id, *_ in made) == 3 - done
    assert len({key for *_, key in made}) == len(made)


async def test_a_parked_flow_moves_to_another_version(backend):
    def version(number, name):
        async def go(state, ctx):
            first = await ctx.call(lambda: number, name="first")
            await ctx.ask("approval")
            return {"out": [first, await ctx.call(lambda: number, name="second")]}

        return flow_graph(go, version=number, name=name)

    await park(version("1", "old"), backend)
    async with Runtime(new := version("2", "new"), **backend.settings) as runtime:
        run = await runtime.run("r").migrate(new, rename={"old": "new"})
        await run.signal("approval")
        assert (await run.result(30)).out == ["1", "2"]


async def test_after_a_restore_a_flows_next_tool_is_in_doubt(backend):
    paid = []
    await park(graph := deploy(paid, as_it_was), backend)
    async with plait.Client(**backend.settings) as client:
        await mark_restored(session_of(client).connection, {})
    async with Runtime(graph, **backend.settings) as runtime:
        await runtime.run("r").signal("approval")
        [doubt] = (await runtime.run("r").settled(30)).doubts
    assert (doubt.arguments, paid) == ({"amount": 99}, [5])


async def test_flows_in_a_map_a_race_and_a_child():
    child = flow_graph(_asks)
    graph = Graph("parent", Note)

    @graph.flow
    async def each(state, ctx):
        if ctx.item == "slow":
            await ctx.ask("never")
        return {"given": await ctx.call(lambda ctx: ctx.item, name="echo")}

    graph.map(START, over=lambda s: ["slow", "quick"], to=each, join="inner", first=True)
    graph.edge(each, "inner")
    graph.child("inner", child, input=lambda s: {"given": s.given}, output=lambda s: {"out": s.out})
    graph.edge("inner", END)
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph)
        [wait] = (await run.settled()).waits
        assert (wait.name, wait.question) == ("approval", "quick")
        await run.signal("approval", 4)
        assert (await run.result(30)).out == 4


async def _asks(state, ctx):
    return {"out": await ctx.ask("approval", state.given, answer=int)}


async def test_parked_flows_beyond_a_few_hold_no_memory(monkeypatch):
    monkeypatch.setattr(flows, "MAX_PARKED", 2)
    alive, cleaned = weakref.WeakSet(), []

    class Held: ...

    async def go(state, ctx):
        alive.add(held := Held())
        try:
            return {"out": await ctx.ask("approval", bool(held))}
        finally:
            await ctx.call(lambda: cleaned.append(ctx.run_id), name="clean")

    async with sandbox(graph := flow_graph(go)) as runtime:
        runs = [await runtime.start(graph) for _ in range(10)]
        for run in runs:
            await run.settled()
        await until(lambda: gc.collect() >= 0 and len(alive) <= 2)
        assert cleaned == []
        for number, run in enumerate(runs):
            await run.signal("approval", number)
            assert (await run.result(30)).out == number
    assert cleaned == [run.id for run in runs]
