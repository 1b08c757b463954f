"""`decide`, with one graph's code and this process's clock, for the router and the step service."""

from functools import partial
from typing import NamedTuple

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.engine.routing import RoutingCode, Withheld
from plait.graph.flows.rounds import next_in_rounds
from plait.graph.outcomes import describe_error
from plait.graph.program import Program
from plait.machine.batch import Receipt
from plait.machine.decide import decide, stall
from plait.machine.fold import Fold
from plait.machine.lookahead import look_ahead, next_call, next_command
from plait.machine.rules import Misfit, RoutingFailed
from plait.protocol.errors import InvalidValue, Unavailable, UnknownRun
from plait.protocol.messages import Command
from plait.protocol.names import flow_of
from plait.protocol.requests import (
    CallsRequest,
    ConversionRequest,
    DecisionRequest,
    Due,
    LogRequest,
    OutcomeRequest,
    StallRequest,
)
from plait.tasks import Tasks


class Sequel(NamedTuple):
    fold: Fold  # as it will be after an outcome
    request: LogRequest
    step: tuple[str, Command] | None  # and its queue, if the request opens just this one


class Decider:
    def __init__(self, connection: Connection, program: Program, routing: RoutingCode) -> None:
        self._connection, self.program, self._routing = connection, program, routing
        self._complaints: dict[str, None] = {}
        self.tasks = Tasks()

    def decide(self, fold: Fold) -> DecisionRequest | ConversionRequest | StallRequest | None:
        """It runs the user's routing code, so call it through `RoutingCode`."""
        run, program, seals = fold.run, self.program, self._connection.signer is not None
        if (run.graph, run.version) != (program.name, program.version):
            return None
        try:
            decision = decide(fold, program, self._connection.store.now(), seals=seals)
        except Withheld:
            raise
        except Exception as error:
            self.complain(run.id, error)
            return stall(
                run.id, run.decisions, Misfit(f"routing it raised {describe_error(error)}")
            )
        if not seals and run.sealing and (decision or run.unsealed):
            logger().warning("this router has no signing key for a signed run", run=run.id)
        return decision

    def ahead(self, outcome: OutcomeRequest, claimed: int, *, static_only: bool) -> Sequel | None:
        """What follows this outcome. With `static_only`, only if that takes no code of a user's."""
        flow = flow_of(outcome.step)
        if static_only and not (flow or self.program.has_one_way_on(outcome.node)):
            return None
        fold = self._connection.cache.use(outcome.run, claimed)
        if not (fold and (ahead := look_ahead(fold, outcome))):
            return None
        try:
            work = partial(self._plan, ahead, flow) if flow else partial(self._route, ahead)
            sequel = self._routing.run(outcome.run, work, 0 if static_only else None)
        except Withheld:
            return None
        self.checkpoint(fold)
        return sequel

    def _route(self, fold: Fold) -> Sequel | None:
        decision = self.decide(fold)
        if not isinstance(decision, DecisionRequest):
            return None
        return Sequel(fold, decision, next_command(fold, decision))

    def _plan(self, fold: Fold, flow: str) -> Sequel | None:
        """Whatever is unusual is left to the wait role."""
        program, rounds = self.program, self.program.declared.rounds
        if rounds is None or fold.run.shape != program.fingerprint:
            return None
        due = Due(flow, fold.steps[flow].turn, fold.run.seq, program.version)
        try:
            request, view = next_in_rounds(program, rounds, fold, due)
        except (Misfit, RoutingFailed, InvalidValue):
            return None
        calls = isinstance(request, CallsRequest) and next_call(fold, request, view)
        return Sequel(fold, request, calls or None)

    def checkpoint(self, fold: Fold) -> None:
        if self._connection.cache.needs_checkpoint(fold):
            self.tasks.spawn(self._connection.cache.checkpoint(fold))

    def complain(self, run: str, error: BaseException) -> None:
        """Once for each run, although the sweeper keeps offering it."""
        if run not in self._complaints and not isinstance(error, UnknownRun | Unavailable):
            logger().error("a run cannot be routed", run=run, error=repr(error))
            self._complaints[run] = None
            if len(self._complaints) > 10_000:
                del self._complaints[next(iter(self._complaints))]


def warn_of_failures(receipt: Receipt) -> None:
    """Tell this process's own log of a stall, or of routing code that raised."""
    if (event := receipt.event) and event.type == "stall":
        logger().warning("this code does not fit a run", run=event.run, **event.payload)
    elif event and event.type == "decision" and b"tracebacks" in event.payload_bytes:
        payload = event.payload
        if traceback := payload.get("tracebacks", {}).get("run"):
            error = payload["errors"]["run"]
            logger().warning("routing failed", run=event.run, error=error, traceback=traceback)
