"""Questions, their answers and their deadlines."""

import asyncio
from datetime import UTC, datetime

import pytest

from plait import END, START, AmbiguousWait, Client, Graph, InvalidValue, NotWaiting, RunFailed
from tests.support.graphs import State, logged, note, reaches, serve, settle


def asking(into="approved", **options):
    graph = Graph("asking", State)
    graph.chain(START, graph.wait("ask", into=into, **options), note(graph, "after"), END)
    return graph


async def test_an_answer_is_checked_and_goes_through_the_reducer(backend):
    graph = asking("count", ask=lambda s: {"have": s.count}, timeout="3d")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, {"count": 2})
        [wait] = snapshot.waits
        assert (snapshot.status, wait.name, wait.question) == ("waiting", "ask", {"have": 2})
        assert (wait.deadline - datetime.now(UTC)).days == 2
        for wrong in ("3", None, True, 1.5):
            with pytest.raises(InvalidValue, match="count"):
                await run.signal("ask", wrong)
        with pytest.raises(NotWaiting, match="Its waits: 'ask'"):
            await run.signal("aks", 3)
        assert await run.snapshot() == snapshot
        await run.signal("ask", 3, by="finance")
        assert (await run.result(30)).count == 5
        assert (await logged(run, "answer"))[0].payload["by"] == "finance"


async def test_of_two_answers_at_once_one_counts_and_the_other_is_told(backend):
    graph = asking()
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        run, _ = await settle(runtime, graph)
        yes, no = await asyncio.gather(
            run.signal("ask", True), client.run(run.id).signal("ask", False), return_exceptions=True
        )
        state = await run.result(30)
    assert {type(yes), type(no)} == {type(None), NotWaiting}
    assert state.approved == (yes is None) and state.notes == ["after"]


async def test_an_answer_before_its_question_is_refused(backend):
    graph = asking()
    async with Client(**backend.settings) as client:
        run = await client.start(graph)
        with pytest.raises(NotWaiting):
            await run.signal("ask", True, id="a")
        async with serve(backend, graph):
            assert (await run.settled(30)).status == "waiting"
            await run.signal("ask", True, id="a")
            assert (await run.result(30)).approved


async def test_a_timeout_takes_its_edge_and_beats_a_later_answer(backend):
    graph = asking(timeout="30ms", on_timeout=END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert (await run.result(30)).notes == []
        with pytest.raises(NotWaiting):
            await run.signal("ask", True)


async def test_a_timeout_without_an_edge_fails_and_retry_asks_again(backend):
    timeouts = [0.01]
    graph = asking(timeout=lambda: timeouts[-1])
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(RunFailed, match="nobody answered"):
            await run.result(30)
        timeouts.append(None)
        await run.retry()
        [wait] = (await run.settled(30)).waits
        await run.signal("ask", True, step=wait.step)
        assert (await run.result(30)).approved


async def test_an_answer_is_never_spent_on_a_later_question(backend):
    graph = Graph("twice", State)
    graph.edge(START, graph.wait("ask", into="notes"))
    graph.edge("ask", "ask", when=lambda s: len(s.notes) < 2)
    graph.edge("ask", END)
    async with serve(backend, graph) as runtime:
        run, first = await settle(runtime, graph)
        await run.signal("ask", ["500"], id="click")
        second = await run.settled(30)
        await run.signal("ask", ["500"], id="click")
        with pytest.raises(AmbiguousWait, match="step="):
            await run.signal("ask", ["500"])
        with pytest.raises(NotWaiting):
            await run.signal("ask", ["500"], step=first.waits[0].step)
        assert await run.snapshot() == second
        await run.signal("ask", ["900"], step=second.waits[0].step)
        assert (await run.result(30)).notes == ["500", "900"]


async def test_a_question_that_raises_fails_the_step(backend):
    graph = asking(ask=lambda s: 1 / 0)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert snapshot.status == "failed" and "ask= raised ZeroDivisionError" in snapshot.error


async def test_a_wait_keeps_its_identity_and_earlier_work_across_runtimes(backend):
    graph = Graph("parked", State)
    graph.chain(START, note(graph, "before"), graph.wait("ask", into="approved"), END)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
    async with Client(**backend.settings) as client:
        await client.run(run.id).signal("ask", True, step=parked.waits[0].step)
    async with serve(backend, graph) as runtime:
        assert await runtime.run(run.id).result(30) == State(notes=["before"], approved=True)


async def test_a_sleep_lasts_its_time_and_takes_no_answer(backend):
    graph = Graph("nap", State)
    graph.chain(START, graph.sleep("nap", lambda s: s.text), END)
    async with serve(backend, graph) as runtime:
        short = await runtime.start(graph, {"text": "100ms"})
        long, snapshot = await settle(runtime, graph, {"text": "3d"})
        assert snapshot.status == "waiting"
        with pytest.raises(NotWaiting):
            await long.signal("nap")
        assert (await reaches(short, lambda now: now.status == "completed")).path == ["nap"]
        [asleep], [awake] = await logged(short, "question"), await logged(short, "timeout")
        assert awake.time >= asleep.time + 0.1
        assert "not a length of time" in (await settle(runtime, graph, {"text": "soon"}))[1].error
