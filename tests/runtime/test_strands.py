"""Forks, maps and their joins."""

import asyncio
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from plait import END, START, AmbiguousWait, Fail, Graph, add, append, local
from tests.support.graphs import PATIENCE, State, logged, note, reaches, serve, settle
from tests.support.waiting import until


class Line(BaseModel):
    due: date


class Order(State):
    lines: list[Line] = Field(default_factory=list)
    scratch: Annotated[str, local] = "untouched"


def gated(graph, name, gate, patch=None):
    async def body():
        await gate.wait()
        return patch or {"notes": [name]}

    return graph.model(body, name=name)


async def test_a_quick_strand_does_not_wait_and_the_join_runs_once_in_declared_order(backend):
    graph, gate = Graph("fork", State), asyncio.Event()
    graph.edge(START, note(graph, "before"))
    graph.fork("before", to=[gated(graph, "slow", gate), note(graph, "a")], join="join")
    graph.compute(lambda s: {"text": " ".join(s.notes)}, name="b")
    graph.chain("a", "b", note(graph, "join"), END)
    graph.edge("slow", "join")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert (await reaches(run, lambda s: "b" in s.path)).state["notes"] == ["before"]
        gate.set()
        live = await run.settled(PATIENCE)
        assert await run.snapshot(at=live.seq) == live
    assert live.path == ["before", "a", "b", "slow", "join"]
    assert live.state["notes"] == ["before", "slow", "a", "join"]
    assert live.state["text"] == "before a"


@pytest.mark.parametrize("days", [[], [3, 20, 1]], ids=["empty", "three"])
async def test_a_map_gives_typed_items_to_bodies_and_conditions(backend, days):
    graph = Graph("map", Order)
    graph.compute(lambda s, ctx: {"scratch": str(ctx.item.due.day)}, name="read")
    graph.compute(lambda s: {"notes": [s.scratch]}, name="early")
    graph.map(START, over=lambda s: s.lines, to="read", join=note(graph, "join"))
    graph.edge("read", "early", when=lambda s, item: item.due.day < 10)
    graph.edge("read", "join")
    graph.chain("early", "join", END)
    async with serve(backend, graph) as runtime:
        _, end = await settle(runtime, graph, {"lines": [Line(due=date(2030, 1, d)) for d in days]})
    assert end.state["notes"] == [*(str(day) for day in days if day < 10), "join"]
    assert (end.status, end.state["scratch"]) == ("completed", "untouched")


