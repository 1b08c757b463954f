"""What a client and its runs share: the connection, and the graphs that are known by their code."""

import asyncio
from collections.abc import Sequence
from typing import Any, Final, Protocol

from plait.dispatch.connection import Connection
from plait.graph.graph import Graph, programs_of
from plait.graph.program import Program
from plait.hooks import Hooks
from plait.machine.batch import Receipt
from plait.machine.fold import Fold
from plait.machine.rows import ENDS, RunRow
from plait.protocol.errors import Conflict, InvalidValue, Unavailable
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR, check_name, check_run_id, new_run_id
from plait.protocol.requests import ForkRequest, LogRequest
from plait.protocol.shape import Shape
from plait.protocol.values import check_value
from plait.settings import Settings
from plait.store.fold_cache import unknown_run
from plait.store.store import Store

PATIENCE: Final = 30.0


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.hooks = settings, Hooks()
        self.programs: dict[tuple[str, str], Program] = {}
        self.opened: Connection | None = None
        self._by_graph: dict[Graph[Any], Program] = {}
        self.sealing: set[str] = set()  # the router queues whose runs this process seals
        self._saved: set[Program] = set()

    @property
    def connection(self) -> Connection:
        if self.opened is None:
            raise Unavailable("The client or runtime is not open. Use it inside `async with`.")
        return self.opened

    @property
    def store(self) -> Store:
        return self.connection.store

    def program(self, run: RunRow) -> Program | None:
        return self.programs.get((run.graph, run.version))

    async def row(self, run: str) -> RunRow:
        found = await self.store.runs([run])
        if run not in found:
            raise unknown_run(run)
        return found[run]

    async def shape(self, run: str) -> Shape:
        return await self.store.shapes.read((await self.row(run)).shape)

    async def events_until(self, run: str, seq: int) -> list[Event]:
        last = (await self.row(run)).seq
        if type(seq) is not int or not 1 <= seq <= last:
            raise InvalidValue(f"Run {run!r} has events 1 to {last}; there is no {seq!r:.40}.")
        events = []
        async for event in self.store.events(run):
            if event.seq > seq:
                break
            events.append(event)
        return events

    def know(self, graphs: Sequence[Graph[Any]]) -> list[Program]:
        """Check these graphs and their children, and use their code for runs of theirs."""
        programs = programs_of(graphs)
        for program in programs:
            program.max_value = self.settings.max_value
            self.programs.setdefault((program.name, program.version), program)
        by_name = {(program.name, program.version): program for program in programs}
        self._by_graph |= {graph: by_name[graph.name, graph.version] for graph in graphs}
        return programs

    async def learn(self, graph: Graph[Any], *, save: bool = True) -> Program:
        """`know` it, and have the log hold its shape."""
        if not isinstance(graph, Graph) or graph not in self._by_graph:
            self.know([graph])
        program, shapes = self._by_graph[graph], self.store.shapes
        if save and program not in self._saved:
            await shapes.save(program.shape)
            self._saved.add(program)
        return program

    def at_rest(self, run: RunRow) -> bool:
        """A program that exits as soon as its run has settled must not leave it unsealed."""
        if (
            self.sealing
            and run.queue in self.sealing
            and (run.unsealed or (run.unrouted and not run.start_at and not run.stall))
        ):
            return False
        return run.status != "running"

    async def ended(self, run: str) -> tuple[Fold, int]:
        """Wait for its end. The fold is shared, so the number of its last event comes with it."""
        while True:
            row = await self.connection.watcher.until(
                run, lambda r: r.status in ENDS and self.at_rest(r)
            )
            fold = await self.connection.cache.fold(run, row.seq)
            if fold.run.status in ENDS:
                return fold, row.seq

    def new_id(self, id: str | None) -> str:
        if id is None:
            return new_run_id(self.store.now(), self.store.random(9))
        return check_run_id(id)

    async def write(self, *requests: LogRequest, chained_at: int | None = None) -> list[Receipt]:
        log = self.store
        try:
            async with asyncio.timeout(PATIENCE):
                receipts = await log.commit(log.propose(*requests, chained_at=chained_at))
        except TimeoutError:
            cause = f" {log.writer.outage}" if log.writer.outage else ""
            raise Unavailable(
                f"The log did not answer within {PATIENCE:g} s, so this may or may not be "
                f"recorded. With the same id, repeat it safely.{cause}"
            ) from None
        for request, receipt in zip(requests, receipts, strict=True):
            if receipt.refusal == "unknown_run":
                raise unknown_run(request.run)
            if receipt.refusal == "away":
                raise Conflict(
                    f"Run {request.run!r} has been handed over to another log. Use that."
                )
            if receipt.refusal == "erased":
                run = request.fork.run if isinstance(request, ForkRequest) else request.run
                raise Conflict(f"Run {run!r} has been erased. Start a new run.")
        return receipts


class _HasSession(Protocol):
    _session: Session


def session_of(handle: _HasSession) -> Session:
    """The one way by which the rest of Plait gets behind a client, a runtime or a run."""
    return handle._session  # noqa: SLF001


def check_ref(run: str) -> str:
    """The id of a run or of a child."""
    for part in run.split(SEPARATOR) if isinstance(run, str) else [run]:
        check_name(part, "A run's id")
    return run


def require_tenant(run: RunRow, tenant: str | None) -> None:
    """The error tells one tenant nothing about another's run."""
    if run.tenant != tenant:
        whose = "another tenant" if run.tenant else "no tenant"
        whose = "a tenant, and none was given" if tenant is None else whose
        raise Conflict(f"Run {run.id!r} exists, and belongs to {whose}. Choose another id.")


class Authenticated(str):
    """A name that Plait itself has checked. Any other is only stated."""


def attributed(by: str | None, reason: str | None, **content: Any) -> dict[str, Any]:
    """A payload that says on whose word something is done."""
    if by is not None:
        content["by"] = str(check_name(by, "by"))
        if isinstance(by, Authenticated):
            content["authenticated"] = True
    if reason is not None:
        if not isinstance(reason, str):
            raise InvalidValue(f"reason must be text; got {reason!r:.60}.")
        check_value({"reason": reason}, "the request", 64 << 10)
        content["reason"] = reason
    return content
