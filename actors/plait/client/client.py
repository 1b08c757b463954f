"""`Client`: a runtime without actors."""

from collections.abc import Collection, Mapping
from datetime import datetime
from os import PathLike
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from plait.client.bulk import Action, BulkOrder, BulkResult
from plait.client.files import FileClient
from plait.client.patches import check_patch, check_with_code
from plait.client.run import Run
from plait.client.session import Session, attributed, check_ref, require_tenant
from plait.client.signals import OutgoingSignal, no_such_wait
from plait.dispatch.connection import Connection
from plait.graph.graph import Graph
from plait.graph.program import Program
from plait.graph.starts import start_request
from plait.machine.rows import Status
from plait.machine.snapshot import RunInfo
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.files import without_ids
from plait.protocol.names import check_labels, check_name
from plait.protocol.records import Start
from plait.protocol.requests import StartRequest
from plait.protocol.shape import Shape, has_flow
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.settings import Settings
from plait.store.listing import check_filter, list_runs

S = TypeVar("S")


class Client(FileClient):
    """Starts, reads and answers runs, and runs no steps. Use `async with Client() as client`.

    Each setting that you leave out is read from its `PLAIT_` variable, such as `PLAIT_LOG`.
    """

    def __init__(
        self,
        *,
        log: str | None = None,
        broker: str | None = None,
        namespace: str | None = None,
        max_value: int | None = None,
        encryption_key: str | PathLike[str] | None = None,
        files: str | None = None,
        max_file: int | None = None,
    ) -> None:
        settings = Settings.read(
            log, broker, namespace, Settings.lease, max_value, None, encryption_key, files, max_file
        )
        self._session = Session(settings)

    async def __aenter__(self) -> Self:
        if self._session.opened is not None:
            raise Conflict("This client or runtime is open already.")
        connection = self._make_connection()
        await connection.open()
        self._session.opened = connection
        return self

    async def __aexit__(self, *_: object) -> None:
        connection, self._session.opened = self._session.connection, None
        await connection.close()

    def _make_connection(self) -> Connection:
        return Connection.of(self._session.settings, self._session.hooks)

    async def start(
        self,
        graph: Graph[S] | str,
        input: object = None,
        *,
        id: str | None = None,
        tenant: str | None = None,
        priority: int = DEFAULT_PRIORITY,
        labels: Mapping[str, str] | None = None,
        version: str | None = None,
        delay: Duration | datetime | None = None,
        deadline: Duration | None = None,
        breakpoints: Collection[str] = (),
        signal: tuple[str, Any] | None = None,
        signal_id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> Run[S]:
        """Start a run of `graph`, which is a graph or its name, and return without waiting.

        If a run with this `id`, tenant and input exists, you get that run. `delay` puts off the
        first step, `deadline` fails a run that lasts too long, and `breakpoints` names nodes before
        which to pause. When workers are busy, a `priority` of 1 gets the largest share of them and
        5 the smallest.

        `signal=(mailbox, value)` also sends a signal in the same commit. It goes to the new run, or
        to the one that has this `id`, whatever that run's input was.
        """
        log, limit = self._session.store, self._session.settings.max_value
        run = self._session.new_id(id)
        found = await self._find(graph, version)
        shape = found.shape if isinstance(found, Program) else found
        start = start_request(run, found, input, log.random(12), limit, tenant, priority)
        payload = attributed(by, reason, **(start.payload or {}))
        if labels:
            payload["labels"] = check_labels(labels)
        record = replace(start.start, breakpoints=_breakpoints(breakpoints, shape))
        start = replace(start, payload=payload, start=record, **_times(delay, deadline))
        if signal is None:
            [receipt] = await self._session.write(start)
            if receipt.refusal:
                await self._require_same(start)
        elif isinstance(signal, tuple | list) and len(signal) == 2:
            first = OutgoingSignal(*signal, id=signal_id, by=by, reason=reason)
            await self._start_with(start, found, first)
        else:
            raise InvalidValue(f"signal must be a pair, (mailbox, value); got {signal!r:.60}.")
        return Run(self._session, run)

    def run(self, id: str) -> Run[Any]:
        """Return a handle for the run with this id. Nothing is looked up until you use it."""
        return Run(self._session, check_ref(id))

    async def runs(
        self,
        *,
        status: Status | None = None,
        graph: Graph[Any] | str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """List the runs that match all the filters, newest first."""
        wanted = check_filter(status, _name_of(graph), tenant, labels)
        return await list_runs(self._session.store, wanted, limit)

    async def bulk(
        self,
        action: Action,
        *,
        status: Status | None = None,
        graph: Graph[Any] | str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        all: bool = False,
        undo: bool = False,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> BulkResult:
        """Cancel, retry, pause or resume the runs that match, or with `all` every run.

        What is done to a run also holds for its children. If the call is interrupted, it is safe to
        repeat. With `dry_run`, nothing is changed.
        """
        order = BulkOrder(
            action=action,
            status=status,
            graph=_name_of(graph),
            tenant=tenant,
            labels=labels,
            all=all,
            undo=undo,
            by=by,
            reason=reason,
        )
        return await order.give(self._session, await order.select(self._session), dry_run)

    async def _find(self, graph: Graph[Any] | str, version: str | None) -> Program | Shape:
        shapes = self._session.store.shapes
        if isinstance(graph, str):
            check_name(graph, "A graph's name")
            loaded = [each for each in self._session.programs.values() if each.name == graph]
            loaded = [each for each in loaded if version in (None, each.version)]
            return loaded[-1] if loaded else await shapes.current(graph, version)
        return await self._session.learn(graph)

    async def _require_same(self, start: StartRequest) -> None:
        require_tenant(await self._session.row(start.run), start.start.tenant)
        first = await self._session.store.event(start.run, 1)
        old, new = without_ids(first.payload), without_ids(start.payload or {})
        if first.erased:
            differs = "has been erased"
        elif isinstance(first.record, Start) and first.record.graph != start.start.graph:
            differs = f"is of the graph {first.record.graph!r}"
        elif old["input"] != new["input"] and _first_state(old) != _first_state(new):
            differs = "was started with other input"
        else:
            return
        raise Conflict(f"Run {start.run!r} exists, and {differs}. Choose another id.")

    async def _start_with(
        self, start: StartRequest, graph: Program | Shape, signal: OutgoingSignal
    ) -> None:
        shape = graph.shape if isinstance(graph, Program) else graph
        known = (await self._session.store.runs([start.run])).get(start.run)
        if known is not None:
            require_tenant(known, start.start.tenant)
            if known.graph != shape["name"]:
                raise Conflict(f"Run {start.run!r} exists, and is of the graph {known.graph!r}.")
            shape = await self._session.store.shapes.read(known.shape)
        node = shape["nodes"].get(signal.name)
        if node is None or "into" not in node:
            raise no_such_wait(start.run, signal.name, shape)
        if "mailbox" not in node:
            raise InvalidValue(
                f"A run can start with a signal only if {signal.name!r} is a mailbox."
            )
        mail = signal.request(start.run, start.run, shape, None, self._session.settings.max_value)
        patch = (mail.payload or {})["patch"]
        if known is not None:
            await check_with_code(self._session, known, patch)
            [receipt] = await self._session.write(mail)
        else:
            if isinstance(graph, Program):
                check_patch(graph, _first_state(start.payload or {}), patch)
            # As a chain, or the signal could reach a run that another has just started by this id.
            started, receipt = await self._session.write(start, mail, chained_at=1)
            if started.refusal:
                return await self._start_with(start, graph, signal)
        signal.explain(start.run, receipt)


def _name_of(graph: Graph[Any] | str | None) -> str | None:
    return graph.name if isinstance(graph, Graph) else graph


def _first_state(payload: Mapping[str, Any]) -> dict[str, Any]:
    return {**payload["defaults"], **payload["input"]}


def _times(delay: Duration | datetime | None, deadline: Duration | None) -> dict[str, float]:
    times = {} if deadline is None else {"within": seconds(deadline, "deadline")}
    if isinstance(delay, datetime):
        if delay.utcoffset() is None:
            raise InvalidValue("The time to start at has no time zone. Give it a tzinfo.")
        times["at"] = delay.timestamp()
    elif delay is not None:
        times["delay"] = seconds(delay, "delay")
    return times


def _breakpoints(nodes: Collection[Any], shape: Shape) -> list[str]:
    given = [nodes] if isinstance(nodes, str) else nodes
    names = [getattr(node, "name", getattr(node, "__name__", node)) for node in given]
    for name in names:
        if has_flow(shape):  # whose calls have names that are known only as it runs
            check_name(name, "A breakpoint")
        elif name not in shape["nodes"]:
            known = ", ".join(shape["nodes"])
            raise InvalidValue(f"There is no node {name!r:.60} to break before. Nodes: {known}.")
    return names
