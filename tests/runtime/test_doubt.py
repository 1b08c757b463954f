"""A tool is never repeated on a guess, and each way of settling a doubt works."""

import asyncio
import threading

import pytest

from plait import NOT_DONE, Conflict, Fail, InvalidValue, Retry, RunCancelled
from tests.support.graphs import logged, reaches, results, serve, settle, single
from tests.support.waiting import until


class Bank:
    """The first call raises, or waits for `release` and then does what `late` does."""

    def __init__(self, late=None):
        self.keys, self.late, self.release = [], late, threading.Event()

    def pay(self, state, ctx):
        self.keys.append(ctx.key)
        if len(self.keys) > 1:
            return {"text": "paid"}
        if self.late is None:
            raise OSError("connection reset")
        self.release.wait(30)
        return self.late()


def declined():
    raise Fail("declined")


async def test_an_idempotent_tool_runs_again_with_its_key(backend):
    graph, _ = single((bank := Bank()).pay, idempotent=True)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert snapshot.state["text"] == "paid" and bank.keys == [bank.keys[0]] * 2


async def test_reconcile_is_asked_at_once_and_its_patch_is_the_result(backend):
    graph, pay = single((bank := Bank()).pay)
    pay.reconcile(lambda state, ctx: {"text": ctx.key}, grace="1h")
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert [snapshot.state["text"]] == bank.keys and snapshot.path == ["work"]


async def test_not_done_counts_only_after_the_grace(backend):
    graph, pay = single((bank := Bank()).pay)
    pay.reconcile(lambda: NOT_DONE, grace="300ms")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        *_, check, again = await logged(run, "claim")
        error, *_ = await logged(run, "outcome")
    assert check.data["check"] and check.time >= error.time + 0.3 and again.attempt == 2
    assert snapshot.status == "completed" and bank.keys == [bank.keys[0]] * 2


@pytest.mark.parametrize(
    "answer",
    [lambda: None, lambda: 1 / 0, declined, lambda: {"txet": 1}],
    ids=["none", "raises", "fail", "invalid"],
)
async def test_a_reconcile_that_cannot_tell_asks_a_person_and_retry_asks_it_again(backend, answer):
    graph, pay = single((bank := Bank()).pay)
    answers = [answer]
    pay.reconcile(lambda: answers[-1](), grace=0)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert snapshot.status == "in_doubt"
        assert "connection reset" in snapshot.doubts[0].cause
        answers.append(lambda: {"text": "found"})
        await run.retry()
        assert (await run.result(30)).text == "found"
    assert len(bank.keys) == 1


async def test_a_retry_from_reconcile_is_an_error_of_the_check_with_its_delay(backend):
    def busy():
        raise Retry("busy", after="10ms")

    graph, pay = single((bank := Bank()).pay, attempts=2, backoff="1h")
    pay.reconcile(busy)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert await results(run) == ["error"] * 3
    assert snapshot.status == "in_doubt" and len(bank.keys) == 1


async def test_a_person_says_that_it_happened(backend):
    graph, _ = single((bank := Bank()).pay)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        [doubt] = snapshot.doubts
        assert (doubt.name, [doubt.key]) == ("work", bank.keys)
        with pytest.raises(InvalidValue, match="txet"):
            await run.resolve(doubt.id, happened=True, patch={"txet": "r"})
        await run.resolve(doubt.id, happened=True, patch={"text": "r"}, by="ops", reason="seen")
        assert (await run.result(30)).text == "r"
        with pytest.raises(Conflict, match="no doubt"):
            await run.resolve(doubt.id, happened=False)
        with pytest.raises(Conflict, match=r"has no doubts\. .* If its worker has just died"):
            await run.resolve(happened=False)
        [resolution] = await logged(run, "resolution")
    assert resolution.payload["by"] == "ops" and len(bank.keys) == 1


async def test_a_person_says_that_it_did_not_and_that_word_is_good_once(backend):
    graph, _ = single(lambda: 1 / 0, attempts=1)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        [first] = snapshot.doubts
        await run.resolve(first.id, happened=False)
        [second] = (await run.settled(30)).doubts
        assert second.key == first.key
        with pytest.raises(Conflict):
            await run.resolve(first.id, happened=False)
        assert await results(run) == ["error", "error"]


