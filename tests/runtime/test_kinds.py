"""What each kind of node does when its body raises, hangs or returns nonsense."""

import asyncio
import time
import uuid

import pytest

from plait import END, START, Context, Fail, Graph, Passage, Retry, RunFailed
from tests.support.graphs import State, logged, note, results, serve, settle, single
from tests.support.waiting import until


class Declined(Exception):
    pass


KINDS = {
    "model": ("model", {}),
    "tool": ("tool", {}),
    "idempotent": ("tool", {"idempotent": True}),
    "read_only": ("tool", {"read_only": True}),
    "compute": ("compute", {}),
}


async def table(backend, body, **options):
    """How `body` ends as each kind of node: the status, and the number of attempts."""
    graphs = {name: Graph(name, State) for name in KINDS}
    for name, (kind, own) in KINDS.items():
        getattr(graphs[name], kind)(body, name="work", backoff=0.001, **own, **options)
        graphs[name].chain(START, "work", END)
    async with serve(backend, *graphs.values()) as runtime:
        ends = await asyncio.gather(*(settle(runtime, graph) for graph in graphs.values()))
        return {
            snapshot.graph: (snapshot.status, len(await logged(run, "claim")))
            for run, snapshot in ends
        }


async def test_a_body_that_raises(backend):
    assert await table(backend, lambda: 1 / 0) == {
        "model": ("failed", 3),
        "tool": ("in_doubt", 1),
        "idempotent": ("in_doubt", 3),
        "read_only": ("failed", 3),
        "compute": ("failed", 1),
    }


async def test_a_body_that_times_out(backend):
    async def hang():
        await asyncio.Event().wait()

    assert await table(backend, hang, timeout="20ms", attempts=2) == {
        "model": ("failed", 2),
        "tool": ("in_doubt", 1),
        "idempotent": ("in_doubt", 2),
        "read_only": ("failed", 2),
        "compute": ("failed", 2),
    }


@pytest.mark.parametrize(("error", "attempts"), [(Fail, 1), (Declined, 1), (Retry, 3)])
async def test_a_definite_error_leaves_no_doubt(backend, error, attempts):
    def refuse():
        raise error("no")

    ends = await table(backend, refuse, fails_on=(Declined,))
    assert ends == dict.fromkeys(KINDS, ("failed", attempts))


async def test_an_invalid_patch_puts_a_tool_in_doubt_and_fails_the_rest(backend):
    assert await table(backend, lambda: {"count": "many"}) == {
        "model": ("failed", 1),
        "tool": ("in_doubt", 1),
        "idempotent": ("in_doubt", 1),
        "read_only": ("failed", 1),
        "compute": ("failed", 1),
    }


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, KeyboardInterrupt])
async def test_what_a_thread_raises_stops_only_its_step(backend, error):
    def leave():
        raise error

    graph, _ = single(leave, "compute")
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert (snapshot.status, snapshot.error) == ("failed", f"work: {error.__name__}")


async def test_backoff_doubles_and_retry_may_name_its_own_delay(backend):
    def flaky(state, ctx):
        if ctx.attempt < 4:
            raise OSError if ctx.attempt < 3 else Retry(after="150ms")

    graph, _ = single(flaky, "model", attempts=4, backoff="20ms")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        ends, claims = await logged(run, "outcome"), await logged(run, "claim")
        moves = [move for each in await logged(run, "decision") for move in each.data["moves"]]
    due = [move["at"] for move in moves if move["do"] == "again"]
    first, second, third = (at - end.time for at, end in zip(due, ends, strict=False))
    assert snapshot.status == "completed"
    assert 0.0199 < first < 0.0251 and 0.0399 < second < 0.0501
    assert third == pytest.approx(0.15, abs=1e-4)
    assert all(claim.time >= at for claim, at in zip(claims[1:], due, strict=True))


