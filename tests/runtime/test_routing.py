"""Edges, branches and loops."""

import pytest

from plait import END, NOT_DONE, START, Graph, RunFailed
from tests.support.graphs import State, note, serve, settle


async def test_the_refund_example(backend):
    graph, ledger = Graph("refund", State), {}

    @graph.model
    async def assess(state, ctx):
        return {"notes": ["damaged"]}

    graph.wait("approval", into="approved", ask=lambda s: f"Refund {s.count}?", timeout="72h")

    @graph.tool(pool="payments")
    def pay(state, ctx):
        ledger[ctx.key] = state.count
        return {"text": "receipt"}

    @pay.reconcile(grace="30s")
    def find_payment(state, ctx):
        return {"text": "receipt"} if ctx.key in ledger else NOT_DONE

    graph.edge(START, assess)
    graph.edge(assess, "approval", when=lambda s: s.count > 100)
    graph.edge(assess, pay)
    graph.edge("approval", pay, when=lambda s: s.approved)
    graph.edge("approval", END)
    graph.edge(pay, END)
    async with serve(backend, graph) as runtime:
        assert (await settle(runtime, graph, {"count": 20}))[1].path == ["assess", "pay"]
        for answer, tail in (True, ["pay"]), (False, []):
            run, snapshot = await settle(runtime, graph, {"count": 120})
            assert snapshot.waits[0].question == "Refund 120?"
            await run.signal("approval", answer, by="finance")
            assert (await run.settled(30)).path == ["assess", "approval", *tail]
    assert list(ledger.values()) == [20, 120]
    assert await assess(State(), None) == {"notes": ["damaged"]}


async def test_a_branch_goes_only_where_it_said_it_might(backend):
    graph = Graph("branching", State)
    graph.branch(START, lambda s: s.text or END, to=[note(graph, "a"), note(graph, "b"), END])
    graph.edge("a", END)
    graph.edge("b", END)
    async with serve(backend, graph) as runtime:
        b, end, stray = [(await settle(runtime, graph, {"text": t}))[1] for t in ("b", "", "c")]
    assert (b.path, end.path, end.status) == (["b"], [], "completed")
    assert stray.status == "failed" and "chose 'c'" in stray.error


async def test_a_loop_may_take_max_steps_and_no_more(backend):
    graph = Graph("loop", State, max_steps=3)
    graph.edge(START, graph.compute(lambda: {"count": 1}, name="tick"))
    graph.edge("tick", "tick", when=lambda s: s.count < 3)
    graph.edge("tick", END)
    async with serve(backend, graph) as runtime:
        assert (await (await runtime.start(graph)).result(30)).count == 3
        _, snapshot = await settle(runtime, graph, {"count": -1})
    assert snapshot.path == ["tick"] * 3 and "max_steps is 3" in snapshot.error


async def test_a_condition_that_raises_fails_its_run_alone_and_can_be_retried(backend):
    graph, known = Graph("picky", State), {"good": True}
    graph.edge(START, note(graph, "first"))
    graph.edge("first", END, when=lambda s: known[s.text])
    graph.edge("first", END)
    async with serve(backend, graph) as runtime:
        bad, good = [await runtime.start(graph, {"text": text}) for text in ("bad", "good")]
        with pytest.raises(RunFailed, match="from 'first' to END raised KeyError"):
            await bad.result(30)
        await good.result(30)
        known["bad"] = True
        await bad.retry()
        assert (await bad.result(30)).notes == ["first"]
        assert (await bad.snapshot()).error is None


async def test_a_condition_that_gives_a_coroutine_does_not_count_as_true(backend):
    async def approved(state):
        return False

    graph = Graph("hasty", State)
    graph.edge(START, note(graph, "pay"), when=lambda s: approved(s))
    graph.edge(START, END)
    graph.edge("pay", END)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph)
    assert snapshot.path == [] and "cannot be async" in snapshot.error
