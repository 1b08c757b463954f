"""The throwaway runtime: its clock, its stand-ins, and starting in mid-graph."""

import asyncio
import runpy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import pytest

import plait
from plait import END, NOT_DONE, START, Graph, Passage, append
from plait.testing import sandbox


@dataclass
class State:
    notes: Annotated[list[str], append] = field(default_factory=list)
    ok: bool = False


def says(text):
    return lambda: {"notes": [text]}


def line(*names, name="line", **options):
    graph = Graph(name, State, **options)
    graph.chain(START, *(graph.tool(says(each), name=each) for each in names), END)
    return graph


def flaky():
    graph, calls = Graph("flaky", State), []

    @graph.model(backoff="1h")
    def think(state, ctx):
        assert ctx.attempt == 3

    @graph.tool
    def pay():
        calls.append(1)
        assert len(calls) == 2

    pay.reconcile(lambda: NOT_DONE, grace="1d")
    graph.chain(START, think, graph.sleep("nap", "7d"), pay, END)
    return graph


async def test_settings_are_ignored_and_nothing_is_left(monkeypatch):
    for name in ("LOG", "BROKER", "NAMESPACE", "MAX_VALUE"):
        monkeypatch.setenv(f"PLAIT_{name}", "not valid!")
    monkeypatch.setenv("PLAIT_LEASE", "0.1")
    graph = line("a")
    async with sandbox(graph) as rt:
        assert (await (await rt.start(graph)).result(30)).notes == ["a"]
        assert (path := Path(rt.log.removeprefix("sqlite:///"))).exists()
    assert not path.parent.exists()


async def test_one_skip_passes_a_delay_backoffs_a_sleep_and_a_grace():
    graph = flaky()
    async with sandbox(graph) as rt:
        run = await rt.start(graph, delay="1d")
        await rt.skip("9d")
        assert (await run.snapshot()).path == ["think", "nap"]
        await rt.skip("4h")
        assert (await run.snapshot()).status == "completed"


async def test_auto_skip_passes_pauses_but_not_questions():
    graph, asks = flaky(), Graph("asks", State)
    asks.chain(START, asks.sleep("nap", "1d"), asks.wait("ask", into="ok", timeout="1h"), END)
    async with sandbox(graph, asks, auto_skip=True) as rt:
        await (await rt.start(graph)).result(30)
        run = await rt.start(asks)
        async for event in run.follow():
            if event.type == "question" and event.node == "ask":
                break
        await rt.skip(0)
        await rt._skipper.skip_a_pause()
        await run.signal("ask", True)
        assert (await run.result(30)).ok


async def test_a_running_step_keeps_its_lease_past_the_runs_deadline():
    graph, go = Graph("slow", State, deadline="1d"), asyncio.Event()

    @graph.tool
    async def slow():
        await go.wait()

    graph.chain(START, slow, END)
    async with sandbox(graph) as rt:
        run = await rt.start(graph)
        await rt.skip("30d", during=slow)
        assert "deadline" in (await run.snapshot()).error
        with pytest.raises(plait.StillRunning, match=r"'slow'.*during="):
            await rt.skip(1, timeout=0.6)  # long enough for the reaper to look
        go.set()
        await rt.skip(0)
        assert [e.data["result"] for e in await run.events() if e.type == "outcome"] == ["success"]


async def test_every_tick_starts_its_run_on_time():
    graph, start = line("a"), datetime(2030, 1, 1, tzinfo=UTC)
    graph.schedule("0 9 * * *")
    async with sandbox(graph, now=start) as rt:
        await rt.skip("5d")
        runs = [(run.status, run.created.day, run.created.hour) for run in await rt.runs()]
        assert runs == [("completed", day, 9) for day in (5, 4, 3, 2, 1)]
        assert timedelta(days=5) <= rt.now - start < timedelta(days=5, hours=1)


async def test_a_rate_limit_follows_the_clock():
    graph = line("a")
    graph.limit("a", rate=1, per="1h")
    async with sandbox(graph) as rt:
        for _ in range(4):
            await rt.start(graph)
        await rt.skip("150m")
        assert len(await rt.runs(status="completed")) == 3


async def test_stand_ins_leave_the_graph_as_it_was():
    class Finds:
        def __init__(self, text):
            self.retrieve = lambda query: [Passage(f"{text} {query}", "test")]

    graph = Graph("outer", State)
    first = graph.model(says("real"), name="first")
    graph.branch(START, lambda s: first, to=[first])
    graph.retrieve("find", Finds("real"), query="q", into="notes")
    for name in "xyz":
        graph.child(name, line("a", name=name), output=lambda s: {"notes": s.notes})
    graph.chain(first, "find", *"xyz", END)
    fakes = {first: says("1"), "find": Finds("2"), "x": says("3"), "y": line("4"), "z/a": says("5")}
    for replace, notes in ((fakes, ["1", "2 q", *"345"]), ({}, ["real", "real q", *"aaa"])):
        async with sandbox(graph, replace=replace) as rt:
            assert (await (await rt.start(graph)).result(30)).notes == notes


async def test_an_undo_can_be_replaced():
    graph, undone = Graph("undo", State), []
    pay = graph.tool(says("paid"), name="pay")
    pay.undo(lambda: undone.append("real"))
    graph.chain(START, pay, graph.compute(lambda: 1 / 0, name="boom"), END)
    async with sandbox(graph, replace={"pay.undo": lambda: undone.append("fake")}) as rt:
        await rt.start(graph)
        await rt.skip(0)
    assert undone == ["fake"]


@pytest.mark.parametrize(("node", "why"), [("pya", r"no node 'pya'.*pay"), ("nap", "no body")])
async def test_a_stand_in_that_fits_nowhere_is_refused(node, why):
    with pytest.raises(plait.InvalidGraph, match=why):
        async with sandbox(flaky(), replace={node: says("x")}):
            pass


async def test_a_run_starts_in_mid_graph():
    graph = line("a", "b", "c")
    async with sandbox(graph) as rt:
        run = await rt.start_at(graph, "b", {"notes": ["given"]}, id="r")
        assert (await run.result(30)).notes == ["given", "b", "c"]
        with pytest.raises(plait.InvalidValue, match=r"not a node. Start at one of: a, b, c"):
            await rt.start_at(graph, "d")
        with pytest.raises(plait.Conflict):
            await rt.start_at(graph, "b", id="r")


@pytest.mark.parametrize("answered", [True, False])
async def test_the_support_agent_escalates_and_expires(answered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENT_MODEL", raising=False)
    graph = runpy.run_path(str(Path(__file__).parents[2] / "examples/support_agent.py"))["graph"]
    async with sandbox(graph) as rt:
        run = await rt.start(graph, {"prompt": "A-7 is damaged."})
        for length, role in (("23h50m", "finance"), ("10m", "manager"), ("47h50m", "manager")):
            await rt.skip(length)
            assert [wait.allow for wait in (await run.snapshot()).waits] == [[role]]
        if answered:
            await run.signal("escalation", True, roles=["manager"])
        await rt.skip("10m")
        snapshot = await run.snapshot()
    assert snapshot.status == "completed"
    told = [each["content"] for each in snapshot.state["messages"]]
    assert ("Not run: nobody approved it in time." in told) != answered
    assert (tmp_path / "payments.jsonl").exists() == answered
