"""A worker for nodes that have a body: claim, run, log the outcome."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Final

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Job
from plait.engine.bodies import Outcome, Turn, call
from plait.engine.claims import Claims
from plait.engine.interrupts import Interrupts
from plait.engine.lease import Lease
from plait.engine.quarantine import Permit, Quarantine
from plait.engine.router import Router
from plait.engine.routing import RoutingCode
from plait.engine.streams import Stream, Streams
from plait.engine.threads import Returned, Threads
from plait.engine.tracing import Tracing
from plait.engine.transactions import Transactions
from plait.graph.context import Context
from plait.graph.nodes import Body, WorkSpec
from plait.graph.program import Program
from plait.machine.decide import stall
from plait.machine.rules import Misfit
from plait.protocol.durations import describe
from plait.protocol.messages import Command, View
from plait.protocol.requests import Append
from plait.tasks import Tasks, forever

_UNWIND: Final = 0.1  # the time that a cancelled body has to end in, before it counts as lingering


class Worker:
    def __init__(
        self,
        connection: Connection,
        lease: Lease,
        threads: Threads,
        deps: Any,
        routers: Mapping[str, Router],
        quarantine: Quarantine,
        routing: RoutingCode,
        tracing: Tracing | None,
    ) -> None:
        """`routers` are those of this process, by queue."""
        self._routers, self._quarantine, self._routing = routers, quarantine, routing
        self._connection, self._lease, self._threads, self._deps = connection, lease, threads, deps
        self._claims = Claims(connection)
        self._log = logger().bind()
        self.tasks = Tasks()
        self.timed = Tasks()  # bodies that have a timeout, and those that have outlived it
        self._transactions = Transactions(connection.store, lease, threads, self.timed)
        self._streams, self._interrupts = Streams(connection.store), Interrupts(connection.store)
        self._tracing = tracing
        self.draining = False

    def start(self) -> None:
        self.tasks.keep(forever(self._claims.give_up_idle))

    async def stop(self) -> None:
        """Once no body is left."""
        await self.tasks.cancel()
        await self._interrupts.stop()
        await self._streams.stop()

    async def handle(self, program: Program, job: Job) -> None:
        command = job.command
        view = command.view or await self._connection.cache.view(command)
        if view is None:
            return
        needs = {"turn": command.turn, "read": view.seq, "version": program.version}
        try:
            node = program.node(command.node)
            if not isinstance(node, WorkSpec):
                raise Misfit(f"the node {node.name!r} no longer has a body")
            loaded = await self._routing.for_step(job, partial(program.load, view))
        except Misfit as misfit:
            if job.follows is None:  # otherwise the command is yet to come, and finds the same
                await self._routing.stall(stall(command.run, command.step, misfit, **needs))
            return
        effect = {"effect": node.effect}
        if node.transactional:
            needs["transactional"] = True
        intent = Append(command.run, "claim", command.step, effect, None, needs, job.follows)
        body = node.reconcile if command.task == "check" else node.body
        acts = node.effect != "none" or node.transactional
        permit = Permit(command.deaths, acts and command.task != "check")
        self._claims.hold(turn := _turn_id(command))
        try:  # it is claimed only once nothing can keep it from starting
            await self._quarantine.enter(permit)
            async with self._transactions.places if node.transactional else nullcontext():
                if body and not body.is_async:
                    await self._threads.reserve(permit)
                await self._claim(program, node, job, intent, view, loaded, permit)
        finally:
            self._claims.release(turn)
            self._threads.release(permit)
            self._quarantine.leave(permit)

    async def _claim(
        self,
        program: Program,
        node: WorkSpec,
        job: Job,
        intent: Append,
        view: View,
        loaded: tuple[Any, Any],
        permit: Permit,
    ) -> None:
        asked = await self._lease.valid()
        if self.draining:
            return
        [(claim, _, rows)] = await self._connection.store.append_all([intent])
        if claim is None or claim.type != "claim":
            return
        if permit.deaths and rows and (step := rows.steps.get(job.command.step)):
            self._quarantine.probation(permit, step.survived)
        state, item = loaded
        ctx = Context(
            run_id=claim.run,
            step=claim.step or "",
            attempt=claim.attempt or 1,
            item=item,
            error=view.error,
            deps=self._deps,
            usage=dict(view.usage or {}),
            _nonce=rows.run.nonce if rows else "",
            _state=view.state,
        )
        # A transaction on SQLite holds the one write lock, so no chunk could get past it.
        live = not (node.transactional and self._connection.store.database.local)
        stream = Stream(self._streams, claim, live=live)
        ctx._emit = stream.emit
        turn = Turn(program, node, view, claim, ctx, stream, job, permit, rows)
        with self._tracing.attempt(turn) if self._tracing else nullcontext():
            await self._attempt(turn, state, asked)

    async def _attempt(self, turn: Turn, state: Any, asked: float) -> None:
        node = turn.node
        body = node.reconcile if turn.check else node.body
        if not self._lease.held_since(asked):
            why = "its worker's lease lapsed before it could start"
            return await self._finish(turn, Outcome("unstarted", error=why))
        self._claims.begin(_turn_id(turn.job.command))
        if body is None:
            await self._finish(turn, Outcome("unknown"))
        elif node.transactional:
            self._report(turn, await self._transactions.attempt(turn, state))
        elif node.timeout is None:
            await self._finish(turn, self._read(turn, await self._call(turn, body, state)))
        else:
            await self._run_timed(turn, body, state, node.timeout)

    async def _call(self, turn: Turn, body: Body, state: Any) -> Returned:
        if body.is_async and turn.node.effect == "none" and not turn.check:
            self._interrupts.watch(turn)
        try:
            return await call(body, state, turn, self._threads)
        finally:
            self._interrupts.forget(turn)

    def _read(self, turn: Turn, returned: Returned) -> Outcome:
        return self._routing.run(turn.ctx.run_id, partial(turn.read, returned))

    async def _run_timed(self, turn: Turn, body: Body, state: Any, timeout: float) -> None:
        running = self.timed.spawn(self._call(turn, body, state))
        await asyncio.wait([running], timeout=timeout)
        if not running.done() and body.is_async:
            running.cancel()
            await asyncio.wait([running], timeout=_UNWIND)
        if running.done() and not running.cancelled():
            return await self._finish(turn, self._read(turn, running.result()))
        error, lingers = f"it timed out after {describe(timeout)}", not running.done()
        await self._finish(turn, Outcome("timeout", error=error, lingers=lingers))
        if lingers:
            self._claims.hold(held := _turn_id(turn.job.command))
            late = self.timed.spawn(self._finish_late(turn, running, error))
            late.add_done_callback(lambda _: self._claims.release(held))

    async def _finish_late(self, turn: Turn, running: asyncio.Task[Returned], why: str) -> None:
        await asyncio.wait([running])
        timeout = Outcome("timeout", error=why)
        await self._finish(
            turn, timeout if running.cancelled() else self._read(turn, running.result())
        )

    async def _finish(self, turn: Turn, outcome: Outcome) -> None:
        await turn.stream.close()
        append = turn.append(outcome)
        self._keep_cause(turn, outcome)
        submitted = self._connection.store.append_all([append])
        turn.job.vacate()  # so that the next step's claim shares this commit
        if router := self._routers.get(turn.program.queue):
            # An edge that killed the process now would lose this outcome. That would leave a tool
            # in doubt, or count against a suspect.
            at_stake = turn.node.effect == "once" or turn.job.command.deaths > 0
            router.route_ahead(append, turn.claim.seq, static_only=at_stake)
        await self._claims.see_logged(append, submitted)
        self._report(turn, outcome)

    def _keep_cause(self, turn: Turn, outcome: Outcome) -> None:
        if outcome.traceback and outcome.cause is not None:
            self._connection.causes.note(turn.ctx.run_id, outcome.traceback, outcome.cause)

    def _report(self, turn: Turn, outcome: Outcome) -> None:
        turn.outcome = outcome
        self._keep_cause(turn, outcome)
        ctx, node = turn.ctx, turn.node.name
        bound = {"run": ctx.run_id, "step": ctx.step, "attempt": ctx.attempt, "node": node}
        if outcome.traceback:
            bound["traceback"] = outcome.traceback
        if outcome.error is None:
            self._log.info("attempt ended", result=outcome.result, **bound)
        else:
            self._log.warning("attempt ended", result=outcome.result, error=outcome.error, **bound)


def _turn_id(command: Command) -> tuple[str, str, int]:
    return command.run, command.step, command.turn
