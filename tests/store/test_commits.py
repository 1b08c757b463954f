"""Batches, concurrent writers, and commits whose result is unknown."""

import asyncio
import threading

import pytest

from plait.dispatch.connection import Connection
from plait.engine.lease import Heartbeat
from plait.protocol.errors import Unavailable, UnreadableLog
from plait.settings import Settings
from plait.store.database import Script
from tests.support.appends import accept, claim, commit, decision, events, schedule, signal, start
from tests.support.chains import check_chain
from tests.support.waiting import until


async def test_concurrent_writers_leave_one_gapless_chain_for_each_run(connect):
    logs, runs = [await connect() for _ in range(4)], ["a", "b", "c"]

    async def write(number, log):
        order = runs if number % 2 else runs[::-1]
        starts = await commit(log, *(start(run) for run in order))
        for turn in range(15):
            await accept(log, *(signal(run, [number, turn]) for run in order))
        return [receipt.event.run for receipt in starts if receipt.event]

    started = await asyncio.gather(*(write(*each) for each in enumerate(logs)))
    assert sorted(run for each in started for run in each) == runs
    for run in runs:
        found = await events(logs[0], run)
        check_chain(found)
        values = sorted(event.payload["patch"][0][2] for event in found[1:])
        assert values == [[number, turn] for number in range(4) for turn in range(15)]


async def test_a_refusal_does_not_spoil_its_batch(log):
    batch = [start(), start(), signal("nobody"), decision(1, 1, schedule()), claim(), claim()]
    refusals = [receipt.refusal for receipt in await commit(log, *batch)]
    assert refusals == [None, "exists", "unknown_run", None, None, "stale"]
    assert [event.type for event in await events(log)] == ["start", "decision", "claim"]


async def test_a_damaged_run_does_not_spoil_its_batch(log):
    def damage():
        yield Script("UPDATE plait.runs SET data = substr(data, 1, 9)")

    await accept(log, start("damaged"))
    await log.database.transact(damage)
    appends = [start("a"), signal("damaged"), start("b")]
    a, damaged, b = await asyncio.gather(*map(log.append, appends), return_exceptions=True)
    assert a.event and b.event and isinstance(damaged, UnreadableLog)


async def test_appends_that_come_together_share_a_commit(log):
    commits = []
    log.hooks.after_commit.append(commits.append)
    await asyncio.gather(*(log.append(start(f"r{number}")) for number in range(200)))
    assert [len(news.events) for news in commits] == [200]


@pytest.mark.parametrize("lands", ["at once", "never", "late"])
@pytest.mark.parametrize(
    "make", [lambda: start("new"), claim, signal], ids=["start", "claim", "mail"]
)
async def test_a_commit_of_unknown_result_counts_once(log, connect, monkeypatch, lands, make):
    await accept(log, start(), decision(1, 1, schedule()))
    append, real, other = make(), log.database.transact, (await connect()).database
    before = await events(log, append.run)
    written, release, pending = threading.Event(), threading.Event(), []

    def held(transaction):
        result = yield from transaction()
        written.set()
        assert release.wait(30)
        return result

    async def commit_late(transaction):
        database = other.twin()
        await database.open()
        try:
            await database.transact(lambda: held(transaction))
        finally:
            await database.close()

    async def drop(transaction):
        monkeypatch.setattr(log.database, "transact", repeat)
        if lands == "at once":
            await other.transact(transaction)
        elif lands == "late":
            thread = asyncio.to_thread(asyncio.run, commit_late(transaction))
            pending.append(asyncio.create_task(thread))
            await until(written.is_set)
        raise Unavailable("The connection dropped.")

    async def repeat(transaction):
        repeating = asyncio.create_task(real(transaction))
        if lands == "late":
            done, _ = await asyncio.wait([repeating], timeout=0.2)
            release.set()
            assert not done, "it answered while the first try could still land"
        return await repeating

    monkeypatch.setattr("plait.store.fast_path.is_plain", lambda _: False)
    monkeypatch.setattr(log.database, "transact", drop)
    receipt = await log.append(append)
    await asyncio.gather(*pending)
    assert await events(log, append.run) == [*before, receipt.event]
    assert receipt.rows.run.nonce == f"nonce of {append.run}"


async def test_a_refusal_stays_a_refusal_when_its_commit_is_repeated(log, monkeypatch):
    await accept(log, start(), decision(1, 1, schedule()))
    real = log.database.transact

    async def drop(transaction):
        monkeypatch.undo()
        await real(transaction)
        raise Unavailable("The connection dropped.")

    monkeypatch.setattr(log.database, "transact", drop)
    receipts = await commit(log, claim(), claim())
    assert [receipt.refusal for receipt in receipts] == [None, "stale"]


async def test_closing_tells_those_who_wait_for_a_commit(url, namespace, monkeypatch):
    connection = Connection.of(Settings.read(url, namespace=namespace))
    await connection.open()

    async def away(transaction):
        raise Unavailable("The connection dropped.")

    monkeypatch.setattr(connection.store.database, "transact", away)
    trying = commit(connection.store, start("a"))
    await until(lambda: connection.store.writer.outage)
    queued = commit(connection.store, start("b"))
    await connection.close()
    for receipts in trying, queued:
        with pytest.raises(Unavailable, match="may or may not"):
            receipts.result()


async def test_the_heartbeat_outlives_an_unforeseen_error(url, namespace, monkeypatch):
    connection = Connection.of(Settings.read(url, namespace=namespace, lease=0.1))
    await connection.open()
    heartbeat, tries = Heartbeat(connection, [], lambda: False), []
    await heartbeat.start()

    async def renew(database):
        tries.append(database)
        raise LookupError

    monkeypatch.setattr(heartbeat.lease, "renew", renew)
    try:
        await until(lambda: len(tries) > 1)
    finally:
        await heartbeat.stop()
        await connection.close()


async def test_catching_up_waits_for_what_was_submitted(log):
    await log.writer.catch_up()
    submitted = [commit(log, start(run)) for run in "ab"]
    await log.writer.catch_up()
    assert [each.done() for each in submitted] == [True, True]
