"""`Runtime`: a client that also runs actors. And `run`, for scripts."""

import asyncio
import contextvars
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import PathLike
from typing import Any, Final, Self, TypeVar

from plait.client import Client, Run
from plait.diagnostics import logger, withholding
from plait.engine.engine import Assignment, Engine, LeaseKeeper
from plait.engine.lease import Heartbeat
from plait.engine.threads import Threads
from plait.graph.graph import Graph
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidSetting
from plait.protocol.shape import has_sensitive
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.settings import Settings
from plait.store.keyring import admit

S = TypeVar("S")

CONCURRENCY: Final = 64
DRAIN: Final = 25.0  # less than the 30 s that orchestrators usually allow


class Runtime(Client):
    """A client that is also a worker. It runs these graphs for as long as its `async with` lasts.

    `roles` and `pools` limit the work that it takes, and `concurrency` is how many steps it runs at
    once for each queue. Steps read `deps` as `ctx.deps`. When the block ends, steps that are under
    way have the time `drain` to finish. With `fence`, the whole process exits if it was frozen for
    longer than its `lease`, as `plait worker` does.
    """

    def __init__(
        self,
        *graphs: Graph[Any],
        log: str | None = None,
        broker: str | None = None,
        namespace: str | None = None,
        roles: Collection[str] | None = None,
        pools: Collection[str] | None = None,
        concurrency: int = CONCURRENCY,
        lease: Duration | None = None,
        drain: Duration = DRAIN,
        deps: Any = None,
        max_value: int | None = None,
        signing_key: str | PathLike[str] | None = None,
        encryption_key: str | PathLike[str] | None = None,
        fence: bool = False,
        files: str | None = None,
        max_file: int | None = None,
    ) -> None:
        super().__init__(log=log, broker=broker, namespace=namespace, max_value=max_value)
        self._session.settings = Settings.read(
            log, broker, namespace, lease, max_value, signing_key, encryption_key, files, max_file
        )
        if type(concurrency) is not int or concurrency < 1:
            raise InvalidSetting(f"concurrency must be 1 or more; got {concurrency!r:.40}.")
        self._assignment = Assignment.of(self._session.know(graphs), roles, pools)
        self._concurrency, self._deps, self._drain = concurrency, deps, seconds(drain, "drain")
        self._fence = fence
        self._engine: Engine | None = None
        self._withholding = ExitStack()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        if any(has_sensitive(program.shape) for program in self._assignment.programs):
            self._withholding.enter_context(withholding())
        try:
            connection, threads = self._session.connection, Threads()
            store, assignment = connection.store, self._assignment
            if store.cipher.writing:  # the log hears of the key before any message is under it
                await store.database.transact(lambda: admit(store.cipher))
            for program in assignment.programs:
                await store.shapes.save(program.shape)
            keeper = self._make_lease_keeper(lambda: threads.busy)
            engine = Engine(
                connection, assignment, keeper, threads, self._concurrency, self._deps, self._fence
            )
            await engine.start()
        except BaseException:
            self._withholding.close()
            await super().__aexit__()
            raise
        self._engine = engine
        if connection.signer:
            self._session.sealing = {
                q for q, (_, role) in self._assignment.queues.items() if role == "router"
            }
        return self

    async def __aexit__(self, *_: object) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine is not None:
                await engine.stop(self._drain)
        finally:
            self._withholding.close()
            await super().__aexit__()

    def _make_lease_keeper(self, bodies_alive: Callable[[], object]) -> LeaseKeeper:
        queues = list(self._assignment.queues)
        return Heartbeat(self._session.connection, queues, bodies_alive, self._concurrency)


def assignment_of(runtime: Runtime) -> Assignment:
    return runtime._assignment  # noqa: SLF001


def engine_of(runtime: Runtime) -> Engine | None:
    """None unless it is running."""
    return runtime._engine  # noqa: SLF001


def run(
    graph: Graph[S],
    input: object = None,
    *,
    id: str | None = None,
    tenant: str | None = None,
    priority: int = DEFAULT_PRIORITY,
    timeout: Duration | None = None,
    **settings: Any,
) -> S:
    """Run a graph in this process until it ends, and return its final state.

    If a run with this `id` exists, it carries on. The call blocks while the run waits or is in
    doubt, and another process can answer meanwhile. `settings` are the arguments of `Runtime`.
    """

    async def main() -> S:
        async with Runtime(graph, **settings) as runtime:
            handle = await runtime.start(graph, input, id=id, tenant=tenant, priority=priority)
            notice = asyncio.create_task(_say_if_parked(handle))
            try:
                return await handle.result(timeout)
            finally:
                notice.cancel()
                await asyncio.gather(notice, return_exceptions=True)

    if not _in_a_loop():
        return asyncio.run(main())
    with ThreadPoolExecutor(1) as thread:  # as in a notebook
        return thread.submit(contextvars.copy_context().run, lambda: asyncio.run(main())).result()


def _in_a_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


async def _say_if_parked(handle: Run[Any]) -> None:
    snapshot = await handle.settled()
    if snapshot.doubts or any(wait.kind != "sleep" for wait in snapshot.waits):
        logger().warning(
            "the run needs someone; `plait show` prints what to type",
            run=handle.id,
            status=snapshot.status,
        )
