"""Calling a body, and reading what came of it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from plait.dispatch.consumer import Job
from plait.engine.exits import IN_A_BODY
from plait.engine.quarantine import Permit
from plait.engine.streams import Stream, streamed
from plait.engine.threads import Returned, Threads
from plait.graph.context import Context
from plait.graph.nodes import Body, WorkSpec
from plait.graph.outcomes import NOT_DONE, Fail, Retry, describe_error
from plait.graph.program import Program
from plait.graph.relays import await_returned, why_unsure
from plait.graph.tracebacks import format_traceback, user_error
from plait.graph.watch import announce
from plait.machine.transitions import Rows
from plait.protocol.events import Event
from plait.protocol.messages import View
from plait.protocol.patches import Patch
from plait.protocol.requests import Append


class Outcome(NamedTuple):
    result: str
    patch: Patch | None = None
    error: str | None = None
    after: float | None = None
    lingers: bool = False
    traceback: str | None = None
    cause: BaseException | None = None

    def caused_by(self, error: BaseException) -> "Outcome":
        return self._replace(traceback=format_traceback(error), cause=user_error(error))


async def call(body: Body, state: Any, turn: "Turn", threads: Threads) -> Returned:
    """Whatever the body raises is its outcome. Only our own cancellation passes through."""
    ctx = turn.ctx
    if body.is_async:
        return await _in_a_task(lambda: body.call(state, ctx), turn)
    value, error = await threads.run(turn.permit, lambda: body.call(state, ctx))
    if inspect.isawaitable(value):
        return await _in_a_task(lambda: await_returned(value), turn)
    return value, error


async def _in_a_task(begin: Callable[[], Awaitable[Any]], turn: "Turn") -> Returned:
    """A body that cancels the task it runs in must not cancel the logging of its outcome."""

    async def caught() -> Returned:
        IN_A_BODY.set(True)
        try:
            return await begin(), None
        except asyncio.CancelledError:
            raise
        except BaseException as raised:
            return None, raised

    turn.task = asyncio.create_task(caught())
    try:
        return await turn.task
    except asyncio.CancelledError as raised:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return None, raised


def read_outcome(
    program: Program, node: WorkSpec, view: View, returned: Returned, *, check: bool
) -> Outcome:
    value, error = returned
    if error is not None:
        said, after = describe_error(error), error.after if isinstance(error, Retry) else None
        if check:  # whatever `reconcile` raises says nothing about the tool
            return Outcome("error", error=said, after=after)
        if node.effect != "none" and (why := why_unsure(error, node.fails_on)):
            return Outcome("error", error=f"{said.rstrip('.')}. {why}", after=after)
        if isinstance(error, Retry):
            return Outcome("retry", error=said, after=after)
        definite = isinstance(error, (Fail, *node.fails_on)) or node.kind == "compute"
        return Outcome("fail" if definite else "error", error=said)
    if check and value is None:
        return Outcome("unknown")
    if check and value is NOT_DONE:
        return Outcome("not_done")
    if node.duty == "hook":
        return Outcome("success")
    announce(program.validators)
    try:
        return Outcome("success", program.schema.patch(value, view.state, program.max_value))
    except BaseException as invalid:  # the schema's own validators may raise anything
        return Outcome("invalid", error=describe_error(invalid)).caused_by(invalid)


class Turn:
    def __init__(
        self,
        program: Program,
        node: WorkSpec,
        view: View,
        claim: Event,
        ctx: Context,
        stream: Stream,
        job: Job,
        permit: Permit,
        rows: Rows | None,
    ) -> None:
        self.program, self.node, self.view, self.claim, self.ctx = program, node, view, claim, ctx
        self.check = "check" in claim.data
        self.stream, self.job, self.permit, self._rows = stream, job, permit, rows
        self.task: asyncio.Task[Returned] | None = None  # in which an async body runs
        self.outcome: Outcome | None = None  # once it is logged
        self._interrupted = False

    def interrupt(self) -> None:
        self._interrupted = self.task is not None and self.task.cancel()

    def read(self, returned: Returned) -> Outcome:
        if self._interrupted and returned[1] is not None:
            return Outcome("interrupted")
        outcome = read_outcome(self.program, self.node, self.view, returned, check=self.check)
        return outcome if returned[1] is None else outcome.caused_by(returned[1])

    def append(self, outcome: Outcome) -> Append:
        data = {"turn": self.claim.data["turn"], "result": outcome.result}
        if self.check:
            data["check"] = True
        if outcome.lingers:
            data["lingers"] = True
        if outcome.after is not None:
            data["after"] = outcome.after
        parts = {"patch": outcome.patch, "error": outcome.error, "facts": self.ctx._facts}
        parts["traceback"] = outcome.traceback
        payload = {name: part for name, part in parts.items() if part}
        if outcome.result != "success":
            payload |= streamed(self.stream.text)
        needs = {"node": self.node.name, "attempt": self.ctx.attempt}
        if self.node.transactional:  # an attempt that was given up on must roll back
            needs["current"] = True
        ctx = self.ctx
        return Append(ctx.run_id, "outcome", ctx.step, data, payload, needs, basis=self._rows)
