"""The wait role: it opens waits, fires their timers, starts and collects children, and runs flows.

None of that has an effect outside the log, so it needs no claims.
"""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial, wraps
from typing import Any

from msgspec.structs import replace

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Job
from plait.engine.flows import CaughtUp, Flows, is_current
from plait.engine.questions import open_question
from plait.engine.routing import RoutingCode
from plait.engine.steps import StepService
from plait.graph.flows.returns import Returns, returns
from plait.graph.flows.rounds import next_in_rounds
from plait.graph.flows.turns import next_request
from plait.graph.json_checks import field_value
from plait.graph.nodes import ChildSpec, FlowSpec, NodeSpec, RoundsSpec, WaitSpec
from plait.graph.outcomes import describe_error
from plait.graph.plain import plain_data
from plait.graph.program import Program
from plait.graph.starts import start_request
from plait.graph.watch import announce, caught
from plait.machine.children import check_child_id
from plait.machine.decide import check_fit, stall
from plait.machine.fold import Fold
from plait.machine.journal import LoggedCall
from plait.machine.rules import Misfit, RoutingFailed
from plait.protocol.durations import seconds
from plait.protocol.errors import InvalidValue
from plait.protocol.messages import Command, View
from plait.protocol.names import UNDO, check_key, check_name, flow_of, step_ref
from plait.protocol.patches import Patch, apply
from plait.protocol.records import Question
from plait.protocol.requests import (
    CallsRequest,
    CancelRequest,
    CollectRequest,
    Due,
    LogRequest,
    QuestionRequest,
    TimeoutRequest,
)
from plait.protocol.shape import answer_update
from plait.protocol.values import clean_text

Fit = Callable[[Any], dict[str, Any]]
"""Turns a value into the content of an answer. Raises `InvalidValue` if it does not fit."""