async def test_concurrency_is_a_sliding_window(backend):
    graph, gates, started = Graph("window", State), [asyncio.Event() for _ in range(5)], []

    @graph.model
    async def work(state, ctx):
        started.append(ctx.item)
        await gates[ctx.item].wait()
        return {"notes": [str(ctx.item)]}

    graph.map(START, over=lambda: range(5), to=work, join=END, concurrency=2)
    graph.edge(work, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        for item in range(1, 5):  # item 0 holds one place throughout
            await until(lambda item=item: {0, item} <= set(started))
            moves = [m for e in await logged(run, "decision") for m in e.data["moves"]]
            assert sum(move["do"] == "step" for move in moves) == item + 1
            gates[item].set()
        gates[0].set()
        assert (await run.result(PATIENCE)).notes == list("01234")


async def test_nested_strands_may_share_a_join_and_loop_through_it(backend):
    graph = Graph("nested", State)
    for name in ("row", "left", "right"):
        graph.compute(lambda s, ctx, name=name: {"notes": [f"{name}{ctx.item}"]}, name=name)
    graph.compute(lambda: {"count": 1}, name="round")
    graph.edge(START, "round")
    graph.edge("round", END, when=lambda s: s.count == 3)
    graph.map("round", over=lambda s: [s.count, -s.count], to="row", join="round")
    graph.fork("row", to=["left", "right"], join="round")
    graph.edge("left", "round")
    graph.edge("right", "round")
    async with serve(backend, graph) as runtime:
        _, end = await settle(runtime, graph)
    assert end.state["notes"] == [
        f"{n}{i}" for i in (1, -1, 2, -2) for n in ("row", "left", "right")
    ]


def pair(schema, one, other):
    graph = Graph("pair", schema)
    graph.fork(START, to=["one", "other"], join=END)
    graph.edge(graph.compute(lambda: one, name="one"), END)
    graph.edge(graph.compute(lambda: other, name="other"), END)
    return graph


async def test_strands_may_replace_a_field_with_the_same_value(backend):
    graph = pair(State, {"text": "x"}, {"text": "x"})
    async with serve(backend, graph) as runtime:
        _, end = await settle(runtime, graph)
    assert (end.status, end.state["text"]) == ("completed", "x")


async def test_a_clash_names_the_field_and_both_strands(backend):
    graph = pair(State, {"text": "x"}, {"text": "y"})
    async with serve(backend, graph) as runtime:
        _, end = await settle(runtime, graph)
    assert (end.status, end.state["text"]) == ("failed", "")
    assert all(word in end.error for word in ("(one)", "(other)", "'text'", "reducer"))


class Bounded(BaseModel):
    spent: Annotated[int, add, Field(le=10)] = 0
    seats: Annotated[list[int], append, Field(max_length=1)] = []


@pytest.mark.parametrize(("field", "value", "mended"), [("spent", 6, 10), ("seats", [1], [1])])
async def test_a_join_that_breaks_a_bound_fails_until_edited(backend, field, value, mended):
    graph = pair(Bounded, {field: value}, {field: value})
    async with serve(backend, graph) as runtime:
        run, end = await settle(runtime, graph)
        assert end.status == "failed" and field in end.error
        await run.edit({field: mended})
        await run.retry()
        assert getattr(await run.result(PATIENCE), field) == mended


def fragile(gate, **options):
    """`shaky` fails the first time, once `slow` is under way."""
    graph, calls, began = Graph("fragile", State), [], asyncio.Event()

    @graph.model
    async def slow():
        calls.append("slow")
        began.set()
        await gate.wait()
        return {"notes": ["slow"]}

    @graph.model(**options)
    async def shaky():
        await began.wait()
        calls.append("shaky")
        if calls.count("shaky") == 1:
            raise Fail("no stock")
        return {"notes": ["shaky"]}

    graph.fork(START, to=[shaky, slow], join=END)
    graph.chain(slow, note(graph, "after"), END)
    graph.edge(shaky, END)
    return graph, calls


async def test_a_failure_stops_the_run_and_retry_repeats_no_success(backend):
    graph, calls = fragile(gate := asyncio.Event())
    async with serve(backend, graph) as runtime:
        run, end = await settle(runtime, graph)
        assert end.status == "failed" and "no stock" in end.error
        gate.set()
        assert (await reaches(run, lambda s: s.path)).path == ["slow"]
        await run.retry()
        assert (await run.result(PATIENCE)).notes == ["shaky", "slow", "after"]
        order = [(event.type, event.node) for event in await run.events()]
    assert calls == ["slow", "shaky", "shaky"]
    assert order.index(("retry", None)) < order.index(("claim", "after"))


async def test_a_handled_failure_stays_handled_while_a_sibling_runs(backend):
    graph, _ = fragile(gate := asyncio.Event(), on_error="mend")
    graph.edge(graph.compute(lambda s, ctx: {"text": ctx.error}, name="mend"), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda s: "mend" in s.path)
        gate.set()
        state = await run.result(PATIENCE)
    assert "no stock" in state.text and state.notes == ["slow", "after"]


async def test_each_strand_has_its_own_question_across_a_restart(backend):
    graph = Graph("asks", State)
    graph.wait("ask", into="notes", ask=lambda s, item: item)
    graph.map(START, over=lambda: ["a", "b"], to="ask", join=END)
    graph.edge("ask", END)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        steps = {wait.question: wait.step for wait in parked.waits}
        with pytest.raises(AmbiguousWait):
            await run.signal("ask", ["?"])
        await run.signal("ask", ["B"], step=steps["b"])
    async with serve(backend, graph) as runtime:
        run = runtime.run(run.id)
        await run.signal("ask", ["A"], step=steps["a"])
        assert (await run.result(PATIENCE)).notes == ["A", "B"]
