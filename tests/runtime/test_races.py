"""The first strand to arrive wins, and what a loser has begun is seen to its end."""

import asyncio

import pytest

from plait import END, NOT_DONE, START, Graph, NotWaiting
from plait.machine.fold import fold
from plait.machine.lookahead import look_ahead
from plait.protocol.records import Outcome
from plait.protocol.requests import OutcomeRequest
from tests.support.graphs import PATIENCE, State, logged, note, reaches, serve, settle
from tests.support.waiting import until


def race(graph, loser, *, join=END):
    """The wait "go" wins when it is answered."""
    graph.fork(START, to=[loser, graph.wait("go", into="notes")], join=join, first=True)
    graph.edge("go", join)
    graph.chain(loser, note(graph, "never"), join)


async def test_a_waiting_loser_is_closed(backend):
    graph = Graph("race", State)
    race(graph, graph.wait("ask", into="text"), join=graph.wait("join"))
    graph.edge("join", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("go", ["won"])
        joined = await run.settled(PATIENCE)
        with pytest.raises(NotWaiting):
            await run.signal("ask", "late")
    assert [wait.name for wait in joined.waits] == ["join"] and joined.state["notes"] == ["won"]


@pytest.mark.parametrize("ending", ["success", "doubt", "reconciled", "not_done"])
async def test_a_losing_tool_under_way_is_accounted_for(backend, ending):
    graph, gate, calls = Graph("race", State), asyncio.Event(), []

    @graph.tool
    async def pay():
        calls.append("pay")
        await gate.wait()
        if ending != "success":
            raise OSError("connection reset")
        return {"notes": ["paid"]}

    def look(state):
        calls.append(state.notes)
        return NOT_DONE if ending == "not_done" else {"notes": ["found"]}

    if ending in ("reconciled", "not_done"):
        pay.reconcile(look, grace=0.01)
    race(graph, pay)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda s: s.waits and calls)
        await run.signal("go", ["won"])
        await run.result(PATIENCE)
        gate.set()
        if ending == "doubt":
            await reaches(run, lambda s: s.doubts)
            await run.resolve(happened=True, patch={"notes": ["paid"]})

        async def closed():
            moves = [m for e in await logged(run, "decision") for m in e.data["moves"]]
            return "pay" in (await run.snapshot()).path or any(m["do"] == "close" for m in moves)

        await until(closed)
        end = await run.snapshot()
    assert (end.status, end.state["notes"], end.doubts) == ("completed", ["won"], [])
    assert calls[0] == "pay" and all(seen == [] for seen in calls[1:])
    assert ("pay" in end.path) == (ending != "not_done") and "never" not in end.path


async def test_a_loser_in_doubt_stays_in_sight_and_is_not_run_again(backend):
    graph = Graph("race", State)
    race(graph, graph.tool(lambda: 1 / 0, name="pay"))
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("go", ["won"])
        end = await run.settled(PATIENCE)
        assert (end.status, [doubt.name for doubt in end.doubts]) == ("completed", ["pay"])
        await run.resolve(happened=False)

        async def closed():
            return any(m["do"] == "close" for m in (await run.events())[-1].data.get("moves", ()))

        await until(closed)
        assert len(await logged(run, "claim")) == 1


async def test_a_won_map_starts_no_more_items_and_closes_nested_losers(backend):
    graph = Graph("race", State)
    graph.map(
        START, over=lambda: range(9), to=note(graph, "a"), join=END, first=True, concurrency=2
    )
    graph.edge("a", graph.wait("go"), when=lambda s, item: item == 1)
    graph.fork("a", to=[graph.wait("x"), graph.wait("y")], join=END)
    for name in ("go", "x", "y"):
        graph.edge(name, END)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        assert sorted(wait.name for wait in parked.waits) == ["go", "x", "y"]
        await run.signal("go")
        end = await run.settled(PATIENCE)
    assert (end.status, end.path, end.state["notes"]) == ("completed", ["a", "a", "go"], ["a"])


async def test_a_loser_that_ends_just_after_the_join_does_not_hide_the_next_move(backend):
    graph, gate = Graph("race", State), asyncio.Event()

    @graph.tool
    async def slow():
        await gate.wait()

    race(graph, slow, join=note(graph, "after"))
    graph.edge("after", END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: logged(run, "claim"))
        await reaches(run, lambda s: s.waits)
        await run.signal("go", ["won"])
        await run.result(PATIENCE)
        events = await run.events()
        gate.set()
    [join] = [e for e in events if any(m["do"] == "join" for m in e.data.get("moves", ()))]
    joined = fold(run.id, events[: join.seq])
    [loser] = joined.steps
    success = OutcomeRequest(run.id, None, loser, "", 1, Outcome(1, "success"))
    assert joined.steps[loser].phase == "claimed" and look_ahead(joined, success) is None
