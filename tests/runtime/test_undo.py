"""Compensation: finished tools are undone, last first."""

import asyncio

import pytest

from plait import END, START, Conflict, Fail, Graph, RunFailed
from tests.support.graphs import PATIENCE, State, reaches, serve, settle
from tests.support.waiting import until


class Desk:
    """A stand-in for the outside world, which holds bookings by key."""

    def __init__(self) -> None:
        self.held: dict[str, str] = {}
        self.undone: list[str] = []
        self.faults: list[Exception] = []

    def tool(self, graph: Graph, name: str) -> str:
        @graph.tool(name=name)
        def book(state, ctx):
            self.held[ctx.key] = ctx.item or name
            return {"notes": [ctx.item or name]}

        @book.undo
        def release(state, ctx):
            if self.faults:
                raise self.faults.pop()
            assert self.held.pop(ctx.undoes) == state.notes[-1]
            self.undone.append(state.notes[-1])

        return name

    def trip(self, depth: int, last) -> Graph:
        """Book "a", then "b" and "c" so many children down, then do `last`."""
        inner = Graph("inner", State)
        inner.chain(START, self.tool(inner, "b"), self.tool(inner, "c"), END)
        for level in range(depth - 1):
            inner, below = Graph(f"level{level}", State), inner
            inner.chain(START, inner.child("sub", below), END)
        graph = Graph("trip", State)
        middle = [graph.child("sub", inner)] if depth else [self.tool(graph, n) for n in "bc"]
        graph.chain(START, self.tool(graph, "a"), *middle, last(graph), END)
        return graph

    def parked_in_a_child(self) -> Graph:
        inner, graph = Graph("inner", State), Graph("trip", State)
        inner.chain(START, self.tool(inner, "b"), waits(inner), END)
        graph.chain(START, self.tool(graph, "a"), graph.child("sub", inner), END)
        return graph


@pytest.fixture
def desk() -> Desk:
    return Desk()


def fails(graph: Graph):
    return graph.compute(lambda: 1 / 0, name="boom")


def waits(graph: Graph):
    return graph.wait("go")


depths = pytest.mark.parametrize("depth", [0, 2])


@depths
async def test_a_failure_undoes_in_reverse_order(backend, desk, depth):
    graph = desk.trip(depth, fails)
    async with serve(backend, graph) as runtime:
        run, ended = await settle(runtime, graph)
        assert (ended.status, desk.undone) == ("failed", ["c", "b", "a"])
        assert "ZeroDivisionError" in ended.error
        with pytest.raises(Conflict, match="undone"):
            await run.retry()


@depths
async def test_an_undo_that_fails_stops_the_rest_until_a_retry(backend, desk, depth):
    graph, desk.faults = desk.trip(depth, fails), [Fail("desk closed")]
    async with serve(backend, graph) as runtime:
        run, ended = await settle(runtime, graph)
        assert (ended.status, desk.undone) == ("failed", [])
        assert "desk closed" in ended.error
        assert "ZeroDivisionError" in ended.error
        await run.retry()
        ended = await run.settled(PATIENCE)
        assert (ended.status, desk.undone) == ("failed", ["c", "b", "a"])
        assert "desk closed" not in ended.error


@depths
async def test_an_undo_in_doubt_waits_for_a_person(backend, desk, depth):
    graph, desk.faults = desk.trip(depth, waits), [ConnectionError()]
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.cancel(undo=True)
        parked = await run.settled(PATIENCE)
        assert (parked.status, [doubt.name for doubt in parked.doubts]) == ("in_doubt", ["c.undo"])
        await run.resolve(happened=False)
        assert ((await run.settled(PATIENCE)).status, desk.undone) == ("cancelled", ["c", "b", "a"])


@pytest.mark.parametrize("later", [False, True], ids=["at_once", "later"])
async def test_cancel_undoes_a_child_under_way(backend, desk, later):
    graph = desk.parked_in_a_child()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        if later:
            await run.cancel()
            assert ((await run.settled(PATIENCE)).status, desk.undone) == ("cancelled", [])
        await run.cancel(undo=True)
        assert ((await run.settled(PATIENCE)).status, desk.undone) == ("cancelled", ["b", "a"])


async def test_a_cancelled_childs_failed_undo_is_shown_and_retried(backend, desk):
    graph, desk.faults = desk.parked_in_a_child(), [Fail("desk closed")]
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.cancel(undo=True)
        assert "desk closed" in (await run.settled(PATIENCE)).error
        await run.retry()
        assert ((await run.settled(PATIENCE)).error, desk.undone) == (None, ["b", "a"])


async def test_a_child_that_fails_undoes_itself_and_then_its_parent(backend, desk):
    graph = Graph("top", State)
    graph.chain(START, desk.tool(graph, "top"), graph.child("sub", desk.trip(0, fails)), END)
    async with serve(backend, graph) as runtime:
        assert (await settle(runtime, graph))[1].status == "failed"
        assert desk.undone == ["c", "b", "a", "top"]


async def test_a_races_loser_is_undone_with_the_rest(backend, desk):
    graph = Graph("race", State)
    graph.child("sub", desk.parked_in_a_child())
    graph.fork(START, to=["sub", graph.wait("win")], join="boom", first=True)
    graph.edge("sub", "boom")
    graph.chain("win", fails(graph), END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("win")
        assert ((await run.settled(PATIENCE)).status, desk.undone) == ("failed", ["b", "a"])


async def test_each_item_of_a_map_is_undone_by_another_runtime(backend, desk):
    graph = Graph("many", State)
    graph.map(START, over=lambda: list("xyz"), to=desk.tool(graph, "a"), join="go", concurrency=1)
    graph.chain("a", waits(graph), END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
    async with serve(backend, graph) as runtime:
        await runtime.run(run.id).cancel(undo=True)
        await reaches(runtime.run(run.id), lambda s: s.status == "cancelled")
        assert desk.undone == ["z", "y", "x"]


async def test_a_tool_under_way_finishes_and_is_then_undone(backend):
    graph, calls, release = Graph("slow", State), [], asyncio.Event()

    @graph.tool
    async def pay():
        calls.append("pay")
        await release.wait()
        return {"text": "R-1"}

    pay.undo(lambda s: calls.append(f"refund {s.text}"))
    graph.chain(START, pay, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: calls)
        await run.cancel(undo=True)
        release.set()
        assert (await run.settled(PATIENCE)).status == "cancelled"
        assert calls == ["pay", "refund R-1"]


async def test_the_hook_hears_of_a_failed_undo_which_hides_no_cause(backend, desk):
    graph, desk.faults, told = desk.trip(0, fails), [Fail("desk closed")], []
    graph.on_failure(lambda _, ctx: told.append(ctx.error), name="tell")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(RunFailed, match=r"^[^;]*ZeroDivisionError.*c\.undo.*desk closed"):
            await run.result(PATIENCE)
        assert sorted(error.split(":")[0] for error in told) == ["boom", "c.undo"]
