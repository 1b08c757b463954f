"""Starting, finding, following, cancelling and retrying runs."""

import asyncio
import gc

import pytest

import plait
from plait import END, START, Client, Conflict, Graph, InvalidValue, RunCancelled, StillRunning
from plait.client.session import session_of
from plait.engine.garbage import THRESHOLD, patient_collector
from plait.graph.graph import programs_of
from plait.machine.decide import decide
from plait.machine.fold import fold
from plait.protocol.names import new_run_id
from tests.support.graphs import State, logged, note, reaches, results, serve, settle, single


def asking():
    graph = Graph("asking", State)
    graph.chain(START, note(graph, "first"), graph.wait("ask", into="approved"), END)
    return graph


async def test_an_id_started_twice_at_once_is_one_run(backend):
    graph = asking()
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        starts = (each.start("asking", {"text": "a"}, id="T-1") for each in (runtime, client) * 2)
        run, *_ = await asyncio.gather(*starts)
        await runtime.start(graph, State(text="a"), id="T-1")
        with pytest.raises(Conflict, match="other input"):
            await client.start("asking", {"text": "b"}, id="T-1")
        assert (await run.settled(30)).path == ["first"]
        assert [each.id for each in await client.runs()] == ["T-1"]


async def test_a_client_needs_no_code(backend):
    async with serve(backend, asking()), Client(**backend.settings) as client:
        with pytest.raises(plait.UnknownGraph, match="'asking'"):
            await client.start("askign")
        for input in ({"txet": "a"}, {"count": "a"}, [1]):
            with pytest.raises(InvalidValue):
                await client.start("asking", input)
        run, _ = await settle(client, "asking", {"text": "a"})
        await run.signal("ask", True)
        assert await run.result(30) == State(text="a", notes=["first"], approved=True).model_dump()
        assert len(await client.runs()) == 1


async def test_an_unknown_run_is_named_by_every_method(backend):
    async with Client(**backend.settings) as client:
        run = client.run("nobody")
        calls = [run.snapshot, run.settled, run.result, run.events, run.cancel, run.retry]
        calls += [lambda: run.signal("a"), lambda: run.resolve(happened=True)]
        for call in [*calls, lambda: anext(run.follow())]:
            with pytest.raises(plait.UnknownRun, match="nobody"):
                await call()


async def test_runs_are_found_by_status_graph_and_labels(backend):
    waits, (ends, _) = asking(), single(lambda: None)
    async with serve(backend, waits, ends) as runtime:
        for id, graph, team in ("a", waits, "x"), ("b", ends, "x"), ("c", ends, "y"):
            await (await runtime.start(graph, id=id, labels={"team": team})).settled(30)

        async def found(**filters):
            return "".join(each.id for each in await runtime.runs(**filters))

        assert [await found(), await found(limit=1), await found(graph=ends)] == ["cba", "c", "cb"]
        assert await found(labels={"team": "x"}) == "ba"
        assert await found(labels={"team": "x"}, status="waiting") == "a"
        with pytest.raises(InvalidValue, match="completed"):
            await found(status="done")


async def test_a_timeout_leaves_the_run_alone(backend):
    graph = asking()
    async with Client(**backend.settings) as client:
        run = await client.start(graph)
        for wait in run.settled, run.result:
            with pytest.raises(StillRunning):
                await wait(timeout="20ms")
        async with serve(backend, graph):
            assert (await run.settled(30)).status == "waiting"


async def test_follow_gives_each_event_once_and_ends_with_the_run(backend):
    graph, followed = asking(), []
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        async for event in run.follow():
            followed.append(event)
            if event.type == "question":
                await run.signal("ask", True)
        assert followed == await run.events()
        assert [event async for event in run.follow(after=3)] == followed[3:]
        for after in (-1, "3", None, 1 << 70):
            with pytest.raises(InvalidValue, match="after"):
                await run.events(after)
            with pytest.raises(InvalidValue, match="after"):
                await anext(run.follow(after))


async def test_cancel_closes_a_wait_and_is_final(backend):
    graph = asking()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.cancel(by="ann", reason="withdrawn")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result(30)
        with pytest.raises(plait.NotWaiting):
            await run.signal("ask", True)
        with pytest.raises(Conflict, match="cancelled"):
            await run.retry()
        [cancel] = await logged(run, "cancel")
        assert cancel.payload == {"by": "ann", "reason": "withdrawn"}
        assert (await run.snapshot()).waits == []


async def test_a_tool_under_way_at_a_cancel_is_logged_and_nothing_follows(backend):
    graph, started, release = Graph("paying", State), asyncio.Event(), asyncio.Event()

    @graph.tool
    async def pay():
        started.set()
        await release.wait()
        return {"text": "paid"}

    graph.chain(START, pay, note(graph, "after"), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await started.wait()
        await run.cancel()
        release.set()
        snapshot = await reaches(run, lambda now: now.path)
    assert (snapshot.status, snapshot.path) == ("cancelled", ["pay"])
    assert snapshot.state["text"] == "paid"


async def test_a_cancel_beats_a_decision_that_had_not_read_it(backend):

    graph = asking()
    async with Client(**backend.settings) as client:
        run = await client.start(graph)
        events = await run.events()
        decision = decide(fold(run.id, events), programs_of([graph])[0], events[-1].time)
        await run.cancel()
        assert (await session_of(client).store.append(decision)).refusal == "stale"
        assert (await run.snapshot()).status == "cancelled"


async def test_retry_takes_up_the_failed_step_with_its_key_and_no_success(backend):
    graph, keys = Graph("mail", State), []

    @graph.tool
    def email(state, ctx):
        keys.append(ctx.key)
        if len(keys) == 1:
            raise plait.Fail("bounced")

    graph.chain(START, note(graph, "refund"), email, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(plait.RunFailed, match="bounced"):
            await run.result(30)
        await run.retry()
        assert (await run.result(30)).notes == ["refund"]
        assert await results(run) == ["success", "fail", "success"] and keys[0] == keys[1]
        for too_late in run.retry, run.cancel:
            with pytest.raises(Conflict, match="completed"):
                await too_late()


def test_a_script_runs_a_graph_and_does_not_repeat_a_known_id(backend):
    calls = []
    graph, _ = single(lambda: calls.append(1) or {"count": 1})
    for _ in range(2):
        assert plait.run(graph, {"count": 1}, id="once", **backend.settings) == State(count=2)
    assert calls == [1]


async def test_run_also_works_inside_a_loop_as_in_a_notebook(backend):
    with pytest.raises(StillRunning):
        plait.run(asking(), timeout="50ms", **backend.settings)


@pytest.mark.parametrize(("chosen", "while_open"), [(700, THRESHOLD), (1234, 1234)])
def test_the_collector_s_threshold_is_raised_only_from_its_default(chosen, while_open):
    before = gc.get_threshold()
    gc.set_threshold(chosen)
    try:
        with patient_collector():
            assert gc.get_threshold() == (while_open, *before[1:])
        assert gc.get_threshold()[0] == chosen
    finally:
        gc.set_threshold(*before)


def test_new_ids_sort_by_time_and_differ_within_a_moment():
    ids = [new_run_id(time, bytes([n] * 9)) for time in (1e9, 1e9 + 0.002, 2e9) for n in (0, 255)]
    assert ids == sorted(set(ids))
    assert {len(id) for id in ids} == {22}