async def test_a_handled_failure_stays_handled_and_only_its_handler_sees_it(backend):
    graph = Graph("handled", State)
    graph.compute(lambda: 1 / 0, name="work", on_error="handle")
    graph.compute(lambda state, ctx: {"text": ctx.error}, name="handle")
    graph.compute(lambda state, ctx: {"notes": [str(ctx.error)]}, name="after")
    graph.chain(START, "work", END)
    graph.chain("handle", "after", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        state = await run.result()
    assert "ZeroDivisionError" in state.text and state.notes == ["None"]
    assert (snapshot.path, snapshot.error) == (["handle", "after"], None)


async def test_on_error_does_not_swallow_a_doubt(backend):
    graph, _ = single(lambda: 1 / 0, on_error=END)
    async with serve(backend, graph) as runtime:
        assert (await settle(runtime, graph))[1].status == "in_doubt"


async def test_a_pool_is_served_only_by_those_who_consume_it(backend):
    graph = Graph("pooled", State)
    graph.chain(START, note(graph, "near"), note(graph, "far", pool="far"), END)
    async with serve(backend, graph, pools=["default"]) as runtime:
        run = await runtime.start(graph)
        await until(lambda: logged(run, "outcome"))
        async with serve(backend, graph, roles=["compute"], pools=["far"]):
            assert (await run.result(30)).notes == ["near", "far"]
        near, far = await logged(run, "claim")
    assert near.actor != far.actor


async def test_the_context(backend):
    seen, deps = [], {"secret": "hunter2"}

    async def work(state, ctx: Context):
        seen.append(ctx)
        ctx.log.info("working")
        ctx.emit("chunk")
        ctx.record(tokens=ctx.attempt)
        if ctx.attempt == 1:
            raise Retry(after=0)

    graph, _ = single(work)
    async with serve(backend, graph, deps=deps) as runtime:
        run, _ = await settle(runtime, graph)
        await settle(runtime, graph)
        facts = [event.payload["facts"] for event in await logged(run, "outcome")]
        assert not any(b"hunter2" in event.payload_bytes for event in await run.events())
    first, second, other, _ = seen
    assert (first.run_id, first.item, first.error) == (run.id, None, None) and first.deps is deps
    assert (first.attempt, second.attempt) == (1, 2) and first.step == second.step
    assert str(uuid.UUID(first.key)) == second.key != other.key
    assert facts == [{"tokens": 1}, {"tokens": 2}]


async def test_a_long_body_that_blocks_the_loop_keeps_its_claim(backend):
    async def block():
        time.sleep(2.5)
        await asyncio.sleep(0.3)  # lets the router look for lapsed leases

    graph, _ = single(block)
    async with serve(backend, graph, lease=1) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert (snapshot.status, await results(run)) == ("completed", ["success"])


async def test_retrieval_is_retried_and_logs_its_query_and_sources(backend):
    asked = []

    class Shelf:
        async def retrieve(self, query):
            asked.append(query)
            if len(asked) == 1:
                raise OSError("away")
            return [Passage("30 days", "policy.md", 0.5)] if query == "refunds" else "nonsense"

    graph = Graph("lookup", State)
    graph.retrieve("find", Shelf(), query=lambda s: s.text, into="notes", backoff=0)
    graph.chain(START, "find", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, {"text": "refunds"})
        failed, found = await logged(run, "outcome")
        with pytest.raises(RunFailed, match=r"list of plait\.Passage"):
            await (await runtime.start(graph)).result(30)
    assert snapshot.state["notes"] == ["30 days"]
    assert failed.payload["facts"] == {"query": "refunds"}
    assert found.payload["facts"]["sources"] == [{"source": "policy.md", "score": 0.5}]
    assert asked == ["refunds", "refunds", ""]


@pytest.mark.parametrize("waits", [True, False])
async def test_a_body_that_cancels_its_own_task_does_not_keep_its_claim(backend, waits):
    async def leak():
        asyncio.current_task().cancel()  # as a library's stray cancel scope does
        if waits:
            await asyncio.sleep(0)

    graph, _ = single(leak)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert "CancelledError" in (await run.settled(30)).doubts[0].cause


async def test_a_retriever_may_hand_back_an_awaitable(backend):
    class Wrapped:
        def retrieve(self, query):
            return asyncio.sleep(0, [Passage(query, "echo")])

    graph = Graph("lookup", State)
    graph.chain(START, graph.retrieve("find", Wrapped(), query="hello", into="text"), END)
    async with serve(backend, graph) as runtime:
        assert (await (await runtime.start(graph)).result(30)).text == "hello"


async def test_a_retriever_that_hangs_is_asked_again(backend):
    class Hanging:
        async def retrieve(self, query):
            await asyncio.Event().wait()

    graph = Graph("lookup", State)
    graph.retrieve("find", Hanging(), query="q", into="text", timeout=0.02, attempts=2, backoff=0)
    graph.chain(START, "find", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert (snapshot.status, await results(run)) == ("failed", ["timeout"] * 2)
