"""Plain progress is committed in one round trip, and only on rows that have not changed."""

import sqlite3
from contextlib import closing

import pytest

from plait.protocol.errors import Unavailable
from plait.protocol.records import Pause, Resume
from plait.protocol.values import pack, unpack
from plait.store.changes import Writes
from plait.store.database import Script
from plait.store.fast_path import commit_plain
from tests.support.appends import (
    accept,
    claim,
    commit,
    decision,
    events,
    order,
    outcome,
    schedule,
    start,
)
from tests.support.chains import check_chain
from tests.support.waiting import until


@pytest.fixture
async def basis(log):
    """The rows that a step's claim left."""
    await accept(log, start(), decision(1, 1, schedule()))
    return (await log.append(claim())).rows


async def types(log):
    found = await events(log)
    check_chain(found)
    return [event.type for event in found[3:]]


async def cut(log, basis, *more, now=None):
    """The step's success, by the fast path or not at all."""
    entries = log.propose(outcome(), *more).entries
    return await commit_plain(log.database, entries, {entries[0].token: basis}, now or log.now())


async def test_a_step_s_end_and_the_next_one_s_start_take_one_call(log, basis, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(log.database, "fetch", only("swap", log.database.fetch))
        assert await cut(log, basis, decision(2, 4, schedule("2")), claim(step="2"))
    assert await types(log) == ["outcome", "decision", "claim"]
    [(_, step)] = await log.open_steps("r")
    assert (step.id, step.phase) == ("2", "claimed")
    assert basis.run.seq == 3


def only(allowed, fetch):
    def checked(name, *args):
        assert name == allowed
        return fetch(name, *args)

    return checked


async def test_what_another_writer_did_meanwhile_is_not_overwritten(log, connect, basis):
    await accept(await connect(), order(Pause()))
    receipts = await commit(
        log, outcome(), decision(2, 4, schedule("2")), claim(step="2"), basis=basis
    )
    assert await types(log) == ["pause", "outcome", "decision"]
    assert receipts[2].refusal == "stale"
    assert (await log.runs(["r"]))["r"].paused


@pytest.mark.parametrize("off_by", [-60, 60])
async def test_a_wrong_reckoning_of_time_dates_no_event(log, basis, off_by):
    basis.run.updated -= 60
    assert await cut(log, basis, now=log.now() + off_by) is None
    assert await types(log) == []


async def test_nothing_is_written_in_the_clear_once_the_log_has_a_key(log, basis):
    def bring_key():
        yield Script("UPDATE plait.keyring SET needed = 'k'")

    await log.database.transact(bring_key)
    assert await cut(log, basis) is None
    assert await types(log) == []


@pytest.mark.parametrize("lands", ["at once", "never", "after the next try"])
async def test_one_of_unknown_result_counts_once(log, basis, monkeypatch, lands):
    real, sent = log.database.swap, []

    async def drop(swap):
        sent.append(swap._replace(lag=60))
        if lands == "at once":
            assert await real(sent[0])
        raise Unavailable("The connection dropped.")

    monkeypatch.setattr(log.database, "swap", drop)
    assert (await commit(log, outcome(), basis=basis))[0].event
    if lands == "after the next try":
        assert await real(sent[0]) is None
    assert len(sent) == 1
    assert await types(log) == ["outcome"]


async def test_a_chain_is_cut_where_something_came_between(log, basis):
    await accept(log, order(Pause()), order(Resume()))
    chain = outcome(), decision(2, 6, schedule("2")), claim(step="2")
    receipts = await commit(log, *chain, chained_at=4, basis=basis)
    assert [receipt.refusal for receipt in receipts] == [None, "stale", "stale"]
    assert await types(log) == ["pause", "resume", "outcome"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_the_event_loop_does_not_wait_for_another_program_s_lock(log, basis, monkeypatch):
    handed, real = [], log.database.transact
    monkeypatch.setattr(log.database, "transact", lambda work: handed.append(work) or real(work))
    monkeypatch.setattr("plait.store.sqlite.database._QUICK", 60)
    with closing(sqlite3.connect(log.database.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        logged = commit(log, outcome(), basis=basis)
        await until(lambda: handed)
        other.execute("ROLLBACK")
    assert (await logged)[0].event


async def test_a_row_that_a_newer_plait_has_extended_is_not_written_over(log, basis):
    [(data,)] = await log.database.fetch("read_runs", ["r"])
    run = basis.run
    longer = (run.id, run.graph, run.version, run.status, run.created, run.queue, False, None)

    def extend():
        yield Writes(update_runs=[(*longer, pack([*unpack(data), "new"]))])

    await log.database.transact(extend)
    assert await cut(log, basis) is None
