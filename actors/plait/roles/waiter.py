"""The wait role: it opens waits, fires their timers, and starts and collects children.

None of that has an effect outside the log, so it needs no claims.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import wraps
from typing import Any

from plait.core.appends import Append
from plait.core.decide import stall
from plait.core.durations import seconds
from plait.core.errors import InvalidValue
from plait.core.fold import Fold
from plait.core.messages import Command, View
from plait.core.names import UNDO, check_name, step_ref
from plait.core.rules import Misfit, RoutingFailed
from plait.diagnostics import logger
from plait.graph.nodes import ChildSpec, WaitSpec
from plait.graph.outcomes import describe_error
from plait.graph.plain import plain_data
from plait.graph.program import Program
from plait.graph.starts import start_append
from plait.graph.watch import announce, caught
from plait.roles.consumer import Job
from plait.roles.routing import RoutingCode
from plait.wire import Wire


class Waiter:
    def __init__(
        self, wire: Wire, programs: Mapping[tuple[str, str], Program], routing: RoutingCode
    ) -> None:
        self._wire, self._programs, self._routing = wire, programs, routing

    async def handle(self, program: Program, job: Job) -> None:
        log, command = self._wire.log, job.command
        if command.task == "expire":
            await log.append(Append(command.run, "timeout", command.step))
        elif view := command.view or await self._wire.history.view(command):
            needs = {"turn": command.turn, "read": view.seq, "version": program.version}
            try:
                child = await self._child(command)
                append = await self._routing.for_step(
                    job, lambda: self._next(program, command, view, child)
                )
            except Misfit as misfit:
                return await self._routing.stall(stall(command.run, command.step, misfit, **needs))
            except (RoutingFailed, InvalidValue) as error:
                failure = {"error": str(error)}
                if isinstance(error, RoutingFailed) and error.traceback:
                    failure["traceback"] = error.traceback
                    logger().warning("routing failed", run=command.run, **failure)
                append = _outcome(command, "fail", failure)
            append.needs = {**append.needs, **needs}
            await log.append(append)

    async def _child(self, command: Command) -> Fold | None:
        """The child run, if it is there to be collected."""
        if command.task != "collect":
            return None
        return await self._wire.history.fold(_child_id(command))

    def _next(self, program: Program, command: Command, view: View, ended: Fold | None) -> Append:
        node = program.node(command.node)
        if isinstance(node, WaitSpec):
            return _question(program, node, command, view)
        if not isinstance(node, ChildSpec):
            raise Misfit(f"the node {node.name!r} is no longer a wait or a child")
        child = _child_id(command)
        if ended is not None:
            return self._collect(program, node, command, view, ended)
        if node.duty == "undo":
            return Append(child, "cancel", data={"undo": True})
        input = node.input and program.evaluate(node.input, view, "input=")
        graph = self._programs[node.graph.name, node.graph.version]
        announce(f"a validator or default of the child {node.name!r}")
        try:
            return start_append(child, graph, input, self._wire.log.random(12), program.max_value)
        except BaseException as error:  # the schema's own validators may raise anything
            why = f"the child's input: {describe_error(error)}"
            raise RoutingFailed(why, caught(error)) from None

    def _collect(
        self, program: Program, node: ChildSpec, command: Command, view: View, fold: Fold
    ) -> Append:
        if fold.run.end != "completed":
            how = "could not be undone" if fold.run.undo_failed else f"is {fold.run.status}"
            why = f": {fold.error}" if fold.error else ""
            raise RoutingFailed(f"its child run {fold.run.id} {how}{why}", fold.traceback)
        if (output := node.output) is None:
            return _outcome(command, "success", {})
        # The child may be of an older version, whose state today's schema has to fit.
        graph = self._programs.get((fold.run.graph, fold.run.version))
        graph = graph or self._programs[node.graph.name, node.graph.version]
        _, item = program.load(view)
        patch = graph.evaluate(
            wraps(output)(lambda state, _: output(state, item)),
            View(fold.run.seq, fold.state),
            "output=",
            lambda update: program.schema.patch(update, view.state, graph.max_value),
        )
        return _outcome(command, "success", {"patch": patch})


def _child_id(command: Command) -> str:
    return step_ref(command.run, command.step.removesuffix(UNDO))


def _question(program: Program, node: WaitSpec, command: Command, view: View) -> Append:
    data: dict[str, Any] = {node.style: True} if node.style in ("sleep", "drain") else {}
    payload, needs = None, {}
    if node.mailbox:
        data["mailbox"] = node.mailbox
    if node.ask:
        question = {"question": program.evaluate(node.ask, view, "ask=")}
        payload = plain_data(question, "the question", program.max_value)
    if node.allow and (roles := program.evaluate(node.allow, view, "allow=")) != "*":
        roles = roles if isinstance(roles, list | tuple | set | frozenset) else [roles]
        if not roles:
            raise InvalidValue("allow= gave no role, so nobody could answer; give at least one")
        data["allow"] = sorted(check_name(role, "A role in allow=") for role in roles)
    match node.until and program.evaluate(node.until, view, "its deadline"):
        case datetime() as moment if moment.utcoffset() is None:
            raise InvalidValue("its deadline has no time zone; give the datetime a tzinfo")
        case datetime() as moment:
            data["deadline"] = moment.timestamp()
        case None if node.style != "sleep":
            pass
        case duration:
            needs["within"] = seconds(_not_past(duration), "its duration")
    return Append(command.run, "question", command.step, data, payload, needs)


def _not_past(duration: Any) -> Any:
    """A time left that has run out, worked out from the state, means now."""
    try:
        return max(duration, duration * 0)
    except TypeError:
        return duration


def _outcome(command: Command, result: str, payload: dict[str, Any]) -> Append:
    data = {"turn": command.turn, "result": result}
    return Append(command.run, "outcome", command.step, data, payload)
