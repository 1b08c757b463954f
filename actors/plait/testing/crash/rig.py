"""The real runtime, with hooks that note each boundary and die at one."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, Final

from plait.client.session import session_of
from plait.dispatch.brokers import make_broker
from plait.engine.lease import Lease
from plait.hooks import BodyCall, Changes
from plait.protocol.events import TYPES
from plait.protocol.moves import ArriveMove, ForkMove, JoinMove, Move, Recovery, StepMove
from plait.protocol.names import SEPARATOR, flow_of
from plait.protocol.records import Decision
from plait.protocol.requests import (
    DecisionRequest,
    LogRequest,
    OrderRequest,
    OutcomeRequest,
    step_of,
)
from plait.runtime import Runtime
from plait.store import make_database
from plait.store.store import Store
from plait.testing.crash.calls import CallNotes
from plait.testing.crash.journal import TrialJournal
from plait.testing.crash.plan import CrashPlan
from plait.testing.crash.processes import kill_tree
from plait.testing.crash.report import Boundary

SHARED: Final = "shared "
_DOWNTIME: Final = 0.05  # by the log's clock, however long a new process takes to start
_LEASE: Final = 3600.0  # a death is known by its process id, so no lease need lapse
_Chain = list[tuple[str, str, str | None]]  # each event's run, type and step


def warm_up() -> None:
    """Import and compile once what each forked process would. It opens nothing."""
    make_database("sqlite:///unopened", "default")
    make_broker("memory://", "default")


def _type_of(request: LogRequest) -> str:
    if isinstance(request, OrderRequest):
        return TYPES[type(request.order)]
    return type(request).__name__.removesuffix("Request").lower().replace("collect", "outcome")


def _subject(move: Move) -> str | None:
    if isinstance(move, StepMove | ForkMove | ArriveMove | JoinMove):
        return move.step if isinstance(move, StepMove) else move.strand
    return move.of if isinstance(move, Recovery) else None


class Rig:
    def __init__(self, plan: CrashPlan, deps: Any, folder: Path, kill: Boundary | None) -> None:
        self._journal, self._kill, self._sharing = TrialJournal(folder), kill, plan.shared_commits
        log = f"sqlite:///{folder / 'log.db'}"
        own: Any = {"log": log, "broker": "", "signing_key": "", "encryption_key": "", "files": ""}
        self.runtime = Runtime(plan.graph, **own, namespace="default", lease=_LEASE, deps=deps)
        died = self._journal.last("killed")
        self._ahead = (died + _DOWNTIME if died else time.time()) - time.monotonic()
        self._seen = Counter[tuple[str, str, str, str]]()
        self._chains: list[_Chain] = []  # proposed, and not yet seen in a commit
        self.calls = CallNotes(self._journal)
        self._returned: set[tuple[str, str]] = set()  # calls whose result is not yet proposed
        self._session = session_of(self.runtime)
        hooks = self._session.hooks
        hooks.clock, hooks.shared_commits = self.now, self._sharing
        hooks.synced = hooks.schedules = False
        hooks.before_commit.append(self._proposed)
        hooks.after_commit.append(self._committed)
        hooks.before_body.append(self._calling)
        hooks.after_body.append(self._called)

    @property
    def log(self) -> Store:
        return self._session.connection.store

    def now(self) -> float:
        return time.monotonic() + self._ahead

    async def skip_to(self, moment: float) -> None:
        """Sound only while no body runs. A killed one cannot land late."""
        self._ahead += max(0.0, moment - self.now())
        await Lease(self._session.connection, [], self.now).renew(self.log.database)
        await self.log.read_time()

    def _proposed(self, requests: Sequence[LogRequest]) -> None:
        for request in requests:
            self.calls.proposed(request)
            if (
                isinstance(request, OutcomeRequest)
                and (request.run, request.step) in self._returned
            ):
                self._returned.remove((request.run, request.step))
                self._pass("after", "body", request.run, request.step, request.node)
        chain: _Chain = [(each.run, _type_of(each), step_of(each)) for each in requests]
        if len(chain) > 1:
            self._chains.append(chain)
            self._pass_chain("before", chain)
        for request, (run, kind, step) in zip(requests, chain, strict=True):
            moves = request.decision.moves if isinstance(request, DecisionRequest) else []
            self._pass_event("before", kind, run, step, None, moves)

    def _committed(self, changes: Changes) -> None:
        logged = [(event.run, event.type, event.step) for event in changes.events]
        for chain in [*self._chains]:
            if any(logged[at : at + len(chain)] == chain for at in range(len(logged))):
                self._chains.remove(chain)
                self._pass_chain("after", chain)
        for event in changes.events:
            moves = event.record.moves if isinstance(event.record, Decision) else []
            self._pass_event("after", event.type, event.run, event.step, event.node, moves)

    def _pass_chain(self, when: str, chain: _Chain) -> None:
        runs, kinds, steps = zip(*chain, strict=True)
        self._pass(when, SHARED + "+".join(kinds), runs[0], next(filter(None, steps), ""), "")

    def _pass_event(
        self, when: str, kind: str, run: str, step: str | None, node: str | None, moves: list[Move]
    ) -> None:
        if not moves:
            self._pass(when, kind, run, step or "", node or "")
        # Strands share decisions as timing has it. So one is named by its first move, and a
        # trial dies at whichever decision holds that move.
        for index, move in enumerate(moves):
            kind, node = f"decision ({move.__struct_config__.tag})", getattr(move, "node", None)
            self._pass(when, kind, run, _subject(move) or "", (node or "").strip("_"), not index)

    def _calling(self, call: BodyCall) -> None:
        self._pass("before", "body", call.run, call.step, call.node)
        self.calls.began(call)
        if call.kind == "tool" and not call.check:
            self._journal.write("call", call.node)

    def _called(self, call: BodyCall, returned: bool) -> None:
        is_tool = call.kind == "tool" and not call.check
        if is_tool and returned and call.effect == "once" and not call.transactional:
            self._journal.write("acted", [call.node, call.key])
        if is_tool and returned and flow_of(call.step) and not call.transactional:
            # Its doubt is settled with its result, which shows a moment later. Nothing is logged
            # in between.
            self._returned.add((call.run, call.step))
        else:
            self._pass("after", "body", call.run, call.step, call.node)

    def _pass(
        self, when: str, kind: str, run: str, step: str, node: str, noted: bool = True
    ) -> None:
        if kind.startswith(SHARED) != self._sharing:  # the others are tried with commits apart
            return
        place = (when, kind, run.partition(SEPARATOR)[2], self.calls.steady(run, step))
        self._seen[place] += 1
        boundary = Boundary(*place, node, self._seen[place])
        if self._kill is None and noted:
            self._journal.write("boundary", astuple(boundary))
        elif boundary == self._kill:
            self._journal.write("killed", self.now())
            kill_tree(os.getpid())
