"""Calling a body, and reading what came of it."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

from plait.causes import Causes
from plait.dispatch.consumer import Job
from plait.engine.exits import IN_A_BODY
from plait.engine.quarantine import Permit
from plait.engine.steps import Grant, TurnReport, outcome_of
from plait.engine.streams import Stream
from plait.engine.threads import Returned, Threads
from plait.graph.context import Context, facts_of, requests_of, usage_of
from plait.graph.flows.returns import Returns
from plait.graph.nodes import Body, WorkSpec
from plait.graph.outcomes import NOT_DONE, Fail, Retry, WithResult, describe_error
from plait.graph.program import Program
from plait.graph.relays import await_returned, why_unsure
from plait.graph.step_state import StepState
from plait.graph.tracebacks import format_traceback, user_error
from plait.graph.watch import announce
from plait.hooks import BodyCall, Hooks
from plait.protocol.durations import describe
from plait.protocol.messages import View
from plait.protocol.names import flow_of
from plait.protocol.requests import OutcomeRequest

_TICK: Final = 0.001  # a timer may fire this much early
_FALSE: Final = (
    "it returned False. Return plait.NOT_DONE if the call did not happen, or annotate the "
    "call's function with `-> bool` if False is its result."
)


@dataclass(eq=False, slots=True)
class Turn:
    """One call of a Python body."""

    program: Program
    node: WorkSpec
    view: View
    grant: Grant
    ctx: Context
    stream: Stream
    job: Job
    permit: Permit
    causes: Causes
    returns: Returns | None  # the type of a call's result
    state: StepState
    task: asyncio.Task[Returned] | None = None  # in which an async body runs
    report: TurnReport | None = None  # once it is logged
    interrupted: bool = False

    @property
    def about(self) -> BodyCall:
        node, grant = self.node, self.grant
        place = (grant.run, grant.step, grant.node, self.ctx.key)
        return BodyCall(*place, node.kind, node.effect, node.transactional, grant.check)

    @property
    def is_interruptible(self) -> bool:
        """Whether stopping it at any `await` can do no harm."""
        node = self.node
        return node.body.is_async and node.effect == "none" and not node.transactional

    def abandon(self) -> None:
        self.ctx.cancelled = True
        if self.is_interruptible:
            self.interrupted = self.task is not None and self.task.cancel()

    async def await_body(self, running: asyncio.Task[Returned], limit: float | None) -> str | None:
        """Until it ends, or else has timed out. Then the body is told, and this gives the error."""
        self.stream.beat()
        timeout, heartbeat = math.inf if limit is None else limit, self.node.heartbeat or math.inf
        now = asyncio.get_running_loop().time
        deadline = now() + timeout

        def left() -> float:  # threads report by the system's clock, which may not be the loop's
            return min(deadline - now(), self.stream.heard + heartbeat - time.monotonic())

        while True:
            await asyncio.wait([running], timeout=None if left() == math.inf else max(left(), 0))
            if running.done():
                return None
            if left() <= _TICK:
                self.ctx.cancelled = True
                if deadline - now() <= _TICK:
                    return f"it timed out after {describe(timeout)}"
                return f"it timed out after {describe(heartbeat)} with no heartbeat"

    def read(self, returned: Returned) -> TurnReport:
        value, error = returned
        if error is not None:
            return (
                TurnReport("interrupted")
                if self.interrupted
                else self._caused(self._raised(error), error)
            )
        if self.grant.check and value is None:
            return TurnReport("unknown")
        if self.grant.check and value is NOT_DONE:
            return TurnReport("not_done")
        if self.grant.check and value is False and self.returns and not self.returns.is_bool:
            return TurnReport("error", error=_FALSE)  # as a result, it would say the opposite
        if self.node.duty == "hook" or (self.node.duty == "undo" and flow_of(self.grant.step)):
            return TurnReport("success")
        program = self.program
        announce(program.validators)
        try:
            if returns := self.returns:
                # `reconcile` has to return something in order to say that the call happened.
                value = None if self.grant.check and returns.is_none else value
                return TurnReport("success", value=returns.write(value, program.max_value))
            update, result = value if isinstance(value, WithResult) else (value, None)
            patch = program.schema.patch(update, self.view.state, program.max_value)
            return TurnReport("success", self.state.patch + patch, value=result)
        except BaseException as invalid:  # the schema's own validators may raise anything
            return self._caused(TurnReport("invalid", error=describe_error(invalid)), invalid)

    def outcome(self, report: TurnReport) -> OutcomeRequest:
        facts = facts_of(self.ctx)
        if requests_of(self.ctx):  # it was given up on in the middle of one
            facts = facts | {"usage": usage_of(self.ctx)}
        return outcome_of(self.grant, report, facts, self.stream.text)

    def _raised(self, error: BaseException) -> TurnReport:
        node, said = self.node, describe_error(error)
        after = error.after if isinstance(error, Retry) else None
        if self.grant.check:  # whatever `reconcile` raises says nothing about the tool
            return TurnReport("error", error=said, after=after)
        if node.effect != "none" and (why := why_unsure(error, node.fails_on)):
            return TurnReport("error", error=f"{said.rstrip('.')}. {why}", after=after)
        if isinstance(error, Retry):
            return TurnReport("retry", error=said, after=after)
        definite = isinstance(error, (Fail, *node.fails_on)) or node.kind == "compute"
        return TurnReport("fail" if definite else "error", error=said)

    def _caused(self, report: TurnReport, error: BaseException) -> TurnReport:
        traceback, cause = format_traceback(error), user_error(error)
        if traceback and cause is not None:
            self.causes.note(self.grant.run, traceback, cause)
        return report._replace(traceback=traceback)


async def call(body: Body, state: Any, turn: Turn, threads: Threads, hooks: Hooks) -> Returned:
    """Whatever the body raises is its outcome. Only our own cancellation passes through."""
    ctx = turn.ctx
    for before in hooks.before_body:
        before(turn.about)
    if body.is_async:
        returned = await _in_a_task(lambda: body.call(state, ctx), turn)
    else:
        returned = await threads.run(turn.permit, lambda: body.call(state, ctx))
        if inspect.isawaitable(value := returned[0]):
            returned = await _in_a_task(lambda: await_returned(value), turn)
    for after in hooks.after_body:
        after(turn.about, returned[1] is None)
    return returned


async def _in_a_task(begin: Callable[[], Awaitable[Any]], turn: Turn) -> Returned:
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
