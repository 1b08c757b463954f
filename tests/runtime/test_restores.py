"""The manual's restore, rehearsed with real backups: the log goes back, and the bank does not."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from plait import END, NOT_DONE, START, Client, Conflict, Fail, Graph, UnknownRun
from plait.admin import Admin
from plait.admin.doctor import examine_all
from plait.admin.importing import read_bundle
from plait.admin.restore import clear_marks, mark_restored
from plait.admin.retention import prune
from plait.audit.records.export import event_line
from plait.audit.records.source import LogSource
from plait.client.session import session_of
from plait.store import restores, transfer
from plait.store.database import Script
from tests.schemas.contract import EVENT, flaws
from tests.support.backups import back_up, restore
from tests.support.files import files_of
from tests.support.graphs import State, reaches, serve
from tests.support.shell import Shell
from tests.support.waiting import until

LAST_TICK = f"payroll@default@{datetime.now(UTC).year}0101T000000Z"


class FakeBank:
    """It notes every call, and pays once for each key."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.paid: dict[str, str] = {}

    @property
    def payments(self) -> Counter[str]:
        return Counter(self.paid.values())

    def pay(self, state, ctx):
        self.calls[ctx.run_id] += 1
        self.paid[ctx.key] = ctx.run_id

    def tool(self, graph, *, reconcile=False, name="pay", **options):
        tool = graph.tool(self.pay, name=name, **options)
        if reconcile:
            tool.reconcile(grace=0.01)(lambda _, ctx: {} if ctx.key in self.paid else NOT_DONE)
        return tool

    def graph(self, name, before=None, **options):
        graph = Graph(name, State)
        first = [before(graph)] if before else []
        graph.chain(START, *first, self.tool(graph, **options), END)
        return graph

    def payroll(self):
        graph = self.graph("payroll", idempotent=True)
        graph.schedule("0 0 1 1 *")
        return graph


@pytest.fixture
def bank():
    return FakeBank()


def approval(graph):
    return graph.wait("approval", into="approved")


def model(graph):
    return graph.model(lambda: None, name="think")


def compute(graph):
    return graph.compute(lambda: None, name="add")


def parent_of(inner, before=None):
    graph = Graph(f"over-{inner.name}", State)
    graph.chain(START, *([before(graph)] if before else []), graph.child("sub", inner), END)
    return graph


async def sql(client, text):
    def script():
        yield Script(text)

    await session_of(client).store.database.transact(script)


async def marked(client):
    return (await Admin(client).status()).marked


async def mark(backend):
    async with Client(**backend.settings) as client:
        return await mark_restored(session_of(client).connection, {})


async def start(backend, *graphs):
    """With no worker, so that each run has done nothing yet."""
    async with Client(**backend.settings) as client:
        for graph in graphs:
            await client.start(graph, id=graph.name)


async def miss_a_tick(backend, graph):
    async with serve(backend, graph) as runtime:
        await runtime._engine._scheduler.stop()
        await sql(runtime, "UPDATE plait.schedules SET reached = 1e9")


@asynccontextmanager
async def examined(backend, *graphs):
    async with serve(backend, *graphs) as runtime:
        yield runtime
        assert await examine_all(session_of(runtime).store) == []


async def becomes(run, status):
    await reaches(run, lambda snapshot: snapshot.status == status)


async def statuses(runtime, runs):
    await until(lambda: session_of(runtime).store.runs(list(runs)[-1:]))
    return {run: (await runtime.run(run).settled(30)).status for run in runs}


async def test_the_whole_procedure_pays_nobody_twice(backend, bank, tmp_path):
    graphs = [
        bank.graph("plain"),
        bank.graph("keyed", compute, idempotent=True),
        bank.graph("asks", reconcile=True),
        bank.graph("reads", model, read_only=True),
        bank.graph("rethought", model, idempotent=True),
        parent_of(bank.graph("inner", idempotent=True)),
        parent_of(bank.graph("once")),
    ]
    approved, payroll = bank.graph("approved", approval, reconcile=True), bank.payroll()
    everything = [*graphs, approved, payroll]
    runs = [*(graph.name for graph in graphs), "approved", LAST_TICK]
    shell = Shell(tmp_path, backend.env)

    async def work():
        async with examined(backend, *everything) as runtime:
            await runtime.run("approved").signal("approval", True)
            return await statuses(runtime, runs)

    async with serve(backend, approved) as runtime:
        await becomes(await runtime.start(approved, id="approved"), "waiting")
    await miss_a_tick(backend, payroll)
    await start(backend, *graphs)
    await asyncio.to_thread(back_up, backend, tmp_path / "backup")
    assert set((await work()).values()) == {"completed"}
    before, calls = bank.payments, bank.calls.copy()

    await asyncio.to_thread(restore, backend, tmp_path / "backup")
    assert shell.json("plait db restored --by ops") == {"marked": 8}
    doubted = {run for run, status in (await work()).items() if status != "completed"}
    assert doubted == {"plain", "rethought", "over-once"}
    assert bank.payments == before
    assert set(bank.calls - calls) == {"keyed", "reads", "over-inner::1", LAST_TICK}

    assert "attempt 1 was not started: the log was restored" in shell("plait show plain").stdout
    assert "Runs marked after a restore: 11." in shell("plait status").stdout
    assert shell.json("plait db restored --clear over-once") == {"cleared": 2}
    async with examined(backend, *everything) as runtime:
        for run in map(runtime.run, doubted):
            [doubt] = (await run.snapshot()).doubts
            assert doubt.cause.startswith("the log was restored")
            assert ("another key" in doubt.cause) == (run.id == "rethought")
            await run.resolve(happened=True)
            await run.result(30)
            assert not flaws(EVENT, *map(event_line, await run.events()))
        assert await clear_marks(session_of(runtime).store, None, {}) == 9
        assert await marked(runtime) == 0
    assert bank.payments == before


