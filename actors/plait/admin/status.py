"""What the workers, queues and versions of a namespace are doing, read through indexes."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Final

from plait.dispatch.connection import Connection
from plait.protocol.errors import Unavailable
from plait.protocol.names import DEFAULT_POOL, queue_name
from plait.protocol.shape import queues_of
from plait.store import reports, restores, sweeps
from plait.store.shapes import ShapeRow, live_workers
from plait.store.store import Store

_BROKER_PATIENCE: Final = 2.0
_TENANTS: Final = 10


@dataclass(frozen=True)
class WorkerStatus:
    """A live worker, the queues that it serves, and how many steps it has under way."""

    id: str
    queues: list[str]
    claimed: int


@dataclass(frozen=True)
class QueueStatus:
    """The work in one queue, and who serves it."""

    name: str
    graph: str
    version: str
    role: str
    pool: str
    scheduled: int  # steps that are due, and wait only for a worker; for a router, runs
    claimed: int
    oldest_age: float  # seconds since the oldest of the scheduled was held back, or last sent
    doubts: int
    consumers: int  # processes with a live lease
    unserved: bool  # it has work, and no consumer
    tenants: dict[str, int]  # the ten that have most of the scheduled, and how many each has


@dataclass(frozen=True)
class VersionStatus:
    """A version of a graph, and how many routers serve it."""

    graph: str
    version: str
    first_loaded: float
    routers: int


@dataclass(frozen=True)
class Status:
    """What `admin.status` returns, and `plait status` prints."""

    time: float
    workers: list[WorkerStatus]
    queues: list[QueueStatus]
    versions: list[VersionStatus]
    dead_letters: int | None  # None while the broker is away
    marked: int  # runs that have the mark of a restore


async def read_status(connection: Connection, *, by_tenant: bool = True) -> Status:
    """It leaves out the queues of older code once they have neither work nor consumers."""
    store = connection.store
    shapes = await store.shapes.all()
    known, latest = await _queues(store, shapes)
    now = await store.read_time()
    backlog, doubts = (
        await reports.backlogs(store, known, now),
        await reports.doubts_by_queue(store),
    )
    by_worker, by_queue = Counter[str](), Counter[str]()
    holders = [holder.id for holder in await sweeps.holders(store)]
    for holder, queue, count in await reports.claims(store, holders):
        by_worker[holder] += count
        by_queue[queue] += count
    live = sorted((await live_workers(store.database)).items())
    consumers = Counter(queue for _, names in live for queue in names)

    queues = []
    for name, (graph, version, role, pool) in sorted(known.items()):
        scheduled, age = backlog.get(name, (0, 0.0))
        claimed, doubted, served = by_queue[name], doubts.get(name, 0), consumers[name]
        if name in latest or scheduled or claimed or doubted or served:
            unserved = bool(scheduled or claimed) and not served
            figures = (scheduled, claimed, max(age, 0.0), doubted, served, unserved)
            wanted = by_tenant and scheduled
            tenants = await reports.largest_tenants(store, name, now, _TENANTS) if wanted else {}
            queues.append(QueueStatus(name, graph, version, role, pool, *figures, tenants))
    loaded: dict[tuple[str, str], float] = {}
    for _, graph, version, time in sorted(shapes, key=lambda each: (each.graph, each.first_loaded)):
        loaded.setdefault((graph, version), time)
    versions = [
        VersionStatus(*key, time, consumers[queue_name(*key, "router")])
        for key, time in loaded.items()
    ]
    workers = [WorkerStatus(id, names, by_worker[id]) for id, names in live]
    marked = await restores.count_marked(store)
    return Status(now, workers, queues, versions, await count_dead_letters(connection), marked)


async def known_queues(store: Store) -> list[str]:
    """Every queue that a stored shape names."""
    known, _ = await _queues(store, await store.shapes.all())
    return list(known)


async def count_dead_letters(connection: Connection) -> int | None:
    try:
        async with asyncio.timeout(_BROKER_PATIENCE):
            return await connection.broker.count_dead_letters()
    except (Unavailable, TimeoutError):
        return None


async def _queues(
    store: Store, shapes: list[ShapeRow]
) -> tuple[dict[str, tuple[str, str, str, str]], set[str]]:
    """Every queue with the parts of its name, and those of each graph as it was last loaded."""
    known: dict[str, tuple[str, str, str, str]] = {}
    latest: dict[str, list[str]] = {}
    for key, *_ in shapes:
        shape = await store.shapes.read(key)
        graph = shape["name"], shape["version"]
        own = {queue_name(*graph, "router"): (*graph, "router", DEFAULT_POOL)}
        own |= {queue: (*graph, *place) for queue, place in queues_of(shape).items()}
        known |= own
        latest.setdefault(shape["name"], list(own))
    return known, {name for names in latest.values() for name in names}
