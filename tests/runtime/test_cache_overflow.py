"""Runs at work are cached by what they hold, and reloaded by their state, not their history."""

import asyncio

import pytest

from plait import END, START, Graph
from plait.client.session import session_of
from plait.store import fold_cache as history
from tests.support.graphs import PATIENCE, State, serve
from tests.support.reads import count_reads

RUNS = 8
DRAFT = 20_000
embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)


def redrafting(steps: int, size: int, *, in_a_strand: bool = False) -> Graph:
    graph = Graph("drafts", State)

    @graph.model
    async def revise(state):
        return {"text": f"{state.count + 1:{size}}", "count": 1}

    if in_a_strand:
        graph.map(START, over=lambda: [0], to=revise, join=END)
    else:
        graph.edge(START, revise)
    graph.edge(revise, revise, when=lambda state: state.count < steps)
    graph.edge(revise, END)
    return graph


async def finish(runtime, graph, steps):
    runs = await asyncio.gather(*(runtime.start(graph) for _ in range(RUNS)))
    for state in await asyncio.gather(*(run.result(PATIENCE) for run in runs)):
        assert state.count == int(state.text) == steps


@embedded
@pytest.mark.parametrize("in_a_strand", [False, True])
async def test_small_states_stay_cached_however_much_was_written(backend, monkeypatch, in_a_strand):
    monkeypatch.setattr(history, "MAX_BYTES", 5 * RUNS * DRAFT)
    graph, reads = redrafting(30, DRAFT, in_a_strand=in_a_strand), count_reads(monkeypatch)
    async with serve(backend, graph) as runtime:

        async def latecomer():  # it has to be read, which is when room is made
            run = await runtime.start(graph)
            await session_of(runtime).connection.watcher.until(run.id, lambda row: row.seq > 45)
            await (await runtime.start(graph, {"count": 30})).result(PATIENCE)

        await asyncio.gather(finish(runtime, graph, 30), latecomer())
    assert reads.bytes < DRAFT


@pytest.mark.parametrize(
    ("backend", "bound", "size", "most"),
    [("distributed", "MAX_BYTES", DRAFT, 6 * DRAFT), ("embedded", "MAX_RUNS", 1, 5000)],
    indirect=["backend"],
)
async def test_runs_that_outgrow_the_cache_are_not_read_from_their_start(
    backend, monkeypatch, bound, size, most
):
    monkeypatch.setattr(history, bound, 1)
    monkeypatch.setattr(history, "MIN_RUNS", 1)
    graph, reads = redrafting(40, size), count_reads(monkeypatch)
    async with serve(backend, graph) as runtime:
        await finish(runtime, graph, 40)
    assert reads.checkpoints > RUNS
    assert reads.bytes < most * RUNS * 40


@embedded
async def test_growing_states_are_pushed_out_although_nothing_is_read(backend, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", RUNS * DRAFT)
    graph = Graph("growing", State)
    graph.compute(lambda: {"notes": ["x" * 3 * DRAFT]}, name="grow")
    graph.wait("first", into="text")
    graph.wait("second", into="text")
    graph.chain(START, "first", "grow", "second", END)
    async with serve(backend, graph) as runtime:
        runs = [await runtime.start(graph) for _ in range(RUNS)]
        for run in runs:
            await run.settled(PATIENCE)
        cache, watcher = (
            session_of(runtime).connection.cache,
            session_of(runtime).connection.watcher,
        )
        for run in runs:
            await run.signal("first", "go")
            await watcher.until(run.id, lambda row: "second" in row.opened)
        assert sum(bool(cache.peek(run.id, 1)) for run in runs) == history.MIN_RUNS