class Waiter:
    def __init__(
        self,
        connection: Connection,
        programs: Mapping[tuple[str, str], Program],
        routing: RoutingCode,
        flows: Flows,
        steps: StepService,
    ) -> None:
        self._connection, self._programs, self._routing = connection, programs, routing
        self._flows, self._steps = flows, steps

    async def handle(self, program: Program, job: Job) -> None:
        store, command = self._connection.store, job.command
        if command.task == "expire":
            await store.append(TimeoutRequest(command.run, None, command.step))
        elif view := command.view or await self._connection.cache.view(command):
            due = Due.of(command, view, program.version)
            try:
                if program.is_closure(command):
                    return await self._handle_flow(program, job)
                node = program.node(command.node)
                if isinstance(node, FlowSpec):
                    return await self._handle_flow(program, job)
                if isinstance(node, RoundsSpec):
                    return await self._handle_rounds(program, node, job)
                fold = await self._to_collect(command)
                request = await self._routing.for_step(
                    job, lambda: self._next(program, command, view, fold)
                )
            except Misfit as misfit:
                return await self._routing.stall(program, stall(command.run, due, misfit))
            except (RoutingFailed, InvalidValue) as error:
                request = CollectRequest(command.run, _failure(command.run, error), due, False)
            await self._log(program, job, request, partial(_patch_for, program, command.node, view))

    async def _log(self, program: Program, job: Job, request: LogRequest, fit: Fit) -> None:
        if not isinstance(request, QuestionRequest):
            await self._connection.store.append(request)
            return

        async def watched(value: Any) -> dict[str, Any]:
            return await self._routing.for_step(job, partial(fit, value))

        try:
            await open_question(self._connection, program, request, job.command.node, watched)
        except Misfit as misfit:  # a validator is known to kill its process
            await self._routing.stall(program, stall(request.run, request.due, misfit))

    async def _handle_flow(self, program: Program, job: Job) -> None:
        """A turn of a flow, or a wait that it has asked for."""
        command = job.command
        async with self._flows.caught_up(program, job) as flow:
            if flow is None:
                return
            work = partial(_next_in_flow, program, command, flow)
            request = self._routing.run(command.run, work)
            if isinstance(request, CallsRequest):
                await self._steps.schedule_calls(flow.fold, request, flow.view)
                return
            if not flow_of(command.step):
                self._flows.forget(command.run, command.step)
                if "traceback" in (failure := request.payload or {}):
                    logger().warning("a flow failed", run=command.run, **failure)
            returns = flow.call(command.step)[1] if flow_of(command.step) else None
        await self._log(program, job, request, partial(_result_for, command.node, returns))

    async def _handle_rounds(self, program: Program, node: RoundsSpec, job: Job) -> None:
        command = job.command
        fold = await self._connection.cache.fold(command.run, command.seq)

        def plan() -> tuple[CallsRequest | CollectRequest, View] | None:
            if not is_current(fold, command, program):
                return None
            if fold.run.shape != program.fingerprint:  # no router sees the run between its calls
                check_fit(fold, program)
            due = Due(command.step, command.turn, fold.run.seq, program.version)
            return next_in_rounds(program, node, fold, due)

        match await self._routing.for_step(job, plan):
            case CallsRequest() as request, view:
                await self._steps.schedule_calls(fold, request, view)
            case CollectRequest() as request, _:
                await self._connection.store.append(request)

    async def _to_collect(self, command: Command) -> Fold | None:
        """The run itself, if the step has an answer to check, or else its child."""
        if command.task != "collect":
            return None
        fold = await self._connection.cache.fold(command.run, command.seq)
        step = fold.steps.get(command.step)
        return (
            await self._connection.cache.fold(_child_id(command)) if step and step.child else fold
        )

    def _next(
        self, program: Program, command: Command, view: View, fold: Fold | None
    ) -> LogRequest:
        node, due = program.node(command.node), Due.of(command, view, program.version)
        if node.called and not flow_of(command.step):
            raise Misfit(f"the node {node.name!r} is now a flow's call")
        if node.called and isinstance(node, WaitSpec):
            logged = fold.flows.call(command.step) if fold else None
            answer_type = returns(node.answer, node.name)
            return _ask_for_flow(program, node, answer_type, command, view, logged)
        if fold and fold.run.id == command.run:
            return _check_answer(program, node, command, view, fold.offers.get(command.step, []))
        if isinstance(node, WaitSpec):
            return _question(program, node, command, view, _is_exact(program, node))
        if not isinstance(node, ChildSpec):
            raise Misfit(f"the node {node.name!r} is no longer a wait or a child")
        child = _child_id(command)
        if fold is not None:
            return self._collected(program, node, view, fold, due, command.run)
        if node.duty == "undo":
            return CancelRequest(child, None, undo=True, parent=due)
        check_child_id(child)
        input = node.input and program.evaluate(node.input, view, "input=")
        graph = self._programs[node.graph.name, node.graph.version]
        announce(f"a validator or default of the child {node.name!r}")
        try:
            # Its nonce follows from its parent's.
            start = start_request(child, graph, input, b"", program.max_value)
            labels = {"labels": view.labels} if view.labels else {}
            return replace(start, payload={**(start.payload or {}), **labels}, parent=due)
        except BaseException as error:  # the schema's own validators may raise anything
            why = f"the child's input: {describe_error(error)}"
            raise RoutingFailed(why, caught(error)) from None

    def _collected(
        self, program: Program, node: ChildSpec, view: View, child: Fold, due: Due, run: str
    ) -> CollectRequest:
        """A call's child is paid for by its parent, once: when its step closes."""
        used = {"child_usage": child.usage} if node.called and child.usage else {}
        try:
            return CollectRequest(run, self._collect(program, node, view, child) | used, due, True)
        except RoutingFailed as error:
            failure = _failure(run, error) | (used if "error" in node.exits else {})
            return CollectRequest(run, failure, due, succeeded=False)

    def _collect(self, program: Program, node: ChildSpec, view: View, fold: Fold) -> dict[str, Any]:
        if fold.run.end != "completed":
            how = "could not be undone" if fold.run.undo_failed else f"is {fold.run.status}"
            why = f": {fold.error}" if fold.error else ""
            raise RoutingFailed(f"its child run {fold.run.id} {how}{why}", fold.traceback)
        if (output := node.output) is None:
            return {}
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
        return {"patch": patch}


def _failure(run: str, error: Exception) -> dict[str, Any]:
    failure = {"error": str(error)}
    if isinstance(error, RoutingFailed) and error.traceback:
        failure["traceback"] = error.traceback
        logger().warning("routing failed", run=run, **failure)
    return failure


def _child_id(command: Command) -> str:
    return step_ref(command.run, command.step.removesuffix(UNDO))


def _next_in_flow(program: Program, command: Command, flow: CaughtUp) -> LogRequest:
    due = Due.of(command, flow.view, program.version)
    if not flow_of(command.step):
        return next_request(flow.execution, flow.fold, flow.view, due)
    node, returns = flow.call(command.step)
    assert isinstance(node, WaitSpec) and returns
    logged = flow.execution.journal.calls[command.step]
    return _ask_for_flow(program, node, returns, command, flow.view, logged)


