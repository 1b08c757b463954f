"""Chunks reach followers in their place, and bodies that nobody needs are interrupted."""

import asyncio
import threading

import pytest

from plait import END, START, Fail, Graph, Retry
from plait.client.session import session_of
from plait.engine import streams
from plait.protocol.errors import Unavailable
from plait.store import chunks, sweeps
from tests.support.graphs import PATIENCE, State, logged, results, serve, settle, single
from tests.support.waiting import until


async def take(follower, last=None):
    """Up to the chunk with this value, or to the end."""
    items = []
    async with asyncio.timeout(PATIENCE):
        async for item in follower:
            items.append(item)
            if item.type == "chunk" and item.value == last:
                break
    return items


def story(items):
    told = [item for item in items if item.type in ("claim", "chunk", "outcome")]
    return [item.value if item.type == "chunk" else item.type for item in told]


@pytest.mark.parametrize("threaded", [False, True])
async def test_chunks_lie_between_their_claim_and_its_outcome(backend, threaded):
    def plain(state, ctx):
        for value in (f"try {ctx.attempt}", {"call": 2}, "!"):
            ctx.emit(value)
        if ctx.attempt == 1:
            raise Retry("cut")

    async def awaited(state, ctx):
        plain(state, ctx)

    graph, _ = single(plain if threaded else awaited, "model")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        items = await take(run.follow())
        assert story(items) == [
            *["claim", "try 1", {"call": 2}, "!", "outcome"],
            *["claim", "try 2", {"call": 2}, "!", "outcome"],
        ]
        assert [item for item in items if item.type != "chunk"] == await run.events()
        claims, outcomes = await logged(run, "claim"), await logged(run, "outcome")
        tags = [(c.seq, c.run, c.node, c.attempt, c.index) for c in items if c.type == "chunk"]
        assert tags == [(c.seq, run.id, "work", c.attempt, n) for c in claims for n in range(3)]
        assert outcomes[0].payload["streamed"] == "try 1!"
        assert outcomes[0].payload["incomplete"] is True
        assert "streamed" not in outcomes[1].payload
        assert story(await take(run.follow(outcomes[0].seq))) == story(items)[5:]


async def test_an_outcome_whose_time_errs_early_still_follows_its_chunks(backend, monkeypatch):
    async def talk(state, ctx):
        ctx.emit("hello")

    graph, _ = single(talk, "model")
    async with serve(backend, graph) as runtime:
        monkeypatch.setattr(session_of(runtime).store.writer, "_now", lambda: 0.0)
        run = await runtime.start(graph)
        await run.result()
        assert story(await take(run.follow())) == ["claim", "hello", "outcome"]


@pytest.mark.parametrize("as_child", [False, True])
async def test_a_follower_reconnects_and_a_stuck_one_holds_nothing_up(backend, as_child):
    go = asyncio.Event()

    async def body(state, ctx):
        ctx.emit("a")
        await go.wait()
        ctx.emit("b")

    graph, _ = single(body, "model")
    if as_child:
        inner, graph = graph, Graph("outer", State)
        graph.child("inner", inner, input=lambda s: {}, output=lambda s: {})
        graph.chain(START, "inner", END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, id="r")
        stuck = run.follow()
        first = await take(stuck, "a")
        assert first[-1].run == ("r::1" if as_child else "r")
        again = run.follow(first[-1].seq)
        second = await take(again, "a")
        go.set()
        await run.result(PATIENCE)
        second += await take(again)
        assert story(second) == ["a", "b", "outcome"]
        assert [item for item in first + second if item.type != "chunk"] == await run.events()
        assert story(await take(stuck)) == ["b", "outcome"]
        assert await take(run.follow(second[-1].seq)) == []


