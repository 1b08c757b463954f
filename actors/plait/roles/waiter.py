"""The wait role: it opens waits, fires their timers, and starts and collects children.

None of that has an effect outside the log, so it needs no claims.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from plait.core.appends import Append
from plait.core.decide import stall
from plait.core.durations import seconds
from plait.core.errors import InvalidValue
from plait.core.messages import Command, View
from plait.core.names import UNDO, check_name, step_ref
from plait.core.rules import Misfit, RoutingFailed
from plait.graph.nodes import ChildSpec, WaitSpec
from plait.graph.outcomes import describe_error
from plait.graph.plain import plain_data
from plait.graph.program import Program
from plait.graph.starts import start_append
from plait.wire import Wire


class Waiter:
    def __init__(self, wire: Wire, programs: Mapping[tuple[str, str], Program]) -> None:
        self._wire, self._programs = wire, programs

    async def handle(self, program: Program, command: Command, *_: object) -> None:
        log = self._wire.log
        if command.task == "expire":
            await log.append(Append(command.run, "timeout", command.step))
        elif view := command.view or await self._wire.history.view(command):
            needs = {"turn": command.turn, "read": view.seq, "version": program.version}
            try:
                append = await self._next(program, command, view)
            except Misfit as misfit:
                append = stall(command.run, command.step, str(misfit))
            except (RoutingFailed, InvalidValue) as error:
                append = _outcome(command, "fail", {"error": str(error)})
            append.needs = {**append.needs, **needs}
            await log.append(append)

    async def _next(self, program: Program, command: Command, view: View) -> Append:
        node = program.node(command.node)
        if isinstance(node, WaitSpec):
            return _question(program, node, command, view)
        if not isinstance(node, ChildSpec):
            raise Misfit(f"the node {node.name!r} is no longer a wait or a child")
        child = step_ref(command.run, command.step.removesuffix(UNDO))
        if command.task == "collect":
            return await self._collect(program, node, command, view, child)
        if node.duty == "undo":
            return Append(child, "cancel", data={"undo": True})
        input = node.input and program.evaluate(node.input, view, "input=")
        graph = self._programs[node.graph.name, node.graph.version]
        try:
            return start_append(child, graph, input, self._wire.log.random(12), program.max_value)
        except Exception as error:  # the schema's own validators may raise anything
            raise RoutingFailed(f"the child's input: {describe_error(error)}") from None

    async def _collect(
        self, program: Program, node: ChildSpec, command: Command, view: View, child: str
    ) -> Append:
        fold = await self._wire.history.fold(child)
        if fold.run.end != "completed":
            how = "could not be undone" if fold.run.undo_failed else f"is {fold.run.status}"
            why = f": {fold.error}" if fold.error else ""
            raise RoutingFailed(f"its child run {child} {how}{why}")
        if (output := node.output) is None:
            return _outcome(command, "success", {})
        # The child may be of an older version, whose state today's schema has to fit.
        graph = self._programs.get((fold.run.graph, fold.run.version))
        graph = graph or self._programs[node.graph.name, node.graph.version]
        _, item = program.load(view)
        patch = graph.evaluate(
            lambda state, _: program.schema.patch(output(state, item), view.state, graph.max_value),
            View(fold.run.seq, fold.state),
            "output=",
        )
        return _outcome(command, "success", {"patch": patch})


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
