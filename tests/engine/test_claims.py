"""Every claim ends in a logged outcome, or is given up."""

import asyncio
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from plait import END, START, Graph
from plait.client.session import session_of
from plait.engine.worker import Worker
from plait.protocol.requests import OutcomeRequest
from plait.store import writer
from tests.support.graphs import State, results, serve, settle, single
from tests.support.waiting import until


class Refusal(Exception):
    """An error that the log's code does not list."""


def refuse(monkeypatch, refused):
    """Make commits fail for as long as `refused` holds of one of their outcomes."""
    commit, seen = writer.Writer._try, []

    async def refusing(self, proposals, repeated):
        requests = [entry.request for proposal in proposals for entry in proposal.entries]
        if any(isinstance(each, OutcomeRequest) and refused(each.outcome) for each in requests):
            seen.append(requests)
            raise Refusal
        return await commit(self, proposals, repeated)

    monkeypatch.setattr(writer.Writer, "_try", refusing)
    return seen


async def test_an_outcome_that_is_refused_for_a_while_is_logged(backend, monkeypatch):
    paid, refusing = [], [True]
    graph, _ = single(lambda: paid.append(1) or {"text": "paid"})
    seen = refuse(monkeypatch, lambda outcome: refusing)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(lambda: len(seen) > 3)
        assert session_of(runtime).connection.health.problem == "the log takes no writes (Refusal)"
        refusing.clear()
        assert (await run.result(30)).text == "paid"
        assert (paid, await results(run)) == ([1], ["success"])
        assert session_of(runtime).connection.health.problem is None


async def test_an_outcome_that_is_refused_for_good_leaves_a_doubt(backend, monkeypatch):
    graph, _ = single(lambda: {"text": "paid"})
    refuse(monkeypatch, lambda outcome: outcome.result == "success")
    async with serve(backend, graph, lease=0.5) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert snapshot.status == "in_doubt"


@pytest.mark.parametrize(
    ("broken", "status", "first"),
    [("_attempt", "completed", "unstarted"), ("_finish", "in_doubt", "lost")],
)
async def test_a_claim_that_nothing_works_on_is_given_up(
    backend, monkeypatch, broken, status, first
):
    paid = []
    graph, _ = single(lambda: paid.append(1))

    async def fails_once(*_):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(Worker, broken, fails_once)
    async with serve(backend, graph, lease=1) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert (snapshot.status, (await results(run))[0], paid) == (status, first, [1])


async def test_bodies_wait_unclaimed_for_a_thread(backend, monkeypatch):
    start, allowed, started = threading.Thread.start, [0], []

    def limited(thread):
        if thread.name == "plait-body":
            if len(started) >= allowed[0]:
                raise RuntimeError("can't start new thread")
            started.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    graph, _ = single(lambda: None)
    async with serve(backend, graph) as runtime:
        runs = [await runtime.start(graph) for _ in range(6)]
        await until(
            lambda: session_of(runtime).connection.health.problem == "no thread can be started"
        )
        allowed[0] = 2
        for run in runs:
            await run.result(30)
            assert await results(run) == ["success"]


class Odd(BaseException):
    def __str__(self):
        raise SystemExit


ENDINGS = [SystemExit(2), KeyboardInterrupt(), GeneratorExit(), asyncio.CancelledError(), Odd()]


@pytest.mark.parametrize("place", ["def", "async def", "task", "edge"])
async def test_code_that_ends_oddly_settles_its_own_run(backend, place):
    def end(state):
        if state.text:
            raise ENDINGS[int(state.text)]

    async def end_async(state):
        end(state)

    async def end_in_a_task(state):
        await asyncio.gather(asyncio.wait_for(end_async(state), 30))

    if place == "edge":
        graph = Graph("g", State)
        graph.edge(START, END, when=end)
        graph.edge(START, END)
    else:
        graph, _ = single({"def": end, "async def": end_async, "task": end_in_a_task}[place])
    async with serve(backend, graph) as runtime:
        for number in range(len(ENDINGS)):
            _, snapshot = await settle(runtime, graph, {"text": str(number)})
            assert snapshot.status == ("failed" if place == "edge" else "in_doubt")
        assert (await settle(runtime, graph))[1].status == "completed"
    assert asyncio.get_running_loop().get_task_factory() is None


async def test_a_listener_that_raises_stops_nothing(backend):
    graph, _ = single(lambda: None)
    async with serve(backend, graph) as runtime:
        session_of(runtime).store.hooks.after_commit.insert(0, lambda news: {}["key"])
        assert (await settle(runtime, graph))[1].status == "completed"


async def test_an_error_in_looking_ahead_costs_no_outcome(backend, monkeypatch):
    monkeypatch.setattr("plait.engine.decider.look_ahead", lambda *_: {}["key"])
    graph, _ = single(lambda: {"text": "paid"})
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert (snapshot.status, snapshot.state["text"]) == ("completed", "paid")


@pytest.mark.parametrize("checked", [False, True])
async def test_the_next_claim_shares_a_payment_s_commit_unless_a_validator_would_run(
    backend, checked
):
    class State(BaseModel):
        text: Annotated[str, AfterValidator(str.strip)] if checked else str = ""

    graph, commits = Graph("g", State), []
    pay, after = (
        graph.tool(lambda: {"text": "paid"}, name="pay"),
        graph.compute(lambda: {}, name="after"),
    )
    graph.chain(START, pay, after, END)
    async with serve(backend, graph) as runtime:
        session_of(runtime).connection.store.hooks.after_commit.append(commits.append)
        await settle(runtime, graph)
    kinds = [[event.type for event in changes.events] for changes in commits]
    first = next(each for each in kinds if "outcome" in each)
    assert first == ["outcome", "decision", "claim"][: 2 if checked else 3]
