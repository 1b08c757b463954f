"""Orders of events that are rare in a live run, each made by hand."""

import asyncio

import pytest

from plait import END, START, Graph, InvalidGraph
from plait.admin.promises import Promises
from plait.graph.flows.execution import Execution
from plait.graph.flows.turns import next_request
from plait.graph.graph import programs_of
from plait.graph.starts import start_request
from plait.machine.batch import Batch
from plait.machine.decide import decide
from plait.machine.fold import Fold
from plait.protocol.events import pack_payload
from plait.protocol.records import Outcome, Restore, RunRetry
from plait.protocol.requests import ClaimRequest, Due, Entry, OrderRequest, OutcomeRequest
from tests.support.flows import Note


class ByHand:
    """One run of one flow, at step 1, with no store and no workers."""

    def __init__(self, flow, on_error=END):
        graph = Graph("notes", Note)
        graph.chain(START, graph.flow(flow, on_error=on_error), END)
        [self.program] = programs_of([graph])
        self.batch, self.fold, self.promises = Batch(1.0), Fold("r"), Promises()
        self.log(start_request("r", self.program, None, b"0" * 12, self.program.max_value))
        self.route()
        self.executions = []

    def log(self, request):
        payload = pack_payload(request.payload, salt=b"")
        event = self.batch.add(Entry(request, "test", 1, payload)).event
        self.fold.apply(event)
        assert not list(self.promises.broken_by(event))

    def route(self):
        while decision := decide(self.fold, self.program, 1.0):
            self.log(decision)

    def due(self, step):
        return Due(step, self.fold.steps[step].turn, self.fold.run.seq)

    def end(self, step, result="success"):
        self.log(ClaimRequest("r", None, self.due(step), "none"))
        self.log(OutcomeRequest("r", None, step, self.fold.steps[step].node, 1, Outcome(1, result)))

    def process(self):
        self.executions.append(Execution(self.program, self.fold, "1", None))
        return self.executions[-1]

    async def turn(self, process=None):
        """What a process would log next."""
        process = process or self.process()
        await process.catch_up(self.fold.flows["1"])
        return next_request(process, self.fold, self.fold.view(self.fold.steps["1"]), self.due("1"))


@pytest.fixture
async def by_hand():
    runs = []
    yield lambda flow, **options: runs.append(ByHand(flow, **options)) or runs[-1]
    for run in runs:
        for execution in run.executions:
            execution.close()
    await asyncio.sleep(0)


def work():
    pass


async def two_at_once(state, ctx):
    await asyncio.gather(ctx.call(work, kind="compute"), ctx.call(work, kind="compute"))


async def test_a_flow_and_its_other_call_may_fail_before_one_decision(by_hand):
    run = by_hand(two_at_once)
    run.log(await run.turn())
    run.end("1~1", "fail")
    run.route()
    run.log(await run.turn())
    run.end("1~2", "fail")
    run.route()
    assert run.fold.run.status == "completed"
    assert not run.fold.steps


async def test_a_cancelled_call_is_given_up_although_another_process_logged_it(by_hand):
    async def go(state, ctx):
        limit = asyncio.create_task(ctx.call(work, kind="compute"))
        await ctx.call(work, kind="compute")
        asking = asyncio.create_task(ctx.ask("in time"))
        await limit
        asking.cancel()
        await ctx.ask("later")

    run = by_hand(go)
    run.log(await run.turn())
    run.end("1~2")
    slow = await run.turn()
    run.end("1~1")
    await run.turn(quick := run.process())  # which is logged second, and so not at all
    run.log(slow)
    run.log(await run.turn(quick))
    assert [step.node for step in run.fold.steps.values()] == ["go", "later"]


async def test_after_a_restore_the_order_of_two_results_may_have_been_another(by_hand):
    run = by_hand(two_at_once)
    run.log(await run.turn())
    run.log(OrderRequest("r", None, Restore("keyed")))
    run.end("1~1")
    assert run.fold.run.mark == "diverged"


async def test_after_a_restore_a_lone_computation_changes_no_key(by_hand):
    async def go(state, ctx):
        await ctx.call(work, kind="compute")

    run = by_hand(go)
    run.log(await run.turn())
    run.log(OrderRequest("r", None, Restore("keyed")))
    run.end("1~1")
    assert run.fold.run.mark == "keyed"


async def test_a_set_of_tasks_has_the_same_order_in_every_replay(by_hand):
    async def number(n):
        return n

    async def go(state, ctx):
        done, _ = await asyncio.wait([asyncio.create_task(number(n)) for n in range(20)])
        await ctx.ask("in this order", [task.result() for task in done])

    run = by_hand(go)
    assert await run.turn() == await run.turn() == await run.turn()


async def test_as_completed_is_refused_where_it_could_swap_results(by_hand):
    def flow(start):
        async def go(state, ctx):
            given = [start(ctx), start(ctx)]
            try:
                for each in asyncio.as_completed(given):
                    await each
            except InvalidGraph:
                for coroutine in given:
                    coroutine.close()
                raise

        return go

    async def branch(ctx):
        await ctx.call(work)

    assert "Give it tasks" in (await by_hand(flow(branch)).turn()).payload["error"]
    for start in (lambda ctx: ctx.call(work), lambda ctx: asyncio.create_task(branch(ctx))):
        assert len((await by_hand(flow(start)).turn()).calls.calls) == 2


async def test_a_retry_may_come_while_a_process_catches_up(by_hand):
    run = by_hand(two_at_once, on_error=None)
    run.log(await run.turn())
    run.end("1~1", "fail")
    run.route()
    run.log(await run.turn(process := run.process()))
    run.route()
    catching_up = asyncio.create_task(process.catch_up(run.fold.flows["1"]))
    process._loop.call_soon(work)  # so that it has to let other tasks run
    await asyncio.sleep(0)
    run.log(OrderRequest("r", None, RunRetry()))
    await catching_up
    run.route()
    assert [call.step for call in (await run.turn()).calls.calls] == ["1~1"]
