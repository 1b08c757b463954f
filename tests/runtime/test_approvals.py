"""Who may answer, by when, and who is asked next."""

import asyncio
from datetime import UTC, datetime

import pytest

from plait import END, START, AmbiguousWait, Graph, NotAllowed, NotWaiting
from tests.support.graphs import PATIENCE, State, logged, reaches, serve, settle


def approval(**options) -> Graph:
    graph = Graph("approval", State)
    graph.chain(START, graph.wait("approval", into="approved", **options), END)
    return graph


@pytest.mark.parametrize("allow", ["finance", ["finance"], lambda s: [s.text]])
async def test_only_an_allowed_role_answers(backend, allow):
    graph = approval(allow=allow)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph, {"text": "finance"})
        assert parked.waits[0].allow == ["finance"]
        for roles in ([], ["support"]):
            with pytest.raises(NotAllowed):
                await run.signal("approval", False, roles=roles, id="click")
        await run.signal("approval", True, roles=["support", "finance"], by="lead", id="click")
        assert (await run.result(PATIENCE)).approved
        [answer] = await logged(run, "answer")
        assert (answer.payload["by"], answer.payload["roles"]) == ("lead", ["support", "finance"])


async def test_a_question_that_nobody_may_answer_fails(backend):
    graph = approval(allow=lambda: [])
    async with serve(backend, graph) as runtime:
        _, ended = await settle(runtime, graph)
        assert ended.status == "failed"
        assert "no role" in ended.error


async def test_a_timeout_escalates(backend):
    graph = approval(allow="lead", timeout=lambda s: s.count / 100, on_timeout="director")
    graph.edge(graph.wait("director", into="approved", allow="director"), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"count": 1})
        await reaches(run, lambda s: [wait.name for wait in s.waits] == ["director"])
        with pytest.raises(NotWaiting):
            await run.signal("approval", True, roles=["lead"])
        await run.signal("director", True, roles=["director"])
        assert (await run.settled(PATIENCE)).path == ["director"]


async def test_a_deadline_comes_from_the_state(backend):
    graph = approval(timeout=lambda s: datetime.fromisoformat(s.text), on_timeout=END)
    async with serve(backend, graph) as runtime:
        _, parked = await settle(runtime, graph, {"text": "2100-01-01T00:00Z"})
        assert parked.waits[0].deadline == datetime(2100, 1, 1, tzinfo=UTC)
        assert (await settle(runtime, graph, {"text": "2000-01-01T00:00Z"}))[
            1
        ].status == "completed"
        assert "time zone" in (await settle(runtime, graph, {"text": "2100-01-01"}))[1].error


async def test_of_two_answers_at_once_one_counts(backend):
    graph = approval()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        answers = [run.signal("approval", value) for value in (False, True)]
        told = await asyncio.gather(*answers, return_exceptions=True)
        approved = (await run.result(PATIENCE)).approved
        assert told[approved] is None
        assert isinstance(told[not approved], NotWaiting)


async def test_the_approval_of_500_cannot_pay_900(backend):
    graph, paid = Graph("refund", State), []
    graph.wait("approval", into="approved", ask=lambda s: s.count)
    graph.drain("more", into="count")
    pay = graph.tool(lambda s: paid.append(s.count), name="pay", yields_to="more", on_yield="more")
    graph.chain(START, "more", "approval", pay, END)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph, {"count": 500})
        await run.signal("more", 400)
        await run.signal("approval", True)
        [again] = (await run.settled(PATIENCE)).waits
        assert (again.question, paid) == (900, [])
        with pytest.raises(AmbiguousWait):
            await run.signal("approval", True)
        with pytest.raises(NotWaiting):
            await run.signal("approval", True, step=parked.waits[0].step)
        await run.signal("approval", True, step=again.step)
        await run.result(PATIENCE)
        assert paid == [900]
