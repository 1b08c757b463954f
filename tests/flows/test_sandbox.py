"""The testing kit's stand-ins and clock, on flows."""

import asyncio
from decimal import Decimal

import pytest

from plait import END, START, CallFailed, Graph, InvalidGraph
from plait.testing import sandbox
from tests.support.flows import Note, flow_graph


def pay(amount: int, account: str) -> Decimal:
    raise ConnectionError("the real bank")


def find(ctx):
    raise ConnectionError("the real bank")


async def settle(state, ctx):
    paid = await ctx.call(pay, {"amount": 5, "account": "A"}, reconcile=find)
    return {"out": repr(paid)}


async def free(amount):
    return amount * 2


@pytest.mark.parametrize(
    ("replace", "out"),
    [
        ({"pay": lambda amount: amount + 1}, "Decimal('6')"),
        ({"notes/pay": free, "other/pay": lambda: 0}, "Decimal('10')"),
        ({pay: free}, "Decimal('10')"),
        ({"pay.reconcile": lambda amount: Decimal(amount)}, "Decimal('5')"),
        ({"settle": lambda state: {"out": "skipped"}}, "skipped"),
    ],
)
async def test_a_call_or_a_whole_flow_has_a_stand_in(replace, out):
    graph = flow_graph(settle)
    async with sandbox(graph, replace=replace, auto_skip=True) as runtime:
        assert (await (await runtime.start(graph)).result(30)).out == out


async def test_a_node_of_another_graph_is_still_refused():
    stranger = Graph("other", Note).compute(lambda: None, name="stranger")
    with pytest.raises(InvalidGraph, match="no node"):
        async with sandbox(flow_graph(settle), replace={stranger: free}):
            pass


async def test_a_run_starts_at_a_flow_and_the_clock_skips_its_timers():
    graph, gate, began = Graph("notes", Note), asyncio.Event(), asyncio.Event()

    async def slow():
        began.set()
        await gate.wait()

    @graph.flow
    async def remind(state, ctx):
        await asyncio.gather(ctx.call(slow), ctx.sleep("1h"))
        try:
            await ctx.ask("approval", timeout="3d")
        except CallFailed:
            return {"out": f"{state.given} expired"}

    graph.chain(START, graph.wait("never"), remind, END)
    async with sandbox(graph) as runtime:
        run = await runtime.start_at(graph, remind, {"given": "it"})
        await began.wait()
        await runtime.skip("1h", during=slow)
        assert (await run.snapshot()).path == ["sleep"]
        gate.set()
        await runtime.skip("71h")
        assert [wait.name for wait in (await run.snapshot()).waits] == ["approval"]
        await runtime.skip("1h")
        assert (await run.result(30)).out == "it expired"
