"""Finding a flow that would diverge, before a deploy."""

import asyncio

import pytest

from plait import END, START, Conflict, Fail, Graph
from plait.admin import Admin
from plait.admin.deploys import migrate_many
from plait.audit.against import against
from plait.client.migrations import VersionChange
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.testing import sandbox
from tests.support.flows import Note, flow_graph
from tests.support.sealed import source

paid = []


async def pay(amount: int) -> int:
    paid.append(amount)
    if amount < 0:
        raise Fail("too little")
    return amount


def refund(change="", version="1"):
    async def settle(state, ctx):
        amount = ctx.deps["amount"] + (change == "arguments")
        receipt = await ctx.call(pay, {"amount": amount}, idempotent=change == "options")
        if change == "ends early":
            return
        await ctx.ask("approval", answer=bool)
        if change == "goes on":
            await ctx.call(pay, {"amount": 1}, name="tip")
        return {"out": receipt / (change != "raises")}

    return flow_graph(settle, version=version)


@pytest.fixture
async def parked():
    paid.clear()
    async with sandbox(refund(), deps={"amount": 5}) as runtime:
        await (await runtime.start(refund(), id="r")).settled(30)
        yield runtime
    assert paid == [5]


async def verdict(runtime, graph, deps):
    [fit] = await against(source(runtime, "r"), programs_of([graph]), deps)
    return fit


async def test_replay_names_the_first_call_that_differs(parked):
    async def found(change):
        it = (await verdict(parked, refund(change), {"amount": 5})).difference
        return it and (it.seq, it.after, it.taken.text, it.would.text, it.would.why)

    assert await found("goes on") is None  # that lies ahead
    await parked.run("r").signal("approval", True)
    await parked.run("r").result(30)
    assert (await verdict(parked, refund(), {"amount": 5})).compared == 5
    assert await found("") is await found("options") is None
    *where, why = await found("arguments")
    assert where == [3, "settle", "call pay", "stall"]
    assert "is pay(amount=5), and the code now asks for pay(amount=6)" in why
    assert (await found("ends early"))[2:4] == ("call approval", "stall")
    assert (await found("goes on"))[2:] == ("return", "call tip", "tip(amount=1)")
    assert (await found("raises"))[2:4] == ("return", "raise")
    assert "ctx.deps" in (await verdict(parked, refund(), None)).difference.would.why


async def test_check_and_migrate_refuse_code_that_would_stall_a_live_run(parked):
    admin, deps = Admin(parked), {"amount": 5}
    assert not (await admin.check(refund("goes on"), deps=deps)).stranded
    [stranded] = (await admin.check(refund("arguments"), deps=deps)).stranded
    assert "pay(amount=5), and the code now asks for pay(amount=6)" in stranded.reason

    async def move(change):
        program = await session_of(parked).learn(refund(change, "2"))
        moves = migrate_many(
            session_of(parked), ["r"], None, VersionChange(program, {}, None), False, deps
        )
        [(_, result)] = [each async for each in moves]
        return result, (await parked.run("r").snapshot()).version

    refusal, version = await move("arguments")
    assert isinstance(refusal, Conflict) and "pay(amount=6)" in str(refusal) and version == "1"
    assert await move("goes on") == ([], "2")


@pytest.mark.parametrize("end", ["cancel", "retry", "race"])
async def test_unchanged_code_fits_however_its_flows_ended_and_changed_code_does_not(end):
    def racing(extra):
        graph = Graph("notes", Note)

        @graph.flow
        async def settle(state, ctx):
            await asyncio.gather(*(ctx.call(pay, {"amount": n + extra}) for n in (1, 2)))
            await ctx.call(pay, {"amount": state.given})
            await ctx.ask("approval")

        graph.wait("rival")
        graph.fork(START, to=[settle, "rival"], join=END, first=True)
        graph.edge(settle, END)
        graph.edge("rival", END)
        return graph

    async with sandbox(graph := racing(0)) as runtime:
        run = await runtime.start(graph, {"given": -1 if end == "retry" else 3}, id="r")
        await run.settled(30)
        if end == "retry":
            await run.edit({"given": 3})
            await run.retry()
            assert len((await run.settled(30)).waits) == 2
        await (run.cancel() if end == "cancel" else run.signal("rival", True))
        await run.settled(30)
        assert (await verdict(runtime, graph, None)).difference is None
        assert (await verdict(runtime, racing(1), None)).difference.taken.text == "call pay"
