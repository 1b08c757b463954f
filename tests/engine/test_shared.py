"""Limits and schedules hold across real processes, one of which is killed."""

import asyncio
from pathlib import Path

import pytest

from plait.client.session import session_of
from plait.store import sweeps
from tests.engine.ledger import lines, results, start
from tests.support.processes import Workers
from tests.support.waiting import until


@pytest.fixture
def workers(backend, tmp_path):
    env = backend.env | {"PLAIT_LEASE": "2"}
    with Workers(Path(__file__).with_name("limited_app.py"), tmp_path, env) as workers:
        yield workers


async def test_a_dead_workers_place_is_reclaimed(workers, client, tmp_path):
    both = await asyncio.gather(*(workers.start(graph="limited") for _ in range(2)))
    runs = await start(client, "limited", 6)
    await until(lambda: sweeps.crowded_lanes(session_of(client).store))
    [pid] = await until(lambda: lines(tmp_path))
    next(each for each in both if each.process.pid == int(pid)).kill()
    (tmp_path / "open").touch()
    await asyncio.gather(*(run.result(60) for run in runs))
    assert (await results(runs)).count("lost") >= 1

    events = [event for run in runs for event in await run.events()]
    changes = [(e.time, e.type == "claim") for e in events if e.type in ("claim", "outcome")]
    claims = [claim for _, claim in sorted(changes)]
    assert claims == [True, False] * (len(claims) // 2)


async def test_each_tick_has_one_run_though_a_router_is_killed(workers, client):
    async def ticks(count):
        return len(runs := await client.runs(status="completed")) >= count and runs

    first, _ = await asyncio.gather(*(workers.start(graph="ticking") for _ in range(2)))
    before = await until(lambda: ticks(1))
    first.kill()
    await until(lambda: ticks(len(before) + 2))
    found = sorted([(await client.run(r.id).snapshot()).state["tick"] for r in await client.runs()])
    assert found == [found[0] + n for n in range(len(found))]
