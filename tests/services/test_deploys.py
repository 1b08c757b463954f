"""A deploy reckons with every run that can go on, and a run with no worker says so."""

import asyncio

import pytest

from plait import Client
from plait.client import unserved
from plait.client.session import session_of
from tests.support.graphs import PATIENCE, reaches, serve
from tests.support.shell import Shell
from tests.support.waiting import until

APP = """
from typing import TypedDict
from plait import END, START, Fail, Graph

State = TypedDict("State", {"mode": str, "go": bool}, total=False)
inner, graph = Graph("inner", State, version=VERSION), Graph("outer", State, version=VERSION)
undone = []

@inner.tool
def book(state): ...

@book.undo
def release(state):
    if state["mode"] == "stubborn" and VERSION == "1":
        raise Fail("not yet")
    undone.append(state["mode"])

@graph.compute
def parse(state):
    if state["mode"] == "failed" and VERSION == "1":
        raise Fail("a bug")

inner.chain(START, book, END)
sub = graph.child("sub", inner, input=lambda state: {"mode": state["mode"]})
graph.chain(START, parse, sub, graph.wait("go", into="go"), END)
"""


@pytest.fixture
def shell(backend, tmp_path):
    return Shell(tmp_path, backend.env)


def version(shell, number):
    """The module's names, and a file for the commands."""
    path, names = shell.write(f"v{number}.py", APP.replace("VERSION", f'"{number}"')), {}
    exec(path.read_text(), names)
    return names


async def test_check_and_migrate_take_in_what_can_be_retried_or_undone(backend, shell):
    old, new, runs = version(shell, 1), version(shell, 2), {}
    async with serve(backend, old["graph"]) as runtime:
        for mode in ("failed", "cancelled", "stubborn", "undone", "completed", "erased"):
            given = {"mode": "failed" if mode == "erased" else mode}
            runs[mode] = await runtime.start(old["graph"], given, id=mode)
            await runs[mode].settled(PATIENCE)

        async def routed():
            return not (await session_of(runtime).row("erased")).unrouted

        await until(routed)
        await runs["erased"].erase()
        await runs["completed"].signal("go", True)
        for mode in ("cancelled", "stubborn", "undone"):
            await runs[mode].cancel(undo=mode != "cancelled")
        for run in runs.values():
            await run.settled(PATIENCE)

    checked = await asyncio.to_thread(shell.json, "plait check v2.py", exits=1)
    stranded = {each["id"]: each["reason"] for each in checked["stranded"]}
    assert stranded.keys() == {"failed", "cancelled", "cancelled::2", "stubborn", "stubborn::2"}
    assert "can still be retried" in stranded["failed"]
    assert "can still be undone" in stranded["cancelled::2"]
    for graph in ("graph", "inner"):
        await asyncio.to_thread(shell, f"plait migrate v2.py:{graph} --from 1")
    async with serve(backend, new["graph"]) as runtime:
        await runtime.run("failed").retry()
        await runtime.run("stubborn").retry()
        await runtime.run("cancelled").cancel(undo=True)
        ends = [
            await runtime.run(id).settled(PATIENCE) for id in ("failed", "stubborn", "cancelled")
        ]
    assert [end.status for end in ends] == ["waiting", "cancelled", "cancelled"]
    assert sorted(new["undone"]) == ["cancelled", "stubborn"]


async def test_a_run_whose_version_was_left_behind_is_stalled(backend, shell):
    old, new = version(shell, 1)["graph"], version(shell, 2)["graph"]
    async with serve(backend, old) as runtime:
        await (await runtime.start(old, {"mode": "failed"}, id="R")).settled(PATIENCE)
    async with serve(backend, new) as runtime:
        told = (await asyncio.to_thread(shell, "plait retry R")).stderr
        assert "no live worker serves the router of 'outer' version '1'" in told
        stalled = (await runtime.run("R").snapshot()).stalled
        assert "move the run to version '2'" in stalled
        async with serve(backend, old, roles=["router"]):
            await reaches(runtime.run("R"), lambda now: "the node 'parse'" in (now.stalled or ""))
        async with serve(backend, old):
            assert (await runtime.run("R").settled(PATIENCE)).stalled is None


async def test_a_run_whose_workers_may_be_about_to_start_is_not(backend, shell, monkeypatch):
    old, new = version(shell, 1)["graph"], version(shell, 2)["graph"]
    async with Client(**backend.settings) as client:
        runs = [await client.start(graph, {"mode": "fine"}) for graph in (old, new)]
        assert [(await run.snapshot()).stalled for run in runs] == [None, None]
        shown = await asyncio.to_thread(shell, f"plait show {runs[1].id}")
        assert "It waits: no live worker serves the router" in shown.stdout
        monkeypatch.setattr(unserved, "_FRESH", -1)
        assert [bool((await run.snapshot()).stalled) for run in runs] == [True, False]
