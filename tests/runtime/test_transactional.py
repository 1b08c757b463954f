"""A tool's SQL commits with its success, or not at all."""

import asyncio
import threading
from contextlib import suppress

import pytest

from plait import END, START, Context, Graph, InvalidGraph
from plait.client.session import session_of
from plait.engine.transactions import CONNECTIONS
from plait.protocol.records import Outcome
from plait.protocol.requests import OutcomeRequest
from plait.store.postgres.session import PostgresSession
from plait.store.sqlite.session import SqliteSession
from tests.support.graphs import PATIENCE, State, logged, results, serve, settle, single
from tests.support.tables import Table
from tests.support.waiting import until

on_sqlite = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
on_postgres = pytest.mark.parametrize("backend", ["distributed"], indirect=True)


@pytest.fixture
async def table(backend):
    return await Table(backend).create()


async def run_once(backend, body, lease=None, **options):
    graph, _ = single(body, transactional=True, **options)
    async with serve(backend, graph, lease=lease) as runtime:
        run, snapshot = await settle(runtime, graph)
        return snapshot, await results(run)


async def test_a_plain_def_blocks_and_parameters_stay_values(backend, table):
    def work(state, ctx):
        changed = ctx.db.execute(table.insert, "'); COMMIT; --")
        [row] = ctx.db.fetch("SELECT $2 || ' $1 ' || $1 AS text", "a", "b")
        return {"count": changed, **row}

    snapshot, _ = await run_once(backend, work)
    assert (snapshot.state["count"], snapshot.state["text"]) == (1, "b $1 a")
    assert await table.entries() == ["'); COMMIT; --"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_every_way_of_going_wrong_rolls_back_and_is_retried(backend, table):
    swallowed = [
        f"INSERT INTO {table.name} VALUES (NULL)",
        f"INSERT OR ROLLBACK INTO {table.name} VALUES (NULL)",
        "COMMIT",
        "rollback",
        "; -- why\n /* a /* b */ c */ end",
        "/* /* */ COMMIT",
        "SELECT 1; COMMIT",
    ]

    async def work(state, ctx):
        await ctx.db.execute(table.insert, str(ctx.attempt))
        if ctx.attempt == 1:
            raise ValueError("no")
        if ctx.attempt == 2:
            return {"misspelt": 1}
        if ctx.attempt == 3:
            ctx.db.execute(table.insert, "not awaited").close()
        elif swallowed:
            with suppress(Exception):
                await ctx.db.execute(swallowed.pop())
            with suppress(Exception):
                await ctx.db.execute(table.insert, "afterwards")

    _, found = await run_once(backend, work, attempts=11, backoff=0)
    assert found == ["error"] * 10 + ["success"]
    assert await table.entries() == ["11"]


async def test_out_of_attempts_it_fails_and_is_not_in_doubt(backend, table):
    def work(state, ctx):
        ctx.db.execute(table.insert, "x")
        raise ValueError("no")

    snapshot, found = await run_once(backend, work)
    assert (snapshot.status, found, await table.entries()) == ("failed", ["error"] * 3, [])


async def test_a_timeout_stops_a_running_statement(backend, table):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"

    def work(state, ctx):
        if not table.sqlite:  # the next attempt needs this lock
            ctx.db.execute(f"LOCK {table.name}")
        ctx.db.execute(table.insert, str(ctx.attempt))
        if ctx.attempt == 1:
            ctx.db.fetch(endless if table.sqlite else "SELECT pg_sleep(60)")

    _, found = await run_once(backend, work, timeout=1)
    assert (found[0], found[-1]) == ("timeout", "success")
    assert await table.entries() == [str(len(found))]


@pytest.mark.parametrize("lands", [True, False])
async def test_a_commit_of_unknown_result_is_settled(backend, table, monkeypatch, lands):
    kind = SqliteSession if table.sqlite else PostgresSession
    real = kind.commit

    async def cut_off(session):
        monkeypatch.setattr(kind, "commit", real)
        if lands:
            await real(session)
        raise ConnectionResetError

    monkeypatch.setattr(kind, "commit", cut_off)
    graph, _ = single(
        lambda s, ctx: {"count": ctx.db.execute(table.insert, "x")}, transactional=True
    )
    async with serve(backend, graph) as runtime:
        heard = []
        session_of(runtime).store.hooks.after_commit.append(heard.append)
        run, snapshot = await settle(runtime, graph)
        assert await results(run) == (["success"] if lands else ["error", "success"])
        success = (await logged(run, "outcome"))[-1]
        await until(lambda: any(success.hash == e.hash for news in heard for e in news.events))
    assert (snapshot.state["count"], await table.entries()) == (1, ["x"])


@on_postgres
async def test_an_attempt_that_was_given_up_on_rolls_back(backend, table):
    async def work(state, ctx):
        await ctx.db.execute(table.insert, str(ctx.attempt))
        if ctx.attempt == 1:  # as the reaper would
            lost = OutcomeRequest(ctx.run_id, None, ctx.step, "", 1, Outcome(1, "lost"))
            await session_of(runtime).store.append(lost)

    graph, _ = single(work, transactional=True)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        assert await results(run) == ["lost", "success"]
    assert await table.entries() == ["2"]


@on_postgres
async def test_tools_have_their_own_connections_and_settings(backend, table):
    inside, go = [], asyncio.Event()
    names = ["enable_seqscan", "plan_cache_mode", "idle_in_transaction_session_timeout", "work_mem"]
    show = "SELECT " + " || ".join(f"current_setting('{name}')" for name in names) + " AS text"

    async def work(state, ctx):
        [row] = await ctx.db.fetch(show)
        await ctx.db.execute("SET work_mem = '77MB'")
        inside.append(ctx.run_id)
        await go.wait()
        return row

    graph, _ = single(work, transactional=True)
    other = Graph("other", State)
    other.chain(START, other.compute(lambda: None, name="quick"), END)
    async with serve(backend, graph, other) as runtime:
        runs = [await runtime.start(graph) for _ in range(CONNECTIONS + 2)]
        await until(lambda: len(inside) == CONNECTIONS)
        assert (await settle(runtime, other))[1].status == "completed"
        assert len(inside) == CONNECTIONS
        go.set()
        seen = {(await run.result(PATIENCE)).text for run in runs}
    assert seen == {(await table.query(show))[0][0]}


@on_sqlite
async def test_a_body_that_waits_for_the_log_times_out_and_keeps_the_lease(backend, table):
    async def work(state, ctx):
        await ctx.db.execute(table.insert, str(ctx.attempt))
        if ctx.attempt <= 3:  # together, longer than the lease
            await session_of(runtime).store.save_checkpoint("none", 1, b"")

    graph, _ = single(work, transactional=True, attempts=4)
    async with serve(backend, graph, lease=2) as runtime:
        run, _ = await settle(runtime, graph)
        found = await results(run)
    assert len(found) == 4 and "lost" not in found and await table.entries() == ["4"]


@on_sqlite
async def test_the_lock_is_freed_though_the_body_blocks_the_event_loop(backend, table):
    async def work(state, ctx):
        await ctx.db.execute(table.insert, str(ctx.attempt))
        if ctx.attempt == 1:
            write = table.query(f"CREATE TABLE beside_{table.name} (entry text)")
            thread = threading.Thread(target=asyncio.run, args=[write])
            thread.start()
            thread.join()

    await run_once(backend, work, lease=2)
    assert await table.query(f"SELECT * FROM beside_{table.name}") == []
    assert await table.entries() == ["2"]


async def test_its_undo_is_transactional_too(backend, table):
    graph = Graph("undone", State)

    @graph.tool(transactional=True)
    async def book(state, ctx):
        await ctx.db.execute(table.insert, "booked")

    @book.undo(backoff=0.001)
    async def unbook(state, ctx):
        await ctx.db.execute(table.insert, f"undone {ctx.attempt}")
        if ctx.attempt == 1:
            raise ValueError("no")

    graph.wait("approval", into="approved")
    graph.chain(START, book, "approval", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.cancel(undo=True)

        async def undone():
            return await results(run) == ["success", "error", "success"]

        await until(undone)
    assert await table.entries() == ["booked", "undone 2"]


def test_what_does_not_go_with_it_is_refused():
    for option in ("idempotent", "read_only"):
        with pytest.raises(InvalidGraph, match=f"cannot also be {option}"):
            single(lambda: None, transactional=True, **{option: True})
    with pytest.raises(InvalidGraph, match="never in doubt"):
        single(lambda: None, transactional=True)[1].reconcile(lambda: None)
    with pytest.raises(InvalidGraph, match="cannot take the option 'transactional'"):
        single(lambda: None, "model", transactional=True)
    with pytest.raises(InvalidGraph, match="transactional=True"):
        Context().db.execute("SELECT 1")
