"""A worker for nodes that have a body: claim, run, log the outcome."""

import asyncio
from typing import Any, Final

from plait.core.appends import Append
from plait.core.decide import stall
from plait.core.durations import describe
from plait.core.events import Event
from plait.core.messages import Command, View
from plait.core.rules import Misfit
from plait.diagnostics import logger
from plait.graph.context import Context
from plait.graph.nodes import Body, WorkSpec
from plait.graph.program import Program
from plait.roles.bodies import Outcome, call, read_outcome
from plait.roles.lease import Lease
from plait.roles.threads import Returned, Threads
from plait.wire import Wire
from plait.wire.tasks import Tasks

# A step that has lost this many workers may be what kills them. Such steps run one at a time, so
# that the guilty one does not use up the losses of the others.
SUSPECT_LOSSES: Final = 5
_UNWIND: Final = 0.1  # the time that a cancelled body has to end in, before it counts as lingering


class Worker:
    def __init__(self, wire: Wire, lease: Lease, threads: Threads, deps: Any) -> None:
        self._wire, self._lease, self._threads, self._deps = wire, lease, threads, deps
        self._suspect = asyncio.Lock()
        self._log = logger()
        self.timed = Tasks()  # bodies that have a timeout, and those that have outlived it
        self.draining = False

    async def handle(self, program: Program, command: Command) -> None:
        if command.losses < SUSPECT_LOSSES:
            return await self._take(program, command)
        async with self._suspect:
            await self._take(program, command)

    async def _take(self, program: Program, command: Command) -> None:
        view = command.view or await self._wire.history.view(command)
        if view is None:
            return
        needs = {"turn": command.turn, "read": view.seq}
        try:
            node = program.node(command.node)
            if not isinstance(node, WorkSpec):
                raise Misfit(f"the node {node.name!r} no longer has a body")
            state, item = program.load(view)
        except Misfit as misfit:
            await self._wire.log.append(stall(command.run, command.step, str(misfit), **needs))
            return
        asked = await self._lease.valid()
        if self.draining:
            return
        intent = Append(command.run, "claim", command.step, {"effect": node.effect}, None, needs)
        claim, _, nonce = await self._wire.log.append(intent)
        if claim is None or claim.type != "claim":
            return
        ctx = Context(
            claim.run, command.step, claim.attempt or 1, item, view.error, self._deps, nonce
        )
        turn = _Turn(program, node, view, claim, ctx)
        body = node.reconcile if turn.check else node.body
        if not self._lease.held_since(asked):
            outcome = Outcome("unstarted", error="its worker's lease lapsed before it could start")
        elif body is None:
            outcome = Outcome("unknown")
        elif node.timeout is None:
            outcome = turn.read(await call(body, state, ctx, self._threads))
        else:
            return await self._run_timed(turn, body, state, node.timeout)
        await self._finish(turn, outcome)

    async def _run_timed(self, turn: "_Turn", body: Body, state: Any, timeout: float) -> None:
        running = self.timed.spawn(call(body, state, turn.ctx, self._threads))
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

    async def _finish_late(self, turn: "_Turn", running: asyncio.Task[Returned], why: str) -> None:
        await asyncio.wait([running])
        late = Outcome("timeout", error=why) if running.cancelled() else turn.read(running.result())
        await self._finish(turn, late)

    async def _finish(self, turn: "_Turn", outcome: Outcome) -> None:
        await self._wire.log.append(turn.append(outcome))
        ctx, node = turn.ctx, turn.node.name
        bound = {"run": ctx.run_id, "step": ctx.step, "attempt": ctx.attempt, "node": node}
        if outcome.error is None:
            self._log.info("attempt ended", result=outcome.result, **bound)
        else:
            self._log.warning("attempt ended", result=outcome.result, error=outcome.error, **bound)


class _Turn:
    def __init__(
        self, program: Program, node: WorkSpec, view: View, claim: Event, ctx: Context
    ) -> None:
        self.program, self.node, self.view, self.claim, self.ctx = program, node, view, claim, ctx
        self.check = "check" in claim.data

    def read(self, returned: Returned) -> Outcome:
        return read_outcome(self.program, self.node, self.view, returned, check=self.check)

    def append(self, outcome: Outcome) -> Append:
        data = {"turn": self.claim.data["turn"], "result": outcome.result}
        if self.check:
            data["check"] = True
        if outcome.lingers:
            data["lingers"] = True
        if outcome.after is not None:
            data["after"] = outcome.after
        parts = {"patch": outcome.patch, "error": outcome.error, "facts": self.ctx._facts}
        payload = {name: part for name, part in parts.items() if part}
        needs = {"node": self.node.name, "attempt": self.ctx.attempt}
        return Append(self.ctx.run_id, "outcome", self.ctx.step, data, payload, needs)
