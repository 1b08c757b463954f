"""An append to a child costs the same at any depth, and its news still reaches the top."""

import pytest

from plait import END, START, Graph
from plait.store import commit
from tests.support.graphs import PATIENCE, State, note, reaches, serve, settle


def nested(graph: Graph, depth: int, name: str = "level") -> Graph:
    for level in range(depth):
        child, graph = graph, Graph(f"{name}{level}", State)
        graph.child("inner", child, output=lambda inner: {"notes": inner.notes})
        graph.chain(START, "inner", END)
    return graph


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
async def test_ten_times_the_depth_reads_about_ten_times_the_rows(backend, monkeypatch):
    leaf = Graph("leaf", State)
    leaf.chain(START, note(leaf, "bottom"), END)
    shallow = nested(leaf, 6)
    deep = nested(shallow, 54, "outer")
    read, read_row = [], commit.read_row
    monkeypatch.setattr(commit, "read_row", lambda *row: read.append(1) or read_row(*row))

    rows = []
    async with serve(backend, deep) as runtime:
        for graph in (shallow, deep):
            read.clear()
            assert (await settle(runtime, graph))[1].state["notes"] == ["bottom"]
            rows.append(len(read))
    assert rows[1] < 15 * rows[0]


async def test_news_travels_the_whole_way_up_and_down(backend):
    leaf = Graph("leaf", State)
    leaf.wait("ask", into="notes")
    leaf.chain(START, "ask", END)
    top = nested(leaf, 18)
    async with serve(backend, top) as runtime:
        run, parked = await settle(runtime, top)
        assert parked.status == "waiting"
        bottom = runtime.run(run.id + "::1" * 18)
        await bottom.pause()
        assert (await run.snapshot()).status == "paused"
        await run.resume()
        await reaches(bottom, lambda snapshot: snapshot.status == "waiting")
        await bottom.signal("ask", ["yes"])
        assert (await run.result(PATIENCE)).notes == ["yes"]


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
async def test_a_child_whose_id_is_too_long_fails_its_step(backend, monkeypatch):
    monkeypatch.setattr("plait.machine.children.MAX_CHILD_ID", len("top::1::1"))
    leaf = Graph("leaf", State)
    leaf.chain(START, note(leaf, "bottom"), END)
    top = nested(leaf, 3)
    async with serve(backend, top) as runtime:
        failed = await (await runtime.start(top, id="top")).settled(PATIENCE)
    assert failed.status == "failed"
    assert "nested 3 deep" in failed.error and "use a loop or a map" in failed.error