async def test_a_tool_that_pays_and_returns_an_invalid_patch_cannot_be_retried(backend):
    graph, _ = single(lambda: {"reciept": "r"})
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        with pytest.raises(Conflict, match="resolve"):
            await run.retry()
        assert "reciept" in snapshot.doubts[0].cause and await results(run) == ["invalid"]


@pytest.mark.parametrize(("late", "status"), [(dict, "completed"), (declined, "failed")])
async def test_a_late_result_settles_the_doubt(backend, late, status):
    graph, _ = single((bank := Bank(late)).pay, timeout="30ms")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert "timed out" in snapshot.doubts[0].cause
        bank.release.set()
        await reaches(run, lambda now: now.status == status and not now.doubts)
    assert len(bank.keys) == 1


async def test_the_grace_of_a_thread_starts_only_when_it_returns(backend):
    graph, pay = single((bank := Bank(lambda: 1 / 0)).pay, timeout="200ms")
    pay.reconcile(lambda: NOT_DONE, grace="20ms")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert (snapshot.status, len(bank.keys)) == ("in_doubt", 1)
        bank.release.set()
        assert (await run.result(30)).text == "paid"
    assert len(bank.keys) == 2


async def test_a_late_success_withdraws_the_next_attempt(backend):
    bank = Bank(lambda: {"text": "late"})
    graph, _ = single(bank.pay, idempotent=True, timeout="30ms", backoff="1h")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda now: now.seq >= 5)  # the second attempt is scheduled
        bank.release.set()
        assert (await run.result(30)).text == "late"
    assert len(bank.keys) == 1


async def test_a_result_after_a_resolution_is_logged_and_not_folded(backend):
    graph, _ = single((bank := Bank(lambda: {"count": 1})).pay, timeout="30ms")
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.resolve(happened=True, patch={"count": 1})
        seq = (await run.settled(30)).seq
        bank.release.set()
        snapshot = await reaches(run, lambda now: now.seq > seq)
        assert await results(run) == ["timeout", "success"]
    assert (snapshot.status, snapshot.state["count"]) == ("completed", 1)


async def test_a_tool_under_way_at_a_cancel_can_still_fall_in_doubt(backend):
    graph, _ = single((bank := Bank(lambda: 1 / 0)).pay, idempotent=True)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: bank.keys)
        await run.cancel()
        bank.release.set()
        await reaches(run, lambda now: now.doubts)
        await run.resolve(happened=False)
        await until(lambda: closed(run))
        with pytest.raises(RunCancelled):
            await run.result(30)
    assert len(bank.keys) == 1


async def closed(run):
    moves = [move for each in await logged(run, "decision") for move in each.data["moves"]]
    return moves[-1]["do"] == "close"


async def test_reconcile_is_still_asked_after_a_cancel(backend):
    graph, pay = single((bank := Bank(lambda: 1 / 0)).pay)
    pay.reconcile(lambda: {"text": "found"})
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: bank.keys)
        await run.cancel()
        bank.release.set()
        snapshot = await reaches(run, lambda now: now.path)
    assert (snapshot.status, snapshot.state["text"]) == ("cancelled", "found")


async def test_a_success_after_the_next_attempt_is_shown_as_a_duplicate(backend):
    graph, _ = single((bank := Bank(lambda: {"text": "late"})).pay, idempotent=True, timeout=0.3)
    async with serve(backend, graph) as runtime:
        run, done = await settle(runtime, graph)
        bank.release.set()
        snapshot = await reaches(run, lambda now: now.seq > done.seq)
        *_, late = await logged(run, "outcome")
    assert late.data["duplicate"] and late.attempt == 1 and snapshot.state["text"] == "paid"


async def test_a_tool_cut_off_by_a_shutdown_is_in_doubt_for_that_reason(backend):
    started = asyncio.Event()

    async def pay(state, ctx):
        if ctx.attempt == 1:
            raise Retry("busy")
        started.set()
        await asyncio.Event().wait()

    graph, _ = single(pay)
    async with serve(backend, graph, drain=0) as runtime:
        run = await runtime.start(graph)
        await started.wait()
    async with serve(backend, graph, lease=1) as runtime:
        [doubt] = (await runtime.run(run.id).settled(30)).doubts
    assert doubt.cause == "its worker was lost"