def _ask_for_flow(
    program: Program,
    node: WaitSpec,
    returns: Returns,
    command: Command,
    view: View,
    logged: LoggedCall | None,
) -> LogRequest:
    """The question, or what comes of an answer that has yet to be checked."""
    if command.task != "collect":
        return _question(program, node, command, view, returns.is_exact)
    due, answer = Due.of(command, view, program.version), logged and logged.result
    try:
        _result_for(node.name, returns, answer)
    except InvalidValue as why:
        return QuestionRequest(command.run, {"problem": str(why)}, due, Question(again=True))
    return CollectRequest(command.run, {"result": answer}, due, succeeded=True)


def _result_for(name: str, returns: Returns | None, answer: Any) -> dict[str, Any]:
    """The `Fit` of a flow's question."""
    assert returns
    announce(f"a validator of the answer to {name!r}")
    try:
        returns.read(answer)
    except BaseException as error:  # the type's own validators may raise anything
        why = str(error) if isinstance(error, InvalidValue) else describe_error(error)
        raise InvalidValue(clean_text(why.removeprefix("the stored state: "))) from None
    return {"value": answer}


def _patch_for(program: Program, name: str, view: View, answer: Any) -> dict[str, Any]:
    """The `Fit` of a wait node."""
    shape = program.shape
    if "into" not in (node := shape["nodes"][name]):
        return {"value": answer}
    [(field, value)] = answer_update(node, answer).items()
    value = field_value(shape["state"], field, value, program.max_value)
    patch = [[shape["reducers"][field], field, value]]
    if flaw := program.flaw(apply(view.state, [patch]), patch):
        raise InvalidValue(flaw.why.removeprefix("the stored state: "))
    return {"patch": patch}


def _question(
    program: Program, node: WaitSpec, command: Command, view: View, exact: bool
) -> QuestionRequest:
    payload: dict[str, Any] = {}
    allow = deadline = within = None
    if node.ask:
        asked = {"question": program.evaluate(node.ask, view, "ask=")}
        payload = plain_data(asked, "the question", program.max_value)
    if node.key:
        payload["key"] = check_key(program.evaluate(node.key, view, "key="))
    if node.allow and (roles := program.evaluate(node.allow, view, "allow=")) != "*":
        roles = roles if isinstance(roles, list | tuple | set | frozenset) else [roles]
        if not roles:
            raise InvalidValue("allow= gave no role, so nobody could answer; give at least one")
        allow = sorted(check_name(role, "A role in allow=") for role in roles)
    match node.until and program.evaluate(node.until, view, "its deadline"):
        case datetime() as moment if moment.utcoffset() is None:
            raise InvalidValue("its deadline has no time zone; give the datetime a tzinfo")
        case datetime() as moment:
            deadline = moment.timestamp()
        case None if node.style != "sleep":
            pass
        case duration:
            within = seconds(_not_past(duration), "its duration")
    question = Question(
        sleep=node.style == "sleep",
        drain=node.style == "drain",
        mailbox=node.mailbox,
        exact=node.style != "sleep" and exact,
        allow=allow,
        deadline=deadline,
        keyed=node.key is not None,
    )
    due = Due.of(command, view, program.version)
    return QuestionRequest(command.run, payload, due, question, within)


def _is_exact(program: Program, node: WaitSpec) -> bool:
    owner = program.node(node.mailbox) if node.mailbox else node
    into = owner.into if isinstance(owner, WaitSpec) else None
    return into is None or program.schema.is_exact(into)


def _check_answer(
    program: Program, node: NodeSpec, command: Command, view: View, offers: list[Patch]
) -> LogRequest:
    """A drain goes on without the signals that do not fit. Any other wait opens again."""
    if misfit := program.flaw(view.state, []):  # no answer is to blame for that
        raise Misfit(f"its state does not fit the schema: {misfit.why}", misfit.traceback)
    state, accepted, problems = view.state, [], []
    for patch in offers:
        if flaw := program.flaw(later := apply(state, [patch]), patch):
            problems.append(flaw.why.removeprefix("the stored state: "))
        else:
            state = later
            accepted += patch
    problem = {"problem": clean_text("; ".join(problems))} if problems else {}
    due = Due.of(command, view, program.version)
    if problem and not (isinstance(node, WaitSpec) and node.style == "drain"):
        return QuestionRequest(command.run, problem, due, Question(again=True))
    return CollectRequest(command.run, {"patch": accepted, **problem}, due, succeeded=True)


def _not_past(duration: Any) -> Any:
    """A time left that has run out, worked out from the state, means now."""
    try:
        return max(duration, duration * 0)
    except TypeError:
        return duration
