"""Routers seal what parks and ends, on both back ends."""

import sqlite3
from contextlib import closing

import asyncpg
import pytest

from plait import Client
from plait.audit.verify import verify
from plait.protocol.seals import key_id
from tests.support.graphs import PATIENCE, logged, serve, settle, single
from tests.support.sealed import Key, approval, relink, source
from tests.support.waiting import until


@pytest.fixture
def key(tmp_path):
    return Key(tmp_path / "key")


async def strictly(client, run, *keys):
    return await verify(source(client, run.id), [key.public for key in keys], strict=True)


async def statuses(run):
    return [seal.data["status"] for seal in await logged(run, "seal") if "status" in seal.data]


async def test_parks_ends_cancels_children_and_forks_are_sealed(backend, key):
    graph = approval(child=True)
    async with serve(backend, graph, signing_key=key.path) as runtime:
        run, _ = await settle(runtime, graph)
        parked = await strictly(runtime, run, key)
        assert parked.problems == []
        assert [each.ended for each in parked.runs] == [False, True]

        await run.signal("ask", True)
        await run.result(PATIENCE)
        assert await statuses(run) == ["waiting", "completed"]
        assert (await strictly(runtime, run, key)).problems == []

        fork = await run.fork(at=parked.runs[0].events)
        await fork.settled(PATIENCE)
        async with Client(**backend.settings) as keyless:
            await keyless.run(fork.id).cancel()
        await fork.settled(PATIENCE)
        assert await statuses(fork) == ["waiting", "cancelled"]
        report = await strictly(runtime, fork, key)
        assert report.problems == []
        assert [each.forked_from for each in report.runs] == [run.id]


async def test_a_new_key_takes_over(backend, key, tmp_path):
    graph, new = approval(), Key(tmp_path / "new")
    async with serve(backend, graph, signing_key=key.path) as runtime:
        run, _ = await settle(runtime, graph)
    async with serve(backend, graph, signing_key=new.path) as runtime:
        run = runtime.run(run.id)
        await run.signal("ask", True)
        await run.result(PATIENCE)
        both = await strictly(runtime, run, key, new)
        assert both.ok
        assert list(both.runs[0].keys) == [key_id(key.public), key_id(new.public)]
        assert (await strictly(runtime, run, new)).ok
        [problem] = (await verify(source(runtime, run.id), [key.public])).problems
        assert f"by key {key_id(new.public)}, which was not given" in problem


async def test_a_keyless_router_beside_a_signing_one_stops_no_run(backend, key):
    graph = approval()
    async with (
        serve(backend, graph, signing_key=key.path) as signing,
        serve(backend, graph, roles=["router"]),
    ):
        for _ in range(4):
            run, _ = await settle(signing, graph)
            await run.signal("ask", True)
            assert (await run.result(PATIENCE)).notes == ["first", "last"]
            assert (await verify(source(signing, run.id))).problems == []


async def test_a_keyless_router_leaves_a_tail_that_the_next_seal_covers(backend, key):
    graph = approval()
    async with serve(backend, graph, signing_key=key.path) as runtime:
        run, _ = await settle(runtime, graph)
    async with serve(backend, graph) as runtime:
        await runtime.run(run.id).pause()
        await until(lambda: logged_after_pause(runtime.run(run.id)))
        assert (await verify(source(runtime, run.id), [key.public])).ok
        assert "is unsealed from event" in (await strictly(runtime, run, key)).problems[0]
    async with serve(backend, graph, signing_key=key.path) as runtime:
        run = runtime.run(run.id)
        await run.resume()
        await run.settled(PATIENCE)
        assert (await strictly(runtime, run, key)).problems == []


async def logged_after_pause(run):
    return (await run.events())[-1].type == "decision"


async def test_no_seal_is_put_over_an_event_changed_behind_the_routers_cache(backend, key):
    async def tamper(state, ctx):
        start, *_ = await runtime.run(ctx.run_id).events()
        await overwrite(backend, relink(start, actor="someone else"))

    graph, _ = single(tamper)
    async with serve(backend, graph, signing_key=key.path) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert snapshot.status == "completed"
        assert "seal" not in [event.type async for event in source(runtime, run.id).events(run.id)]
        [problem] = (await strictly(runtime, run, key)).problems
        assert problem.startswith("Event 2 of run")


async def overwrite(backend, event):
    update = "UPDATE {}events SET envelope = {} WHERE seq = " + str(event.seq)
    if backend.name == "embedded":
        with closing(sqlite3.connect(backend.log.removeprefix("sqlite:///"))) as db, db:
            db.execute(update.format(f"plait_{backend.namespace}_", "?"), [event.envelope_bytes])
        return
    db = await asyncpg.connect(backend.log)
    try:
        await db.execute(update.format(f"plait_{backend.namespace}.", "$1"), event.envelope_bytes)
    finally:
        await db.close()
