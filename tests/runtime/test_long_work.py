"""Long bodies hear of a cancel, report progress, and are timed out when they go quiet."""

import asyncio
import threading
from itertools import count
from types import SimpleNamespace

import pytest

from plait import END, START, Context, Graph, InvalidGraph, InvalidValue, RunFailed
from plait.agents import ScriptedModel, agent, tool
from plait.client.session import session_of
from plait.engine import bodies
from plait.store import chunks
from tests.support.api import at, serving
from tests.support.flows import flow_graph, outcome
from tests.support.graphs import PATIENCE, State, logged, reaches, results, serve, settle, single
from tests.support.waiting import until, wait_for


def plain(ctx: Context):
    ctx.progress("begun")
    wait_for(lambda: ctx.cancelled)


async def awaited(ctx: Context):
    ctx.progress("begun")
    await until(lambda: ctx.cancelled)


def as_node(body, **options):
    return single(body, **options)[0], {}


def as_call(body, **options):
    async def go(state, ctx):
        await ctx.call(body, name="work", **options)

    return flow_graph(go), {}


def as_closure(body, **options):
    async def go(state, ctx):
        await ctx.call(lambda: body(ctx), name="work", **options)

    return flow_graph(go), {}


def as_tool(body, **options):
    tools = [tool(body, name="work", **options)]
    return agent("desk", model=ScriptedModel([("work", {})]), tools=tools), {"prompt": "go"}


def as_child(body, **options):
    graph = Graph("parent", State)
    graph.chain(START, graph.child("inner", single(body, **options)[0]), END)
    return graph, {}


@pytest.mark.parametrize("body", [plain, awaited])
@pytest.mark.parametrize("declare", [as_node, as_call, as_closure, as_tool, as_child])
async def test_a_tool_shows_its_progress_and_hears_of_a_cancel(backend, declare, body):
    graph, input = declare(body)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, input)
        [progress] = (await reaches(run, lambda s: s.progress)).progress
        assert (progress.name, progress.value) == ("work", "begun")
        await run.cancel()
        ended = await reaches(run, lambda s: s.status == "cancelled" and not s.progress)
        assert not ended.doubts


@pytest.mark.parametrize("declare", [as_node, as_call, as_tool])
async def test_a_tool_that_goes_quiet_is_in_doubt(backend, declare):
    async def hang(ctx):
        await asyncio.Event().wait()

    graph, input = declare(hang, heartbeat=0.05)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph, input)
    [doubt] = snapshot.doubts
    assert "with no heartbeat" in doubt.cause


async def test_a_quiet_thread_is_told_and_its_late_result_counts(backend):
    logged_timeout = threading.Event()

    def work(state, ctx):
        wait_for(lambda: ctx.cancelled)
        logged_timeout.wait(PATIENCE)
        return {"text": "late"}

    graph, _ = single(work, heartbeat=0.05)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: results(run))
        logged_timeout.set()
        assert (await run.result(PATIENCE)).text == "late"
        assert await results(run) == ["timeout", "success"]


@pytest.mark.parametrize("options", [{"read_only": True}, {"transactional": True}])
async def test_a_quiet_step_with_no_effect_is_tried_again(backend, options):
    async def work(state, ctx):
        if ctx.attempt == 1:
            await asyncio.Event().wait()

    graph, _ = single(work, heartbeat=0.2, attempts=20, **options)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert (snapshot.status, (await results(run))[0]) == ("completed", "timeout")


@pytest.mark.parametrize("report", [Context.progress, lambda c: c.progress(1), lambda c: c.emit(1)])
async def test_each_report_puts_off_the_heartbeat_but_not_the_timeout(backend, report, monkeypatch):
    class FakeTime:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = FakeTime()
    monkeypatch.setattr(bodies, "time", clock)
    monkeypatch.setattr("plait.engine.streams.time", clock)
    # The timeout goes by the loop's clock, which on a slow machine would outrun the fake one.
    loop = SimpleNamespace(time=clock.monotonic)
    fake_asyncio = SimpleNamespace(**vars(asyncio) | {"get_running_loop": lambda: loop})
    monkeypatch.setattr(bodies, "asyncio", fake_asyncio)

    async def work(state, ctx):
        for step in count():
            clock.now = step * 0.008
            report(ctx)
            await asyncio.sleep(0.005)

    graph, _ = single(work, heartbeat=0.01, timeout=0.2)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert "timed out" in snapshot.doubts[0].cause
    assert "heartbeat" not in snapshot.doubts[0].cause
    assert clock.now >= 0.2


