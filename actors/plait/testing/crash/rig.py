"""The real runtime, wrapped from outside so that it notes each boundary and dies at one.

It replaces parts of Plait's modules, so it is only for a process that is about to be killed.
"""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

from plait.dispatch.brokers import make_broker
from plait.dispatch.connection import Connection
from plait.engine import bodies
from plait.engine.engine import LeaseKeeper
from plait.engine.threads import Returned, Threads
from plait.graph.graph import Graph
from plait.graph.nodes import Body
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR
from plait.protocol.requests import Append
from plait.runtime import Runtime
from plait.store.changes import Changes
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


class _Tapped(Store):
    before: Callable[[Append], None]

    def prepare(self, append: Append) -> None:
        self.before(append)
        super().prepare(append)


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
            "worker.call": self._call,
            "transactions.call": self._call,
            "sweeper.SLOWEST": 0.02,
            "scheduler.Scheduler.start": lambda _: None,  # it would start other runs
            # A commit for each append, as between services, so that a kill can part them.
            "router.Router.route_ahead": lambda *_: None,
            "consumer.Consumer.offer": lambda *_: None,
        }.items():
            patch(f"plait.engine.{name}", replacement).start()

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
        log = _Tapped(database, f"crashtest:{os.getpid()}")
        log.before = lambda append: self._pass_event("before", append)
        log.listeners.append(self._committed)  # ahead of the one that publishes
        return Connection(settings, log, make_broker(settings.broker, settings.namespace))

    def _make_lease_keeper(self, bodies_alive: Callable[[], object]) -> LeaseKeeper:
        self._keeper = super()._make_lease_keeper(bodies_alive)
        return self._keeper

    def _committed(self, news: Changes) -> None:
        for event in news.events:
            self._pass_event("after", event)

    def _pass_event(self, when: str, event: Append | Event) -> None:
        moves = event.data["moves"] if event.type == "decision" else ()
        if not moves:
            node = event.node if isinstance(event, Event) else None
            self._pass(when, event.type, event.run, event.step or "", node or "")
        # Strands share decisions as timing has it. So one is named by its first move, and a
        # trial dies at whichever decision holds that move.
        for index, move in enumerate(moves):
            step = move.get("step") or move.get("of") or move.get("strand") or ""
            kind, node = f"decision ({move['do']})", move.get("node", "").strip("_")
            self._pass(when, kind, event.run, step, node, noted=not index)

    async def _call(self, body: Body, state: Any, turn: bodies.Turn, threads: Threads) -> Returned:
        node, ctx = turn.node, turn.ctx
        self._pass("before", "body", ctx.run_id, ctx.step, node.name)
        if is_tool := node.kind == "tool" and not turn.check:
            self._journal.write("call", node.name)
        value, error = await bodies.call(body, state, turn, threads)
        if is_tool and error is None and node.effect == "once" and not node.transactional:
            self._journal.write("acted", [node.name, ctx.key])
        self._pass("after", "body", ctx.run_id, ctx.step, node.name)
        return value, error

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
