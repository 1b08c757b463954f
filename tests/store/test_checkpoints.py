"""A checkpoint only saves reading."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.machine.checkpoint import pack_checkpoint, without_overwritten
from plait.machine.fold import Fold
from plait.protocol.messages import Command
from plait.protocol.patches import apply
from plait.protocol.records import Erasure
from plait.store.fold_cache import FoldCache
from tests.support.appends import (
    accept,
    cancel,
    claim,
    decision,
    events,
    order,
    outcome,
    schedule,
    signal,
    start,
)
from tests.support.reads import count_reads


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
    history = FoldCache(log)
    await history.checkpoint(await history.fold("r"))
    saved = (await log.checkpoints(["r"]))["r"]
    if damaged:
        await log.save_checkpoint("r", 9999, saved[:-7])
    await take_steps(log, 1401, 1410)
    full = Fold("r")
    for event in await events(log):
        full.apply(event)

    reads = count_reads(monkeypatch)
    resumed = await FoldCache(log).fold("r")
    assert resumed.state == {"n": 1410}
    assert pack_checkpoint(resumed) == pack_checkpoint(full)
    assert reads.events == (full.run.seq if damaged else 30)


async def test_an_older_checkpoint_does_not_replace_a_newer(log):
    await log.save_checkpoint("r", 9, b"newer")
    await log.save_checkpoint("r", 8, b"older")
    assert await log.checkpoints(["r"]) == {"r": b"newer"}


async def test_an_old_message_does_not_have_a_long_run_read_from_its_start(log, monkeypatch):
    await accept(log, start())
    await take_steps(log, 1, 100)
    history = FoldCache(log)
    await history.checkpoint(await history.fold("r"))

    reads = count_reads(monkeypatch)
    assert (await FoldCache(log).fold("r", 1)).state == {"n": 100}
    assert reads.events < 50


async def test_a_worker_that_had_to_read_a_run_saves_a_checkpoint(log):
    await accept(log, start())
    await take_steps(log, 1, 20)
    await accept(log, decision(21, 61, schedule("21")))
    await FoldCache(log).fold("r")  # as a client does, which writes nothing
    assert not await log.checkpoints(["r"])
    assert await FoldCache(log).view(Command("r", 62, "21", 1, "pay", "run", 0))
    assert await log.checkpoints(["r"])


async def test_a_checkpoint_does_not_bring_back_what_was_erased(log):
    await accept(log, start())
    await take_steps(log, 1, 20)
    history = FoldCache(log)
    fold = await history.fold("r")
    await accept(log, cancel(), order(Erasure()))
    assert history.needs_checkpoint(fold)
    await history.checkpoint(fold)
    assert not await log.checkpoints(["r"])


async def test_a_read_of_large_events_is_cut_short_and_nothing_is_missed(log, monkeypatch):
    await accept(log, start(), start("small"))
    await accept(log, *(signal(value=f"{n:10000}") for n in range(40)))
    monkeypatch.setattr("plait.store.store.PAGE_BYTES", 50_000)

    reads = count_reads(monkeypatch)
    folds = await FoldCache(log).folds({"r": 0, "small": 0})
    assert [folds[run].run.seq for run in ("r", "small")] == [41, 1]
    assert [event.seq for event in await events(log)] == [*range(1, 42)]
    assert reads.events == 42 + 41 and reads.largest < 61_000


CHANGES = st.tuples(
    st.sampled_from(["replace", "append"]), st.sampled_from("abc"), st.lists(st.integers(0, 9))
).map(list)


@given(st.lists(CHANGES), st.lists(CHANGES))
def test_a_patch_without_what_it_overwrites_has_the_same_effect(first, later):
    short = without_overwritten(first + later)
    assert [*apply({"b": [0]}, [short]).items()] == [*apply({"b": [0]}, [first, later]).items()]
    assert without_overwritten(without_overwritten(first) + later) == short
    assert sum(op == "replace" for op, *_ in short) <= 3
