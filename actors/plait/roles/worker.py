"""A worker for nodes that have a body: claim, run, log the outcome."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Final

from plait.core.appends import Append, Place
from plait.core.decide import stall
from plait.core.durations import describe
from plait.core.messages import Command, View
from plait.core.rules import Misfit
from plait.diagnostics import logger
from plait.graph.context import Context
from plait.graph.nodes import Body, WorkSpec
from plait.graph.program import Program
from plait.roles.bodies import Outcome, Turn, call
from plait.roles.consumer import Vacate
from plait.roles.interrupts import Interrupts
from plait.roles.lease import Lease
from plait.roles.router import Router
from plait.roles.routing import run_routing
from plait.roles.streams import Stream, Streams
from plait.roles.threads import Returned, Threads
from plait.roles.tracing import Tracing
from plait.roles.transactions import Transactions
from plait.wire import Wire
from plait.wire.tasks import Tasks

# A step that has lost this many workers may be what kills them. Such steps run one at a time, so
# that the guilty one does not use up the losses of the others.
SUSPECT_LOSSES: Final = 5
_UNWIND: Final = 0.1  # the time that a cancelled body has to end in, before it counts as lingering


class Worker:
    def __init__(
        self, wire: Wire, lease: Lease, threads: Threads, deps: Any, routers: Mapping[str, Router]
    ) -> None:
        """`routers` are those of this process, by queue."""
        self._routers = routers
        self._wire, self._lease, self._threads, self._deps = wire, lease, threads, deps
        self._suspect = asyncio.Lock()
        self._log = logger().bind()
        self.timed = Tasks()  # bodies that have a timeout, and those that have outlived it
        self._transactions = Transactions(wire.log, lease, threads, self.timed)
        self._streams, self._interrupts = Streams(wire.log), Interrupts(wire.log)
        self._tracing = Tracing.if_on(wire.settings.namespace)
        self.draining = False

    async def stop(self) -> None:
        """Once no body is left."""
        await self._interrupts.stop()
        await self._streams.stop()

    async def handle(
        self, program: Program, command: Command, vacate: Vacate, follows: Place | None
    ) -> None:
        if command.losses < SUSPECT_LOSSES:
            return await self._take(program, command, vacate, follows)
        async with self._suspect:
            await self._take(program, command, vacate, follows)

    async def _take(
        self, program: Program, command: Command, vacate: Vacate, follows: Place | None
    ) -> None:
        view = command.view or await self._wire.history.view(command)
        if view is None:
            return
        needs = {"turn": command.turn, "read": view.seq, "version": program.version}
        try:
            node = program.node(command.node)
            if not isinstance(node, WorkSpec):
                raise Misfit(f"the node {node.name!r} no longer has a body")
            state, item = run_routing(self._wire, command.run, lambda: program.load(view))
        except Misfit as misfit:
            if follows is None:  # otherwise the command is yet to come, and finds the same
                await self._wire.log.append(stall(command.run, command.step, misfit, **needs))
            return
        effect = {"effect": node.effect}
        intent = Append(command.run, "claim", command.step, effect, None, needs, follows)
        # It is claimed only once there is room for its transaction.
        async with self._transactions.places if node.transactional else nullcontext():
            await self._claim(program, node, intent, view, state, item, vacate)

    async def _claim(
        self,
        program: Program,
        node: WorkSpec,
        intent: Append,
        view: View,
        state: Any,
        item: Any,
        vacate: Vacate,
    ) -> None:
        asked = await self._lease.valid()
        if self.draining:
            return
        [(claim, _, rows)] = await self._wire.log.append_all([intent])
        if claim is None or claim.type != "claim":
            return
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
        live = not (node.transactional and self._wire.log.database.local)
        stream = Stream(self._streams, claim, live=live)
        ctx._emit = stream.emit
        turn = Turn(program, node, view, claim, ctx, stream, vacate, rows)
        with self._tracing.attempt(turn) if self._tracing else nullcontext():
            await self._attempt(turn, state, asked)

    async def _attempt(self, turn: Turn, state: Any, asked: float) -> None:
        node = turn.node
        body = node.reconcile if turn.check else node.body
        if not self._lease.held_since(asked):
            outcome = Outcome("unstarted", error="its worker's lease lapsed before it could start")
        elif body is None:
            outcome = Outcome("unknown")
        elif node.transactional:
            return self._report(turn, await self._transactions.attempt(turn, state))
        elif node.timeout is None:
            outcome = turn.read(await self._call(turn, body, state))
        else:
            return await self._run_timed(turn, body, state, node.timeout)
        await self._finish(turn, outcome)

    async def _call(self, turn: Turn, body: Body, state: Any) -> Returned:
        if body.is_async and turn.node.effect == "none" and not turn.check:
            self._interrupts.watch(turn)
        try:
            return await call(body, state, turn, self._threads)
        finally:
            self._interrupts.forget(turn)

    async def _run_timed(self, turn: Turn, body: Body, state: Any, timeout: float) -> None:
        running = self.timed.spawn(self._call(turn, body, state))
        await asyncio.wait([running], timeout=timeout)
        if not running.done() and body.is_async:
            running.cancel()
            await asyncio.wait([running], timeout=_UNWIND)
        if running.done() and not running.cancelled():
            return await self._finish(turn, turn.read(running.result()))
        error, lingers = f"it timed out after {describe(timeout)}", not running.done()
        await self._finish(turn, Outcome("timeout", error=error, lingers=lingers))
        if lingers:
            self.timed.spawn(self._finish_late(turn, running, error))

    async def _finish_late(self, turn: Turn, running: asyncio.Task[Returned], why: str) -> None:
        await asyncio.wait([running])
        late = Outcome("timeout", error=why) if running.cancelled() else turn.read(running.result())
        await self._finish(turn, late)

    async def _finish(self, turn: Turn, outcome: Outcome) -> None:
        await turn.stream.close()
        append = turn.append(outcome)
        self._keep_cause(turn, outcome)
        logged = self._wire.log.append_all([append])
        turn.vacate()  # so that the next step's claim shares this commit
        if router := self._routers.get(turn.program.queue):
            router.route_ahead(append, turn.claim.seq)
        await logged
        self._report(turn, outcome)

    def _keep_cause(self, turn: Turn, outcome: Outcome) -> None:
        if outcome.traceback and outcome.cause is not None:
            self._wire.causes.note(turn.ctx.run_id, outcome.traceback, outcome.cause)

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
