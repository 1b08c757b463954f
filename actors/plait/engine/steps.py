"""The step service: claim a step, report its progress, complete it. All in plain data.

Whatever runs bodies is an *executor*, and reaches the log only through here. Between services, a
step takes three commits: its decision, its claim and its outcome. Where this process routes the
graph and has an executor with room, the service chains an outcome, the decision that follows from
it and the next claim, and they take one.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.engine.claims import Claims
from plait.engine.decider import Decider, warn_of_failures
from plait.engine.lease import Lease
from plait.engine.streams import Stream, Streams, streamed
from plait.machine.batch import Receipt
from plait.machine.fold import Fold
from plait.machine.lookahead import next_call, next_command
from plait.machine.rows import Rows
from plait.protocol.messages import Command, View
from plait.protocol.patches import Patch
from plait.protocol.records import Claim, Outcome, Result
from plait.protocol.requests import (
    CallsRequest,
    ClaimRequest,
    DecisionRequest,
    LogRequest,
    OutcomeRequest,
)
from plait.store.chunks import ChunkOrigin
from plait.store.writer import Proposal

Receipts = asyncio.Future[list[Receipt]]


class Grant(NamedTuple):
    """A claim that is in the log: the right to run one turn of a step."""

    run: str
    step: str
    node: str
    attempt: int
    turn: int
    check: bool  # this turn asks `reconcile`
    seq: int
    transactional: bool
    rows: Rows  # its run's, as the claim left them


class TurnReport(NamedTuple):
    """How a turn ended."""

    result: Result
    patch: Patch | None = None
    error: str | None = None
    after: float | None = None
    lingers: bool = False
    traceback: str | None = None
    value: Any = None  # a call has this in place of a patch


class Reservation(NamedTuple):
    """An executor's word that it can start a step at once."""

    claim: ClaimRequest
    start: Callable[[Receipts], None]  # given the commit whose last request is that claim


Reserve = Callable[[Command, bool], Reservation | None]
"""It is told whether an outcome is at stake, and then runs none of the user's code."""


class StepService:
    def __init__(self, connection: Connection, lease: Lease) -> None:
        self._store, self._cache, self._lease = connection.store, connection.cache, lease
        self._streams = Streams(connection.store)
        self.claims = Claims(connection)
        # Those of this process, by queue:
        self.deciders: dict[str, Decider] = {}
        self.executors: dict[str, Reserve] = {}

    async def stop(self) -> None:
        await self._streams.stop()

    def schedule(self, fold: Fold, decision: DecisionRequest) -> Receipts:
        """Commit a router's decision, with the claim of its step if that can start here."""
        reserved = self._reserve(next_command(fold, decision), at_stake=False)
        return self._commit([decision], reserved, fold.run.seq + 1, fold.rows)[1]

    def schedule_calls(self, fold: Fold, request: CallsRequest, view: View) -> Receipts:
        """Likewise for a flow's calls."""
        reserved = self._reserve(next_call(fold, request, view), at_stake=False)
        return self._commit([request], reserved, fold.run.seq + 1, fold.rows)[1]

    def claim(self, request: ClaimRequest) -> Receipts:
        """Ask only while the lease holds, and when nothing can keep the body from starting."""
        fold = self._cache.peek(request.run, request.due.read)
        return self._store.commit(self._store.propose(request, basis=fold.rows if fold else None))

    def begin(self, grant: Grant, asked: float) -> bool:
        """Whether the body may start, given when by the lease's clock its claim was asked for."""
        if held := self._lease.held_since(asked):
            self.claims.begin((grant.run, grant.step, grant.turn))
        return held

    def progress(self, grant: Grant) -> Stream:
        # A transaction on SQLite holds the one write lock, so no chunk could get past it.
        live = not (grant.transactional and self._store.database.local)
        source = ChunkOrigin(grant.run, grant.seq, grant.step, grant.turn)
        return Stream(self._streams, source, grant.node, grant.attempt, live=live)

    async def complete(self, grant: Grant, outcome: OutcomeRequest, *, at_stake: bool) -> None:
        """Returns once it is logged. If it is `at_stake`, no user code runs before that."""
        requests: list[LogRequest] = [outcome]
        reserved = at = None
        decider = self._store.hooks.shared_commits and self.deciders.get(grant.rows.run.queue)
        try:
            if decider and (ahead := decider.ahead(outcome, grant.seq, static_only=at_stake)):
                at, reserved = ahead.fold.run.seq, self._reserve(ahead.step, at_stake)
                requests.append(ahead.request)
        except Exception:  # which must not cost the outcome
            logger().exception("looking ahead failed", run=grant.run)
        proposal, receipts = self._commit(requests, reserved, at, grant.rows)
        await self.claims.see_logged(outcome, proposal.entries[0], receipts)

    def _reserve(self, step: tuple[str, Command] | None, at_stake: bool) -> Reservation | None:
        if step and step[0] in self.executors and self._store.hooks.shared_commits:
            return self.executors[step[0]](step[1], at_stake)
        return None

    def _commit(
        self, requests: list[LogRequest], reserved: Reservation | None, at: int | None, basis: Rows
    ) -> tuple[Proposal, Receipts]:
        chain = [*requests, reserved.claim] if reserved else requests
        proposal = self._store.propose(*chain, chained_at=at, basis=basis)
        receipts = self._store.commit(proposal)
        if isinstance(requests[-1], DecisionRequest) and requests[-1].payload:
            receipts.add_done_callback(_warn)
        if reserved:
            reserved.start(receipts)
        return proposal, receipts


def _warn(receipts: Receipts) -> None:
    if not receipts.cancelled() and not receipts.exception():
        for receipt in receipts.result():
            warn_of_failures(receipt)


def granted(request: ClaimRequest, receipt: Receipt) -> Grant | None:
    """None if the claim was refused, or an outcome was logged in its place."""
    event, _, rows = receipt
    if not (event and rows and isinstance(claim := event.record, Claim)):
        return None
    about = (event.run, request.due.step, event.node or "", event.attempt or 1)
    return Grant(*about, claim.turn, claim.check, event.seq, request.transactional, rows)


def outcome_of(
    grant: Grant, report: TurnReport, facts: Mapping[str, Any], text: str
) -> OutcomeRequest:
    """`text` is what the turn has streamed."""
    parts = {"patch": report.patch, "error": report.error, "facts": facts}
    payload = {
        name: part for name, part in (parts | {"traceback": report.traceback}).items() if part
    }
    if report.value is not None:
        payload["result"] = report.value
    if report.result != "success":
        payload |= streamed(text)
    outcome = Outcome(grant.turn, report.result, None, grant.check, report.lingers, report.after)
    # A transactional attempt that was given up on must roll back.
    about = (grant.step, grant.node, grant.attempt)
    return OutcomeRequest(grant.run, payload, *about, outcome, only_in_time=grant.transactional)