async def test_not_done_is_believed_only_while_the_keys_hold(backend, bank):
    keyed = bank.graph("keyed", reconcile=True, attempts=1)
    diverged = bank.graph("diverged", model, reconcile=True)
    idempotent = bank.graph("idempotent", model, idempotent=True)
    await start(backend, keyed, diverged, idempotent)
    await mark(backend)
    async with examined(backend, keyed, diverged, idempotent) as runtime:
        await runtime.run("keyed").result(30)
        for run in map(runtime.run, ("diverged", "idempotent")):
            await becomes(run, "in_doubt")
            with pytest.raises(Conflict, match="could repeat an effect"):
                await run.retry()
            assert run.id not in bank.calls
            await run.resolve(happened=False)
            await run.result(30)
    assert bank.calls == {"keyed": 1, "diverged": 1, "idempotent": 1}


async def test_items_that_were_scheduled_together_keep_their_keys(backend, bank):
    graph = Graph("map", State)
    pay = bank.tool(graph, idempotent=True)
    graph.map(START, over=lambda _: list("abcde"), to=pay, join=bank.tool(graph, name="last"))
    graph.edge(pay, "last")
    graph.edge("last", END)
    await start(backend, graph)
    await mark(backend)
    async with examined(backend, graph) as runtime:
        await becomes(runtime.run("map"), "in_doubt")
        assert [doubt.name for doubt in (await runtime.run("map").snapshot()).doubts] == ["last"]
    assert bank.calls == {"map": 5}


async def test_a_retry_and_the_undo_of_a_completed_child_are_guarded_too(backend, bank):
    inner, trip, failing = Graph("inner", State), Graph("trip", State), Graph("failing", State)
    book = inner.tool(lambda: None, name="book")
    book.undo(bank.pay)
    inner.chain(START, book, END)
    trip.chain(START, trip.child("sub", inner), approval(trip), END)
    refusals, plain = [Fail("no funds")], bank.graph("plain", approval)

    @failing.tool
    def pay(state, ctx):
        if refusals:
            raise refusals.pop()
        bank.pay(state, ctx)

    failing.chain(START, pay, END)
    async with serve(backend, trip, failing, plain) as runtime:
        await becomes(await runtime.start(failing, id="failing"), "failed")
        for graph in trip, plain:
            await becomes(run := await runtime.start(graph, id=graph.name), "waiting")
            await run.cancel()
            await becomes(run, "cancelled")
    assert await mark(backend) == 2  # "plain" has nothing to undo
    async with examined(backend, trip, failing) as runtime:
        await runtime.run("failing").retry()
        await runtime.run("trip").cancel(undo=True)
        for run in "failing", "trip":
            await becomes(runtime.run(run), "in_doubt")
    assert not bank.calls


async def test_a_backup_from_before_keys_were_derived_trusts_no_new_child_or_tick(backend, bank):
    own, payroll = bank.graph("own", idempotent=True), bank.payroll()
    parent = parent_of(bank.graph("inner", idempotent=True))
    await miss_a_tick(backend, payroll)
    await start(backend, own, parent)
    async with Client(**backend.settings) as client:
        await sql(client, "UPDATE plait.ticks SET salt = NULL, derived = false")
    await mark(backend)
    async with serve(backend, bank.graph("other")):  # which writes the salt
        await mark(backend)
    async with examined(backend, own, parent, payroll) as runtime:
        found = await statuses(runtime, ["own", parent.name, LAST_TICK])
    assert list(found.values()) == ["completed", "in_doubt", "in_doubt"]
    assert bank.calls == {"own": 1}


