"""The executor of Python bodies: get ready, claim, run, complete."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Final, NamedTuple

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Consumer, Job
from plait.engine.bodies import Turn, call
from plait.engine.files import StepFiles
from plait.engine.flows import CaughtUp, Flows
from plait.engine.interrupts import Interrupts
from plait.engine.lease import Lease
from plait.engine.notices import tell_of_wait
from plait.engine.quarantine import Permit, Quarantine
from plait.engine.routing import RoutingCode, Withheld
from plait.engine.steps import Receipts, Reservation, StepService, TurnReport, granted
from plait.engine.threads import Returned, Threads
from plait.engine.tracing import Tracing
from plait.engine.transactions import Transactions
from plait.graph.context import Context, usage_of
from plait.graph.flows.returns import Returns
from plait.graph.nodes import Body, WorkSpec
from plait.graph.program import Program
from plait.graph.step_state import StepState
from plait.machine.decide import stall
from plait.machine.rules import Misfit
from plait.protocol.messages import Command, View
from plait.protocol.names import flow_of
from plait.protocol.requests import ClaimRequest, Due
from plait.protocol.values import clone
from plait.tasks import Tasks, forever

_UNWIND: Final = 0.1  # the time that a cancelled body has to end in, before it counts as lingering


class _Task(NamedTuple):
    """A step whose state has been loaded, and that has yet to be claimed."""

    program: Program
    node: WorkSpec
    body: Body | None
    view: View
    state: Any
    item: Any
    claim: ClaimRequest
    permit: Permit
    returns: Returns | None  # the type of a call's result

    @classmethod
    def of(
        cls, program: Program, command: Command, view: View, flow: CaughtUp | None = None
    ) -> "_Task":
        node, returns = flow.call(command.step) if flow else (program.node(command.node), None)
        if not isinstance(node, WorkSpec):
            raise Misfit(f"the node {node.name!r} no longer has a body")
        if node.called and not flow_of(command.step):
            raise Misfit(f"the node {node.name!r} is now a flow's call")
        due, check = Due.of(command, view, program.version), command.task == "check"
        claim = ClaimRequest(command.run, None, due, node.effect, node.transactional)
        permit = Permit(command.deaths, (node.effect != "none" or node.transactional) and not check)
        body = node.reconcile if check else node.body
        if flow:
            state, item = None, flow.execution.ctx.item
        elif body and not body.takes_state:
            state, item = None, clone(view.item)
        else:
            state, item = program.load(view)
        return cls(program, node, body, view, state, item, claim, permit, returns)

    @property
    def needs_thread(self) -> bool:
        return self.body is not None and not self.body.is_async

    @property
    def turn(self) -> tuple[str, str, int]:
        return self.claim.run, self.claim.due.step, self.claim.due.turn


class Worker:
    def __init__(
        self,
        connection: Connection,
        steps: StepService,
        lease: Lease,
        threads: Threads,
        deps: Any,
        quarantine: Quarantine,
        routing: RoutingCode,
        flows: Flows,
        tracing: Tracing | None,
    ) -> None:
        self._steps, self._quarantine, self._routing = steps, quarantine, routing
        self._connection, self._lease, self._threads, self._deps = connection, lease, threads, deps
        self._flows, self._log = flows, logger().bind()
        self.tasks = Tasks()
        self.timed = Tasks()  # bodies that have a timeout, and those that have outlived it
        self._transactions = Transactions(connection.store, lease, threads, self.timed)
        self._interrupts, self._tracing = Interrupts(connection.store), tracing
        self.draining = False

    def start(self) -> None:
        self.tasks.keep(forever(self._steps.claims.give_up_idle))

    async def stop(self) -> None:
        """Once no body is left."""
        await self.tasks.cancel()
        await self._interrupts.stop()

    async def handle(self, program: Program, job: Job) -> None:
        """A command from a queue. It is claimed only once nothing can keep it from starting."""
        command = job.command
        view = command.view or await self._connection.cache.view(command)
        if view is None:
            return
        try:
            if not program.is_closure(command):
                load = partial(_Task.of, program, command, view)
                return await self._claim(await self._routing.for_step(job, load), job)
            async with self._flows.caught_up(program, job) as flow:
                if flow:
                    await self._claim(_Task.of(program, command, flow.view, flow), job)
        except Misfit as misfit:
            due = Due.of(command, view, program.version)
            await self._routing.stall(program, stall(command.run, due, misfit))

    async def _claim(self, task: _Task, job: Job) -> None:
        self._steps.claims.hold(task.turn)
        try:
            await self._quarantine.enter(task.permit)
            async with self._transactions.places if task.node.transactional else nullcontext():
                if task.needs_thread:
                    await self._threads.reserve(task.permit)
                asked = await self._lease.valid()
                if not self.draining:
                    await self._run(task, job, self._steps.claim(task.claim), asked)
        finally:
            self._release(task)

    def reserve(
        self, program: Program, consumer: Consumer, command: Command, at_stake: bool
    ) -> Reservation | None:
        """For a step that is about to be scheduled. One that has to wait is left to its queue."""
        asked, flow = self._lease.clock(), None
        room = consumer.has_room(command.run)
        if self.draining or not (room and command.view and self._lease.lasts(0)):
            return None
        if program.is_closure(command) and (flow := self._flows.held(command)) is None:
            return None
        try:
            load = partial(_Task.of, program, command, command.view, flow)
            task = self._routing.run(command.run, load, 0 if at_stake else None)
        except (Misfit, Withheld):
            return None

        async def handle(receipts: Receipts, job: Job) -> None:
            try:
                with flow.suspended.in_use() if flow else nullcontext():
                    with suppress(Exception):  # whoever committed it hears of that
                        await receipts
                    if not receipts.exception():
                        await self._run(task, job, receipts, asked)
            finally:
                self._release(task)

        self._steps.claims.hold(task.turn)
        ready = not task.node.transactional and self._quarantine.try_enter(task.permit)
        if ready and (not task.needs_thread or self._threads.try_reserve(task.permit)):
            return Reservation(
                task.claim, lambda done: consumer.take(command, partial(handle, done))
            )
        self._release(task)
        return None

    def _release(self, task: _Task) -> None:
        self._steps.claims.release(task.turn)
        self._threads.release(task.permit)
        self._quarantine.leave(task.permit)

    async def _run(self, task: _Task, job: Job, receipts: Receipts, asked: float) -> None:
        if (grant := granted(task.claim, (await receipts)[-1])) is None:
            return
        if task.permit.deaths and (step := grant.rows.steps.get(grant.step)):
            self._quarantine.probation(task.permit, step.survived)
        view, stream = task.view, self._steps.progress(grant)
        program, row = task.program, grant.rows.steps.get(grant.step)
        protected = task.node.protected if task.node.called or not flow_of(grant.step) else None
        state = StepState(program.schema, view.state, program.max_value, protected)
        ctx = Context(
            run_id=grant.run,
            step=grant.step,
            attempt=grant.attempt,
            item=task.item,
            error=view.error,
            deps=self._deps,
            tenant=grant.rows.run.tenant,
            usage=dict(view.usage or {}),
            _nonce=grant.rows.run.nonce,
            _state=view.state,
            _emit=stream.emit,
            _files=StepFiles(self._connection.files, grant.run, task.node.transactional),
            _reporter=stream,
            _access=state,
            _was=row.was if row else None,
            labels=dict(view.labels or {}),
        )
        stream.meter = partial(usage_of, ctx)
        if task.node.duty == "hook" and task.node.name == task.program.on_wait:
            tell_of_wait(ctx, self._connection.store)
        about = (job, task.permit, self._connection.causes, task.returns, state)
        turn = Turn(task.program, task.node, view, grant, ctx, stream, *about)
        self._interrupts.watch(turn)
        try:
            with self._tracing.attempt(turn) if self._tracing else nullcontext():
                await self._attempt(turn, task.body, task.state, asked)
        finally:
            self._interrupts.forget(turn)
            stream.end()

    async def _attempt(self, turn: Turn, body: Body | None, state: Any, asked: float) -> None:
        if not self._steps.begin(turn.grant, asked):
            why = "its worker's lease lapsed before it could start"
            await self._finish(turn, TurnReport("unstarted", error=why))
        elif body is None:
            await self._finish(turn, TurnReport("unknown"))
        elif turn.node.transactional:
            self._note(turn, await self._transactions.attempt(turn, state))
        elif turn.node.timeout is None and turn.node.heartbeat is None:
            await self._finish(turn, self._read(turn, await self._call(turn, body, state)))
        else:
            await self._run_timed(turn, body, state)

    async def _call(self, turn: Turn, body: Body, state: Any) -> Returned:
        return await call(body, state, turn, self._threads, self._connection.store.hooks)

    def _read(self, turn: Turn, returned: Returned) -> TurnReport:
        return self._routing.run(turn.grant.run, partial(turn.read, returned))

    async def _run_timed(self, turn: Turn, body: Body, state: Any) -> None:
        running = self.timed.spawn(self._call(turn, body, state))
        error = await turn.await_body(running, turn.node.timeout) or "it was stopped"
        self._interrupts.forget(turn)  # it must not be stopped a second time, while it cleans up
        if not running.done() and body.is_async:
            if not (turn.task and turn.task.done()):  # or it has returned just in time
                running.cancel()
            await asyncio.wait([running], timeout=_UNWIND)
        if running.done() and not running.cancelled():
            return await self._finish(turn, self._read(turn, running.result()))
        lingers = not running.done()
        await self._finish(turn, TurnReport("timeout", error=error, lingers=lingers))
        if lingers:
            self._steps.claims.hold(held := (turn.grant.run, turn.grant.step, turn.grant.turn))
            late = self.timed.spawn(self._finish_late(turn, running, error))
            late.add_done_callback(lambda _: self._steps.claims.release(held))

    async def _finish_late(self, turn: Turn, running: asyncio.Task[Returned], why: str) -> None:
        await asyncio.wait([running])
        timeout = TurnReport("timeout", error=why)
        await self._finish(
            turn, timeout if running.cancelled() else self._read(turn, running.result())
        )

    async def _finish(self, turn: Turn, report: TurnReport) -> None:
        await turn.stream.close()
        turn.job.free_place()  # the run's next step may take its place
        # An edge that killed the process before the commit would lose this outcome. That would
        # leave a tool in doubt, or count against a suspect.
        at_stake = turn.node.effect == "once" or turn.job.command.deaths > 0
        await self._steps.complete(turn.grant, turn.outcome(report), at_stake=at_stake)
        self._note(turn, report)

    def _note(self, turn: Turn, report: TurnReport) -> None:
        turn.report, grant = report, turn.grant
        bound = {"run": grant.run, "step": grant.step, "attempt": grant.attempt, "node": grant.node}
        if report.traceback:
            bound["traceback"] = report.traceback
        if report.error is None:
            self._log.info("attempt ended", result=report.result, **bound)
        else:
            self._log.warning("attempt ended", result=report.result, error=report.error, **bound)
