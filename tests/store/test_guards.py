"""What each request needs. A refused one leaves the log as it was."""

import asyncio

import pytest

from plait.machine.fold import fold
from plait.protocol.errors import UnreadableLog
from plait.protocol.moves import DoubtMove
from plait.protocol.records import Pause, RunRetry
from plait.protocol.requests import AnswerRequest, ResolutionRequest, TimeoutRequest
from plait.store.fold_cache import FoldCache
from tests.support.appends import (
    accept,
    again,
    cancel,
    claim,
    decision,
    events,
    order,
    outcome,
    question,
    refusal,
    schedule,
    signal,
    start,
)
from tests.support.chains import forge

DOUBT = DoubtMove("1", "pay")


@pytest.fixture
async def scheduled(log):
    await accept(log, start(), decision(1, 1, schedule()))
    return log


@pytest.fixture
async def lost(scheduled):
    await accept(scheduled, claim(), outcome("lost"))
    return scheduled


async def ask(log, **data):
    await accept(log, start(), decision(1, 1, schedule(kind="wait")), question(**data))


def answer():
    return AnswerRequest("r", {"value": 1}, "1", "pay", roles=[])


def resolution(attempt):
    return ResolutionRequest("r", None, "1", attempt, happened=True)


async def test_a_run_starts_once_and_before_anything_else(log):
    assert await refusal(log, signal()) == "unknown_run"
    await accept(log, start())
    assert await refusal(log, start()) == "exists"


@pytest.mark.parametrize("number", [1, 3])
async def test_a_decision_follows_the_last(scheduled, number):
    assert await refusal(scheduled, decision(number, 2)) == "stale"
    await accept(scheduled, decision(2, 2))


@pytest.mark.parametrize("control", [cancel(), order(Pause()), order(RunRetry()), resolution(1)])
async def test_a_control_event_voids_a_decision_that_missed_it(lost, control):
    read = (await accept(lost, decision(2, 4, DOUBT))).seq
    await accept(lost, control)
    assert await refusal(lost, decision(3, read)) == "stale"
    await accept(lost, decision(3, read + 1))


async def test_an_outcome_voids_only_the_move_about_its_step(lost):
    await accept(lost, outcome())
    assert (await accept(lost, decision(2, 4, again()))).data["moves"] == []
    assert await lost.open_steps("r") == []


async def test_a_claim_needs_its_attempt_to_be_scheduled(scheduled):
    assert await refusal(scheduled, claim(turn=2)) == "stale"
    assert await refusal(scheduled, claim(step="2")) == "stale"
    await accept(scheduled, claim())
    assert await refusal(scheduled, claim()) == "stale"
    await accept(scheduled, outcome())
    assert await refusal(scheduled, claim()) == "stale"


@pytest.mark.parametrize("control", [cancel(), order(Pause())])
async def test_a_claim_needs_an_open_run(scheduled, control):
    await accept(scheduled, control)
    assert await refusal(scheduled, claim()) == "stale"


async def test_a_claim_waits_for_its_backoff(lost):
    await accept(lost, decision(2, 4, again(at=lost.now() + 3600)))
    assert await refusal(lost, claim(turn=2)) == "stale"


async def test_a_claim_yields_to_mail(log):
    await accept(log, start(), decision(1, 1, schedule(yields_to="inbox")), signal())
    event = await accept(log, claim())
    assert (event.type, event.data["result"]) == ("outcome", "yielded")


async def test_a_late_success_withdraws_the_queued_attempt(lost):
    late = await accept(lost, decision(2, 4, again()), outcome())
    assert late.data["late"] and "duplicate" not in late.data
    assert await refusal(lost, claim(turn=2)) == "stale"


async def test_only_the_first_success_is_folded(lost):
    first = await accept(lost, decision(2, 4, again()), claim(turn=2), outcome(n=1))
    second = await accept(lost, outcome(turn=2, n=2))
    assert first.data["duplicate"] and second.data["ignored"]
    folded = await FoldCache(lost).fold("r")
    assert (folded.state, folded.path) == ({"n": 1}, ["pay"])


async def test_only_a_claim_that_is_held_can_be_lost(scheduled):
    assert await refusal(scheduled, outcome("lost")) == "stale"
    await accept(scheduled, claim(), outcome())
    assert await refusal(scheduled, outcome("lost")) == "stale"


async def test_one_of_many_answers_counts(log, connect):
    await ask(log)
    others = [await connect() for _ in range(3)]
    receipts = await asyncio.gather(*(each.append(answer()) for each in others))
    assert sorted(str(each.refusal) for each in receipts) == ["None", *["not_waiting"] * 2]


async def test_an_answer_needs_its_question(log):
    await accept(log, start(), decision(1, 1, schedule(kind="wait")))
    assert await refusal(log, answer()) == "not_waiting"


async def test_before_the_deadline_only_an_answer_counts(log):
    await ask(log, deadline=log.now() + 3600)
    assert await refusal(log, TimeoutRequest("r", None, "1")) == "stale"
    await accept(log, answer())
    assert await refusal(log, TimeoutRequest("r", None, "1")) == "not_waiting"


async def test_after_the_deadline_only_the_timeout_counts(log):
    await ask(log, deadline=log.now() - 1)
    assert await refusal(log, answer()) == "not_waiting"
    await accept(log, TimeoutRequest("r", None, "1"))


async def test_a_resolution_needs_that_attempt_to_be_in_doubt(lost):
    assert await refusal(lost, resolution(1)) == "not_in_doubt"
    await accept(lost, decision(2, 4, DOUBT))
    assert await refusal(lost, resolution(2)) == "not_in_doubt"
    await accept(lost, resolution(1))
    assert await refusal(lost, resolution(1)) == "not_in_doubt"


async def test_a_signal_with_an_id_counts_once(log):
    await accept(log, start(), signal(once="r::once"))
    assert await refusal(log, signal(once="r::once")) == "duplicate"


@pytest.mark.parametrize(
    ("type", "data"),
    [
        ("decision", {"number": 2, "read": 3, "moves": [{"do": "leap"}]}),
        ("outcome", {"turn": 1, "result": "half"}),
    ],
)
async def test_what_a_newer_plait_means_is_not_guessed_at(scheduled, type, data):
    last = await accept(scheduled, claim())
    new = forge("r", 4, type, last.time, "", "pay", "1", 1, data, b"", last.hash)
    with pytest.raises(UnreadableLog, match="Upgrade Plait"):
        fold("r", [*await events(scheduled), new])