async def test_progress_is_the_last_value_of_each_open_attempt(backend):
    go = asyncio.Event()
    graph = Graph("each", State)

    @graph.tool(idempotent=True)
    async def convert(state, ctx):
        for done in range(1000):
            ctx.progress({"done": done})
        await go.wait()

    graph.map(START, over=lambda s: ["a", "b"], to=convert, join=END)
    graph.edge(convert, END)
    async with serve(backend, graph) as runtime, serving(backend.settings) as api:
        run = await runtime.start(graph)
        last = [{"done": 999}] * 2
        now = await reaches(run, lambda s: [each.value for each in s.progress] == last)
        assert sorted(each.item for each in now.progress) == ["a", "b"]
        assert [each["value"] for each in (await api.get(at(run.id)))["progress"]] == last
        assert (await run.snapshot(at=now.seq)).progress == []
        go.set()
        assert (await run.settled(PATIENCE)).progress == []
        assert not [item async for item in run.follow() if item.type == "chunk"]


async def test_a_quiet_tools_progress_outlasts_the_tidying(backend, monkeypatch):
    monkeypatch.setattr(chunks, "KEEP", -1.0)
    done = asyncio.Event()

    async def work(ctx):
        ctx.progress("half")
        await done.wait()

    graph = single(work)[0]
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        before = (await reaches(run, lambda now: now.progress)).progress
        await chunks.forget(session_of(runtime).store)
        assert (await run.snapshot()).progress == before
        done.set()


async def test_an_undo_is_not_told_of_the_cancel_that_caused_it(backend):
    heard = []
    graph = Graph("booking", State)
    book = graph.tool(lambda: None, name="book")
    book.undo(lambda ctx: heard.append(ctx.cancelled))
    graph.chain(START, book, graph.wait("approval", into="approved"), END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.cancel(undo=True)
        assert await until(lambda: heard) == [False]


async def test_labels_reach_nodes_calls_and_children(backend):
    seen = []

    def look(ctx):
        seen.append(dict(ctx.labels))
        ctx.labels.clear()

    async def go(state, ctx):
        await ctx.call(look, {})
        seen.append(dict(ctx.labels))

    graph = Graph("parent", State)
    nodes = [graph.compute(look, name=name) for name in "ab"]
    graph.chain(START, *nodes, graph.flow(go), graph.child("inner", single(look)[0]), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, labels={"plan": "gold"})
        await run.result(PATIENCE)
        assert len(seen) >= 5 and all(each == {"plan": "gold"} for each in seen)
        assert [each.id for each in await runtime.runs(labels={"plan": "gold"})] == [run.id]
        assert len(await logged(run, "start")) == 1


@pytest.mark.parametrize("value", [object(), "x" * 20_000], ids=["no data", "too large"])
def test_progress_that_cannot_be_shown_is_refused(value):
    with pytest.raises(InvalidValue, match="progress"):
        Context().progress(value)


async def test_a_flows_own_code_cannot_report():
    async def go(state, ctx):
        ctx.progress(1)

    with pytest.raises(RunFailed, match="cannot report progress"):
        await outcome(go)


@pytest.mark.parametrize("declare", [single, tool])
@pytest.mark.parametrize(
    ("body", "heartbeat", "why"),
    [
        (plain, 0, "would time out every attempt"),
        (plain, "soon", "heartbeat of 'work'"),
        (plain, -1, "heartbeat of 'work'"),
        (plain, True, "heartbeat of 'work'"),
        (lambda: None, "30s", "takes no ctx"),
    ],
)
def test_a_bad_heartbeat_is_refused_when_declared(declare, body, heartbeat, why):
    with pytest.raises(InvalidGraph, match=why):
        declare(body, name="work", heartbeat=heartbeat)
