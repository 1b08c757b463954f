"""The real runtime, wrapped from outside so that it notes each boundary and dies at one.

It replaces parts of Plait's modules, so it is only for a process that is about to be killed.
"""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

from msgspec import to_builtins

from plait.dispatch.brokers import make_broker
from plait.dispatch.connection import Connection
from plait.engine.engine import LeaseKeeper
from plait.graph.graph import Graph
from plait.hooks import BodyCall, Changes, Hooks
from plait.protocol.events import TYPES
from plait.protocol.moves import Move
from plait.protocol.names import SEPARATOR
from plait.protocol.records import Decision
from plait.protocol.requests import DecisionRequest, LogRequest, OrderRequest, step_of
from plait.runtime import Runtime
from plait.store.sqlite.database import SqliteDatabase
from plait.store.store import Store
from plait.testing.crash.journal import Journal
from plait.testing.crash.processes import kill_tree
from plait.testing.crash.report import Boundary

_DOWNTIME: Final = 0.05  # by the log's clock, however long a new process takes to start
_LEASE: Final = 3600.0  # a death is known by its process id, so no lease need lapse


def below_top(run: str) -> str:
    return run.partition(SEPARATOR)[2]


def warm_up() -> None:
    """Import and compile once what each forked process would. It opens nothing."""
    SqliteDatabase(Path("unopened"), "default")
    make_broker("memory://", "default")


class _Unsynced(SqliteDatabase):
    def _connect(self) -> sqlite3.Connection:
        connection = super()._connect()
        connection.execute("PRAGMA synchronous = OFF")  # the process dies, not the machine
        return connection


class Rig(Runtime):
    def __init__(self, graph: Graph[Any], deps: Any, folder: Path, kill: Boundary | None) -> None:
        self._file, self._journal, self._kill = folder / "log.db", Journal(folder), kill
        log = f"sqlite:///{self._file}"
        own: Any = {"log": log, "broker": "", "signing_key": "", "encryption_key": ""}
        super().__init__(graph, **own, namespace="default", lease=_LEASE, deps=deps)
        died = self._journal.last("killed")
        self._ahead = (
            died + _DOWNTIME - time.monotonic() if died else time.time() - time.monotonic()
        )
        self._seen = Counter[tuple[str, str, str, str]]()
        for name, replacement in {
            "dispatch.sweeper.SLOWEST": 0.02,
            "engine.scheduler.Scheduler.start": lambda _: None,  # it would start other runs
        }.items():
            patch(f"plait.{name}", replacement).start()

    @property
    def log(self) -> Store:
        return self._session.connection.store

    def now(self) -> float:
        return time.monotonic() + self._ahead

    async def skip_to(self, moment: float) -> None:
        """Sound only while no body runs. A killed one cannot land late."""
        self._ahead += max(0.0, moment - self.now())
        await self._keeper.lease.renew(self.log.database)
        await self.log.read_time()

    def _make_connection(self) -> Connection:
        settings = self._session.settings
        database = _Unsynced(self._file, settings.namespace, self.now)
        hooks = Hooks(
            None, False, [self._proposed], [self._committed], [self._calling], [self._called]
        )
        log = Store(database, f"crashtest:{os.getpid()}", hooks=hooks)
        return Connection(settings, log, make_broker(settings.broker, settings.namespace))

    def _make_lease_keeper(self, bodies_alive: Callable[[], object]) -> LeaseKeeper:
        self._keeper = super()._make_lease_keeper(bodies_alive)
        return self._keeper

    def _proposed(self, requests: Sequence[LogRequest]) -> None:
        for request in requests:
            kind = type(request).__name__.removesuffix("Request").lower()
            if isinstance(request, OrderRequest):
                kind = TYPES[type(request.order)]
            kind = "outcome" if kind == "collect" else kind
            moves = request.decision.moves if isinstance(request, DecisionRequest) else []
            self._pass_event("before", kind, request.run, step_of(request), None, moves)

    def _committed(self, changes: Changes) -> None:
        for event in changes.events:
            moves = event.record.moves if isinstance(event.record, Decision) else []
            self._pass_event("after", event.type, event.run, event.step, event.node, moves)

    def _pass_event(
        self, when: str, kind: str, run: str, step: str | None, node: str | None, moves: list[Move]
    ) -> None:
        if not moves:
            self._pass(when, kind, run, step or "", node or "")
        # Strands share decisions as timing has it. So one is named by its first move, and a
        # trial dies at whichever decision holds that move.
        for index, move in enumerate(to_builtins(moves)):
            step = move.get("step") or move.get("of") or move.get("strand")
            kind, node = f"decision ({move['do']})", move.get("node", "")
            self._pass(when, kind, run, step or "", (node or "").strip("_"), noted=not index)

    def _calling(self, call: BodyCall) -> None:
        self._pass("before", "body", call.run, call.step, call.node)
        if call.kind == "tool" and not call.check:
            self._journal.write("call", call.node)

    def _called(self, call: BodyCall, returned: bool) -> None:
        is_tool = call.kind == "tool" and not call.check
        if is_tool and returned and call.effect == "once" and not call.transactional:
            self._journal.write("acted", [call.node, call.key])
        self._pass("after", "body", call.run, call.step, call.node)

    def _pass(
        self, when: str, kind: str, run: str, step: str, node: str, noted: bool = True
    ) -> None:
        place = (when, kind, below_top(run), step)
        self._seen[place] += 1
        boundary = Boundary(*place, node, self._seen[place])
        if self._kill is None and noted:
            self._journal.write("boundary", astuple(boundary))
        elif boundary == self._kill:
            self._journal.write("killed", self.now())
            kill_tree(os.getpid())
