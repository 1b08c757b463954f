"""Restarting and jamming one part leaves the others whole."""

import asyncio
from pathlib import Path

import pytest

from plait import END, START, Client, Graph
from tests.deployment import app
from tests.engine.ledger import lines, results
from tests.support.graphs import serve
from tests.support.processes import Workers
from tests.support.waiting import until

BODIES = ("model", "tool", "retrieve", "compute")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_a_rolling_restart_of_every_role_under_load_leaves_no_doubt(backend, tmp_path):
    runs, enough = [], asyncio.Event()

    async def load():
        while not enough.is_set():
            runs.append(run := await client.start(app.graph, {}))
            assert (await run.settled(timeout=120)).status == "waiting"
            await run.signal("approval", True)
            assert (await run.settled(timeout=120)).status == "completed"

    async def replace(role, old):
        await workers.start(role)
        held = tmp_path / f"held-{old.process.pid}"
        if role in BODIES:  # so that SIGTERM is sure to find a step under way
            (tmp_path / f"hold-{old.process.pid}").touch()
            await until(held.exists, timeout=60)
        old.terminate()
        await until(lambda: old.logged("draining"))
        held.unlink(missing_ok=True)
        assert await old.exit_code() == 0

    with Workers(Path(app.__file__), tmp_path, backend.env) as workers:
        olds = {role: workers.spawn(role) for role in ("router", "wait", *BODIES)}
        await asyncio.gather(*(old.ready() for old in olds.values()))
        async with Client(**backend.settings) as client, asyncio.TaskGroup() as group:
            for _ in range(8):
                group.create_task(load())
            await until(lambda: lines(tmp_path), timeout=60)
            await asyncio.gather(*(replace(role, old) for role, old in olds.items()))
            before = len(runs)
            await until(lambda: len(runs) > before, timeout=60)  # wholly on the new processes
            enough.set()
        async with Client(**backend.settings) as client:
            outcomes = await results([client.run(run.id) for run in runs])
    assert outcomes == ["success"] * len(BODIES) * len(runs)
    assert lines(tmp_path) == sorted(run.id for run in runs)


async def test_a_jammed_pool_holds_up_no_other_pool_or_kind(backend):
    stuck, freed = [], asyncio.Event()

    async def jam(state: app.State):
        stuck.append(state)
        await freed.wait()

    async def passes(state: app.State):
        return None

    graph = Graph("pools", app.State)
    jammed = graph.tool(jam, pool="slow")
    graph.edge(START, jammed, when=lambda state: state.get("approved", False))
    graph.edge(jammed, END)
    others = [graph.model(passes, name="model"), graph.tool(passes, name="default")]
    graph.chain(START, *others, graph.tool(passes, name="quick", pool="quick"), END)
    async with serve(backend, graph, concurrency=2) as runtime:
        slow = await asyncio.gather(*(runtime.start(graph, {"approved": True}) for _ in range(100)))
        await until(lambda: len(stuck) == 2)
        for run in await asyncio.gather(*(runtime.start(graph, {}) for _ in range(10))):
            assert (await run.settled(timeout=60)).path == ["model", "default", "quick"]
        assert len(stuck) == 2
        freed.set()
        await asyncio.gather(*(run.result(timeout=60) for run in slow))