async def test_clearing_frees_runs_and_ticks_and_two_logs_share_no_key(backend, bank, tmp_path):
    plain, payroll = bank.graph("plain"), bank.graph("payroll")
    payroll.schedule("0 0 1 1 *")
    for each in backend, replace(backend, log=f"sqlite:///{tmp_path}/other.db", broker=None):
        await miss_a_tick(each, payroll)
        await start(each, plain)
        await mark(each)
        async with Client(**each.settings) as client:
            with pytest.raises(UnknownRun):
                await clear_marks(session_of(client).store, ["plain", "typo"], {})
            assert await clear_marks(session_of(client).store, None, {}) == 1
        async with examined(each, plain, payroll) as runtime:
            assert set((await statuses(runtime, ["plain", LAST_TICK])).values()) == {"completed"}
    assert bank.payments == {"plain": 2, LAST_TICK: 2}


async def test_marking_goes_by_pages_and_is_safe_to_repeat(backend, bank, monkeypatch):
    monkeypatch.setattr(restores, "PAGE", 2)
    graph = bank.graph("asked", approval, idempotent=True)
    async with serve(backend, graph) as runtime:
        for id in "abcde":
            await becomes(await runtime.start(graph, id=id), "waiting")
    assert await mark(backend) == 5
    async with Client(**backend.settings) as client:
        await client.run("a").signal("approval", True)
    assert await mark(backend) == 5
    async with examined(backend, graph) as runtime:
        assert [event.type for event in await runtime.run("e").events()].count("restore") == 1
        await becomes(runtime.run("a"), "in_doubt")  # the repeat did not forget its answer
        assert await clear_marks(session_of(runtime).store, ["b"], {}) == 1
        assert await clear_marks(session_of(runtime).store, None, {}) == 4


async def test_the_mark_moves_with_a_run_and_goes_with_it(backend, bank, tmp_path):
    graph = bank.graph("asked", approval)
    async with serve(backend, graph) as runtime:
        for id in "forked", "erased", "pruned", "moved":
            await becomes(await runtime.start(graph, id=id), "waiting")
    await mark(backend)
    other = replace(backend, log=f"sqlite:///{tmp_path}/other.db", broker=None)
    async with examined(backend, graph) as here, examined(other, graph) as there:
        log, new = session_of(here).store, session_of(there).store
        fork = await here.run("forked").fork(at=len(await here.run("forked").events()), id="fork")
        await becomes(fork, "waiting")
        await fork.signal("approval", True)
        await fork.result(30)
        for run in "erased", "pruned":
            await here.run(run).cancel()
        await here.run("erased").erase()
        assert await marked(here) == 3
        assert await prune(log, files_of(log), await log.read_time() + 1) == 3
        await transfer.hand_over(log, "moved", await transfer.log_id(new), {})
        await transfer.take_in(new, await read_bundle(LogSource(log, "moved")), {}, force=False)
        assert (await marked(here), await marked(there)) == (1, 1)
        await there.run("moved").signal("approval", True)
        await becomes(there.run("moved"), "in_doubt")
        await sql(here, "DELETE FROM plait.restored")
        [finding] = await examine_all(log)
        assert "marked runs" in finding.problem
        await sql(here, "INSERT INTO plait.restored VALUES ('forked')")
    assert bank.calls == {"fork": 1}


async def test_messages_from_the_lost_time_are_dropped(postgres_url, rabbitmq_url, namespace, bank):
    async with Client(log=postgres_url, broker=rabbitmq_url, namespace=namespace) as client:
        await client.start(bank.graph("plain"))
        connection, queue = session_of(client).connection, "plain.1.tool"
        await connection.broker.publish(queue, b"dead")
        consumer = connection.broker.subscribe(queue)
        await (await consumer.get()).dead_letter()
        await consumer.close()
        await until(connection.broker.count_dead_letters)
        await connection.broker.publish(queue, b"stale")

        await mark_restored(connection, {})
        await connection.broker.publish(queue, b"fresh")
        consumer = connection.broker.subscribe(queue)
        assert (await consumer.get()).body == b"fresh"
        await consumer.close()
        assert await connection.broker.read_dead_letters() == []


@pytest.mark.parametrize("words", ["--clear", "--all", "a", "--clear a --all"])
def test_the_command_refuses_half_an_order(tmp_path, words):
    assert "--clear" in Shell(tmp_path)(f"plait db restored {words}", exits=2).stderr


async def test_a_transactional_tool_is_in_doubt_since_its_tables_may_not_have_gone_back(backend):
    graph, ran = Graph("ledger", State), []
    graph.chain(START, graph.tool(lambda: ran.append(1), name="book", transactional=True), END)
    async with Client(**backend.settings) as client:
        await client.start(graph, id="r")
        await mark_restored(session_of(client).connection, {})
    async with serve(backend, graph) as runtime:
        assert ((await runtime.run("r").settled(30)).status, ran) == ("in_doubt", [])
        await runtime.run("r").resolve(happened=False)
        await runtime.run("r").result(30)
    assert ran == [1]