async def test_chunks_are_forgotten_but_not_while_their_attempt_runs(backend, monkeypatch):
    go = asyncio.Event()

    async def body(state, ctx):
        ctx.emit("a")
        await go.wait()

    graph, _ = single(body, "model")
    async with serve(backend, graph) as runtime:
        log = session_of(runtime).store
        run = await runtime.start(graph)
        await take(run.follow(), "a")
        with monkeypatch.context() as patch:
            patch.setattr(chunks, "KEEP", -1.0)
            await sweeps.tidy(log)
        go.set()
        await run.result(PATIENCE)
        await sweeps.tidy(log)
        assert "a" in story(await take(run.follow()))
        monkeypatch.setattr(chunks, "KEEP", -1.0)
        await sweeps.tidy(log)
        assert await chunks.heads(log, run.id) == {}


async def test_a_flood_is_dropped_and_leaves_a_gap(backend):
    async def body(state, ctx):
        for value in ("a", "x" * streams.MAX_FLUSH, "b"):
            ctx.emit(value)
        raise Fail("enough")

    graph, _ = single(body, "model")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        items = await take(run.follow())
        assert [(c.index, c.value) for c in items if c.type == "chunk"] == [(0, "a"), (2, "b")]
        [outcome] = await logged(run, "outcome")
        assert len(outcome.payload["streamed"]) == streams.MAX_STREAMED


async def test_silence_writes_nothing_and_a_failed_write_fails_no_step(backend, monkeypatch):
    writes = []

    async def fake_write(log, flushes, notes):
        writes.append(flushes)
        raise Unavailable("away")

    monkeypatch.setattr(chunks, "write", fake_write)
    graph, _ = single(lambda state, ctx: ctx.emit(state.text) if state.text else None, "model")
    async with serve(backend, graph) as runtime:
        await settle(runtime, graph)
        assert not writes
        run, _ = await settle(runtime, graph, {"text": "a"})
        assert len(writes) == 1
        assert await results(run) == ["success"]


async def test_a_transactional_tool_may_emit(backend):
    graph, _ = single(lambda state, ctx: ctx.emit("a"), transactional=True)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        live = ["a"] if backend.broker else []
        assert story(await take(run.follow())) == ["claim", *live, "outcome"]


@pytest.mark.parametrize("timeout", [None, "1h"])
async def test_a_cancel_interrupts_only_async_bodies_without_effect(backend, timeout):
    go, free = asyncio.Event(), threading.Event()
    graph = Graph("three", State)

    @graph.model(timeout=timeout)
    async def talk(state, ctx):
        ctx.emit("half a")
        try:
            await asyncio.Event().wait()
        finally:
            ctx.record(tokens=2)

    @graph.tool(idempotent=True)
    async def pay(state):
        await go.wait()

    graph.model(lambda: free.wait(PATIENCE) and None, name="plain")
    graph.fork(START, to=[talk, pay, "plain"], join=END)
    for node in (talk, pay, "plain"):
        graph.edge(node, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)

        async def count(type, number):
            return len(await logged(run, type)) == number

        await until(lambda: count("claim", 3))
        await run.cancel()
        [outcome] = await until(lambda: logged(run, "outcome"))
        assert (outcome.node, outcome.data["result"]) == ("talk", "interrupted")
        assert outcome.payload == {"streamed": "half a", "incomplete": True, "facts": {"tokens": 2}}
        go.set()
        free.set()
        await until(lambda: count("outcome", 3))
        assert await results(run) == ["interrupted", "success", "success"]


async def test_the_loser_of_a_race_is_interrupted(backend):
    began = asyncio.Event()
    graph = Graph("race", State)

    @graph.model
    async def slow(state):
        began.set()
        await asyncio.Event().wait()

    @graph.model
    async def quick(state):
        await began.wait()
        return {"text": "quick"}

    graph.fork(START, to=[slow, quick], join=END, first=True)
    graph.edge(slow, END)
    graph.edge(quick, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert (await run.result(PATIENCE)).text == "quick"

        async def both():
            return await results(run) == ["success", "interrupted"]

        await until(both)
