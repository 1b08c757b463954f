"""A throwaway runtime, with a clock that skips ahead."""

import tempfile
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import ExitStack, asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from plait.client import Run
from plait.dispatch.brokers import make_broker
from plait.dispatch.connection import Connection
from plait.engine.engine import LeaseKeeper
from plait.graph.graph import Graph
from plait.graph.nodes import Ref
from plait.graph.program import Program
from plait.graph.starts import start_request
from plait.machine.snapshot import moment
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import Conflict, InvalidValue, UnknownGraph
from plait.protocol.values import MAX_VALUE
from plait.runtime import Runtime
from plait.settings import Settings
from plait.tasks import Tasks, forever
from plait.testing.clock import ENDLESS, Clock, EndlessLease, SkippingLog
from plait.testing.midway import first_decision
from plait.testing.skipper import Skipper
from plait.testing.variants import variants

S = TypeVar("S")


class Sandbox(Runtime):
    """The runtime that `sandbox` gives you, with a clock that you can move. `log` is its URL."""

    def __init__(self, graphs: list[Graph[Any]], path: Path, clock: Clock, deps: Any) -> None:
        self.log, self._clock = f"sqlite:///{path}", clock
        # Every setting is given, so that none is read from the environment.
        given: Any = {"log": self.log, "broker": "", "namespace": "default", "max_value": MAX_VALUE}
        super().__init__(
            *graphs, **given, signing_key="", encryption_key="", lease=10, drain=1, deps=deps
        )
        self._session.settings = Settings(self.log, lease=ENDLESS)
        self._connection = Connection(
            self._session.settings, SkippingLog(path, clock), make_broker(None, "default")
        )
        self._skipper = Skipper(self._connection, self._assignment.programs, clock)

    @property
    def now(self) -> datetime:
        """The time by the log's clock."""
        return moment(self._clock())

    async def skip(
        self, duration: Duration, *, during: Ref | Collection[Ref] = (), timeout: Duration = 30
    ) -> None:
        """Move the clock forward, fire the timers on the way in order, and let the runs settle.

        At each timer the clock waits up to `timeout` of real time for the steps that are under way.
        It does not wait for the nodes named in `during`.
        """
        nodes = [during] if isinstance(during, str) or callable(during) else during
        names = [
            getattr(node, "name", None) or getattr(node, "__name__", str(node)) for node in nodes
        ]
        await self._skipper.skip(seconds(duration), names, seconds(timeout, "timeout"))

    async def start(self, graph: Graph[S] | str, input: object = None, **options: Any) -> Run[S]:
        if isinstance(graph, Graph):  # by name, which leads to the copy that has the stand-ins
            options["version"], graph = self._program(graph).version, graph.name
        return await super().start(graph, input, **options)

    async def start_at(
        self,
        graph: Graph[S],
        node: Ref,
        state: object = None,
        *,
        id: str | None = None,
        tenant: str | None = None,
    ) -> Run[S]:
        """Start a run whose first step is `node`. `state` is checked and filled like any input."""
        program, log, run = self._program(graph), self._connection.store, self._session.new_id(id)
        start = start_request(run, program, state, log.random(12), program.max_value, tenant)
        decision = first_decision(program, node, start, log.now())
        if await log.runs([run]):
            raise Conflict(f"Run {run!r} exists. Choose another id.")
        await self._session.write(start, decision)
        return Run(self._session, run)

    def _program(self, graph: Graph[Any]) -> Program:
        if (program := self._session.programs.get((graph.name, graph.version))) is None:
            raise UnknownGraph(f"{graph!r} is not in this sandbox. Pass it to sandbox().")
        return program

    def _make_connection(self) -> Connection:
        return self._connection

    def _make_lease_keeper(self, bodies_alive: Callable[[], object]) -> LeaseKeeper:
        return EndlessLease(self._connection, list(self._assignment.queues))


@asynccontextmanager
async def sandbox(
    *graphs: Graph[Any],
    deps: Any = None,
    replace: Mapping[Any, Any] | None = None,
    auto_skip: bool = False,
    now: datetime | None = None,
    keep_in: str | Path | None = None,
) -> AsyncIterator[Sandbox]:
    """Run these graphs for a test, on a temporary SQLite log, whatever the `PLAIT_` settings say.

    Use it with `async with`. `replace` maps the names of nodes and calls to stand-ins. With
    `auto_skip`, backoffs, grace periods, sleeps and rate limits take no real time. The clock starts
    at `now`. The log is deleted afterwards, unless `keep_in` names a folder for it.
    """
    if now is not None and now.utcoffset() is None:
        raise InvalidValue("now has no time zone. Give it a tzinfo.")
    copies, tasks = variants(graphs, replace or {}), Tasks()
    with ExitStack() as stack:
        if keep_in is None:
            temporary = tempfile.TemporaryDirectory(prefix="plait-", ignore_cleanup_errors=True)
            keep_in = stack.enter_context(temporary)
        Path(keep_in).mkdir(parents=True, exist_ok=True)
        path = Path(tempfile.mkdtemp(prefix="sandbox-", dir=keep_in)).absolute() / "plait.db"
        clock = Clock(time.time() if now is None else now.timestamp())
        async with Sandbox(copies, path, clock, deps) as runtime:
            if auto_skip:
                tasks.spawn(forever(runtime._skipper.skip_a_pause))  # noqa: SLF001
            try:
                yield runtime
            finally:
                await tasks.cancel()
