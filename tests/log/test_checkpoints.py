"""A checkpoint only saves reading."""

import pytest

from plait.core.checkpoint import pack_checkpoint
from plait.core.fold import Fold
from plait.log.log import PAGE
from plait.wire.history import History
from tests.support.appends import accept, claim, decision, events, outcome, schedule, start


async def take_steps(log, first, last):
    appends = []
    for n in range(first, last + 1):
        step = str(n)
        appends += [decision(n, 3 * n - 2, schedule(step)), claim(step=step)]
        appends.append(outcome(step=step, n=n))
    await accept(log, *appends)


@pytest.mark.parametrize("damaged", [False, True])
async def test_a_checkpoint_and_its_tail_equal_the_full_fold(log, monkeypatch, damaged):
    await accept(log, start())
    await take_steps(log, 1, 1400)
    history = History(log)
    await history.checkpoint(await history.fold("r"))
    saved = (await log.checkpoints(["r"]))["r"]
    if damaged:
        await log.save_checkpoint("r", 9999, saved[:-7])
    await take_steps(log, 1401, 1410)
    full = Fold("r")
    for event in await events(log):
        full.apply(event)

    read, tails = [], log.tails

    async def counted(after):
        read.extend(page := await tails(after))
        return page

    monkeypatch.setattr(log, "tails", counted)
    resumed = await History(log).fold("r")
    assert resumed.state == {"n": 1410}
    assert pack_checkpoint(resumed) == pack_checkpoint(full)
    assert len(read) == (full.run.seq if damaged else PAGE + 30)


async def test_an_older_checkpoint_does_not_replace_a_newer(log):
    await log.save_checkpoint("r", 9, b"newer")
    await log.save_checkpoint("r", 8, b"older")
    assert await log.checkpoints(["r"]) == {"r": b"newer"}
