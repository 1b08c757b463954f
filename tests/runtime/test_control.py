"""Pausing, editing, breakpoints, deadlines, delayed starts and the failure hook."""

import asyncio
from datetime import UTC, datetime

import pytest

from plait import END, START, Conflict, Fail, Graph, InvalidValue, RunFailed
from tests.support.graphs import PATIENCE, State, logged, note, reaches, serve, settle, single
from tests.support.waiting import until


def echo(graph: Graph):
    return graph.compute(lambda s: {"notes": [s.text]}, name="echo")


def parked_graph(**options) -> Graph:
    graph = Graph("parked", State, **options)
    graph.chain(START, graph.wait("go", into="text"), echo(graph), END)
    return graph


def told_by(graph: Graph) -> list[str]:
    told: list[str] = []
    graph.on_failure(lambda _, ctx: told.append(ctx.error), name="tell")
    return told


async def test_a_pause_lets_a_step_finish_and_starts_no_other(backend):
    graph, began, release = Graph("slow", State), asyncio.Event(), asyncio.Event()

    @graph.tool
    async def slow():
        began.set()
        await release.wait()
        return {"text": "old", "notes": ["slow"]}

    graph.chain(START, slow, echo(graph), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(began.is_set)
        with pytest.raises(Conflict, match="paused or failed"):
            await run.edit({"text": "new"})
        await run.pause()
        await run.pause()
        release.set()
        assert (await reaches(run, lambda s: s.path)).status == "paused"
        with pytest.raises(InvalidValue, match="txet"):
            await run.edit({"txet": "new"})
        await run.edit({"text": "new", "notes": ["set"]}, by="ops", reason="typo")
        await run.resume()
        assert (await run.result(PATIENCE)).notes == ["set", "new"]
        [edit] = await logged(run, "edit")
        assert (edit.payload["by"], edit.payload["reason"]) == ("ops", "typo")
        with pytest.raises(Conflict, match="completed"):
            await run.pause()


async def test_an_answer_to_a_paused_run_is_kept(backend):
    graph = parked_graph()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.pause()
        await run.signal("go", "yes")
        assert (await run.snapshot()).status == "paused"
        await run.resume()
        assert (await run.result(PATIENCE)).notes == ["yes"]


async def test_a_breakpoint_stops_before_each_visit_and_the_step_sees_edits(backend):
    graph = Graph("loop", State)
    graph.edge(START, echo(graph))
    graph.edge("echo", END, when=lambda s: len(s.notes) == 2)
    graph.edge("echo", "echo")
    async with serve(backend, graph) as runtime:
        with pytest.raises(InvalidValue, match="no node"):
            await runtime.start(graph, breakpoints=["ecko"])
        run = await runtime.start(graph, breakpoints=["echo"])
        for visits, text in enumerate("ab"):
            paused = await run.settled(PATIENCE)
            assert (paused.status, len(paused.path)) == ("paused", visits)
            await run.edit({"text": text})
            await run.resume()
        assert (await run.result(PATIENCE)).notes == ["a", "b"]


async def test_an_edit_reaches_the_strands_of_a_map(backend):
    graph = Graph("mapped", State)
    graph.map(START, over=lambda: [1, 2], to=echo(graph), join=END)
    graph.edge("echo", END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, breakpoints=["echo"])
        await run.settled(PATIENCE)
        await run.edit({"text": "new"})
        await run.resume()
        assert (await run.result(PATIENCE)).notes == ["new", "new"]


async def test_a_failed_run_is_edited_and_retried(backend):
    graph, _ = single(lambda s: {"text": str(6 // s.count)}, "compute")
    told = told_by(graph)
    async with serve(backend, graph) as runtime:
        run, failed = await settle(runtime, graph)
        assert (failed.status, told) == ("failed", [failed.error])
        await run.edit({"count": 2})
        await run.retry()
        assert (await run.result(PATIENCE)).text == "3"
        assert len(told) == 1


async def test_a_deadline_fails_a_parked_run_and_a_retry_lifts_it(backend):
    graph = parked_graph(deadline=0.2)
    told = told_by(graph)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(RunFailed, match="deadline"):
            await run.result(PATIENCE)
        assert told == ["the run passed its deadline"]
        await run.retry()
        await run.settled(PATIENCE)
        await run.signal("go", "yes")
        assert (await run.result(PATIENCE)).notes == ["yes"]
        run = await runtime.start(graph, deadline="1h")
        [start] = await logged(run, "start")
        assert start.data["deadline"] == start.time + 3600


async def test_a_delayed_run_starts_no_sooner_than_it_was_told(backend):
    graph = Graph("later", State)
    graph.chain(START, note(graph, "a"), END)
    async with serve(backend, graph) as runtime:
        far = await runtime.start(graph, delay=datetime(2100, 1, 1, tzinfo=UTC))
        await far.pause()
        await far.resume()
        near = await runtime.start(graph, delay=0.2)
        await near.result(PATIENCE)
        start, decision, *_ = await near.events()
        assert decision.time >= start.time + 0.2
        assert (await far.settled(PATIENCE)).status == "waiting"
        await far.cancel()
        ended = await far.settled(PATIENCE)
        assert (ended.status, ended.path) == ("cancelled", [])


@pytest.mark.parametrize("nested", [False, True])
async def test_the_hook_hears_of_a_doubt_once(backend, nested):
    graph, _ = single(lambda: 1 / 0)
    if nested:
        graph, child = Graph("parent", State), graph
        graph.chain(START, graph.child("sub", child), END)
    told = told_by(graph)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        assert parked.status == "in_doubt"
        assert len(told) == 1
        assert "in doubt" in told[0]
        await run.resolve(happened=True)
        await run.result(PATIENCE)
        assert len(told) == 1


async def test_the_hook_hears_of_a_second_doubt_in_the_same_step(backend):
    graph, _ = single(lambda: 1 / 0)
    told = told_by(graph)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.resolve(happened=False)
        assert (await run.settled(PATIENCE)).status == "in_doubt"
        assert len(told) == 2


async def test_the_hook_outlives_its_runtime_and_its_own_failure_hides_nothing(backend):
    graph, _ = single(lambda: 1 / 0, "compute")
    calls = []

    @graph.on_failure(backoff=0.001)
    def tell(state, ctx):
        calls.append(ctx.attempt)
        raise ConnectionError if ctx.attempt == 1 else Fail("pager is down")

    async with serve(backend, graph, roles=["router", "compute"]) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda s: s.error)
    async with serve(backend, graph) as runtime:
        with pytest.raises(RunFailed, match="ZeroDivisionError"):
            await runtime.run(run.id).result(PATIENCE)
        assert calls == [1, 2]
