"""Routers fire schedules. A yearly one, with its cursor set back, stands for an outage."""

import asyncio
from datetime import UTC, datetime

import pytest

from plait import END, START, Graph
from plait.client.session import session_of
from plait.store import schedules
from plait.store.database import Script
from tests.support.graphs import State, reaches, serve
from tests.support.shell import Shell
from tests.support.waiting import until

YEARLY, EACH_SECOND = "0 0 1 1 *", "* * * * * *"
YEAR = datetime.now(UTC).year


def scheduled(cron, version="1", **options):
    graph = Graph("report", State, version=version)
    graph.chain(START, graph.wait("approval", into="approved"), END)
    graph.schedule(cron, **{"input": lambda tick: {"count": tick.year}, **options})
    return graph


async def set_back(backend, graph, years):
    def script():
        time = datetime(YEAR - years, 6, 1, tzinfo=UTC).timestamp()
        yield Script(f"UPDATE plait.schedules SET reached = {time}")

    async with serve(backend, graph) as runtime:
        await runtime._engine._scheduler.stop()
        await session_of(runtime).store.database.transact(script)


async def cursor(runtime, graph):
    return (await schedules.read_cursor(session_of(runtime).store, graph._declared.schedules[0]))[0]


async def caught_up(runtime, graph):
    async def done():
        return await cursor(runtime, graph) >= datetime(YEAR, 1, 1, tzinfo=UTC).timestamp()

    await until(done)
    runs = await runtime.runs(labels={"schedule": "default"})
    return sorted([(await runtime.run(run.id).snapshot()).state["count"] for run in runs])


@pytest.mark.parametrize(("missed", "ago"), [("latest", [0]), ("all", [2, 1, 0])])
async def test_missed_ticks_run_once_and_none_from_before_loading(backend, missed, ago):
    graph = scheduled(YEARLY, missed=missed, overlap="allow")
    async with serve(backend, graph) as runtime:
        assert await caught_up(runtime, graph) == []
    for _ in range(2):  # the second time, as if a router had died before moving the cursor
        await set_back(backend, graph, 3)
        async with serve(backend, graph) as runtime, serve(backend, graph):
            assert await caught_up(runtime, graph) == [YEAR - n for n in ago]


async def test_all_missed_ticks_take_turns_if_they_may_not_overlap(backend):
    graph = scheduled(YEARLY, missed="all")
    await set_back(backend, graph, 2)
    async with serve(backend, graph) as runtime:
        for year in (YEAR - 1, YEAR):
            [live] = await until(lambda: runtime.runs(status="waiting"))
            assert live.id == f"report@default@{year}0101T000000Z"
            await runtime.run(live.id).signal("approval", True)


async def test_a_tick_is_skipped_while_the_last_run_is_live(backend):
    graph = scheduled(EACH_SECOND)
    async with serve(backend, graph) as runtime:
        [first] = await until(runtime.runs)
        tick = graph._declared.schedules[0].tick_of(first.id)

        async def passed():
            return await cursor(runtime, graph) > tick

        await until(passed)
        assert len(await runtime.runs()) == 1
        await reaches(runtime.run(first.id), lambda s: s.waits)
        await runtime.run(first.id).signal("approval", True)
        await until(lambda: runtime.runs(status="waiting"))


async def test_of_two_versions_the_newer_takes_the_tick(backend):
    old, new = (scheduled(YEARLY, version, missed="all", overlap="allow") for version in "12")
    await set_back(backend, old, 3)
    async with serve(backend, old, new) as runtime, serve(backend, old):
        assert await caught_up(runtime, new) == [YEAR - 2, YEAR - 1, YEAR]
        assert {run.version for run in await runtime.runs()} == {"2"}


async def test_an_input_that_raises_loses_no_tick(backend):
    calls = []

    def input(tick):
        calls.append(tick)
        return {"count": tick.year // (len(calls) > 1)}

    graph = scheduled(YEARLY, input=input)
    await set_back(backend, graph, 1)
    async with serve(backend, graph) as runtime:
        assert await caught_up(runtime, graph) == [YEAR]


async def test_the_command_lists_last_and_next_ticks(backend, tmp_path):
    graph = scheduled(YEARLY)
    await set_back(backend, graph, 1)
    async with serve(backend, graph) as runtime:
        await caught_up(runtime, graph)
        [row] = await asyncio.to_thread(Shell(tmp_path, backend.env).json, "plait schedules")
    ticks = [f"{year}-01-01T00:00:00+00:00" for year in (YEAR, YEAR + 1)]
    assert [row["name"], row["last_tick"], row["next_tick"]] == ["default", *ticks]
