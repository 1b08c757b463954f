"""Plain progress is committed in one round trip, and only on rows that have not changed."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from plait.protocol.errors import Unavailable
from plait.protocol.requests import Append
from plait.protocol.values import pack, unpack
from plait.store.changes import Writes
from plait.store.database import Script
from plait.store.fast_path import commit_plain
from tests.support.appends import accept, claim, decision, events, outcome, schedule, start
from tests.support.chains import check_chain
from tests.support.waiting import until


@pytest.fixture
async def success(log):
    """The outcome of a claimed step, with the rows that its claim left."""
    await accept(log, start(), decision(1, 1, schedule()))
    return replace(outcome(), basis=(await log.append(claim())).rows)


async def types(log):
    found = await events(log)
    check_chain(found)
    return [event.type for event in found[3:]]


async def cut(log, *appends, now=None):
    for append in appends:
        log.prepare(append)
    return await commit_plain(log.database, appends, now or log.now())


async def test_a_step_s_end_and_the_next_one_s_start_take_one_call(log, success, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(log.database, "fetch", only("swap", log.database.fetch))
        assert await cut(log, success, decision(2, 4, schedule("2")), claim(step="2"))
    assert await types(log) == ["outcome", "decision", "claim"]
    [(_, step)] = await log.open_steps("r")
    assert (step.id, step.phase) == ("2", "claimed")
    assert success.basis.run.seq == 3


def only(allowed, fetch):
    def checked(name, *args):
        assert name == allowed
        return fetch(name, *args)

    return checked


async def test_what_another_writer_did_meanwhile_is_not_overwritten(log, connect, success):
    await accept(await connect(), Append("r", "pause"))
    receipts = await log.append_all([success, decision(2, 4, schedule("2")), claim(step="2")])
    assert await types(log) == ["pause", "outcome", "decision"]
    assert receipts[2].refusal == "stale"
    assert (await log.runs(["r"]))["r"].paused


@pytest.mark.parametrize("off_by", [-60, 60])
async def test_a_wrong_reckoning_of_time_dates_no_event(log, success, off_by):
    success.basis.run.updated -= 60
    assert await cut(log, success, now=log.now() + off_by) is None
    assert await types(log) == []


async def test_nothing_is_written_in_the_clear_once_the_log_has_a_key(log, success):
    def bring_key():
        yield Script("UPDATE plait.keyring SET needed = 'k'")

    await log.database.transact(bring_key)
    assert await cut(log, success) is None
    assert await types(log) == []


@pytest.mark.parametrize("lands", ["at once", "never", "after the next try"])
async def test_one_of_unknown_result_counts_once(log, success, monkeypatch, lands):
    real, sent = log.database.swap, []

    async def drop(swap):
        sent.append(swap._replace(lag=60))
        if lands == "at once":
            assert await real(sent[0])
        raise Unavailable("The connection dropped.")

    monkeypatch.setattr(log.database, "swap", drop)
    assert (await log.append(success)).event
    if lands == "after the next try":
        assert await real(sent[0]) is None
    assert len(sent) == 1
    assert await types(log) == ["outcome"]


async def test_an_append_that_follows_another_is_refused_if_something_came_between(log, success):
    ahead = decision(2, 4, schedule("2"))
    logged = log.append_all([Append("r", "pause"), Append("r", "resume"), success])
    ahead.data["read"], ahead.follows = 6, (success.token, 4)
    assert (await log.append(ahead)).refusal == "stale"
    await logged
    assert await types(log) == ["pause", "resume", "outcome"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_the_event_loop_does_not_wait_for_another_program_s_lock(log, success, monkeypatch):
    handed, real = [], log.database.transact
    monkeypatch.setattr(log.database, "transact", lambda work: handed.append(work) or real(work))
    monkeypatch.setattr("plait.store.sqlite.database._QUICK", 60)
    with closing(sqlite3.connect(log.database.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        logged = asyncio.create_task(log.append(success))
        await until(lambda: handed)
        other.execute("ROLLBACK")
    assert (await logged).event


async def test_a_row_that_a_newer_plait_has_extended_is_not_written_over(log, success):
    [(data,)] = await log.database.fetch("read_runs", ["r"])
    run = success.basis.run
    longer = (run.id, run.graph, run.version, run.status, run.created, run.queue, False, None)

    def extend():
        yield Writes(update_runs=[(*longer, pack([*unpack(data), "new"]))])

    await log.database.transact(extend)
    assert await cut(log, success) is None
