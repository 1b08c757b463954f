"""Finding out that a running run waits for a queue that no live process consumes."""

import shlex
from collections.abc import Collection
from typing import Final, NamedTuple
from urllib.parse import unquote

from plait.dispatch.connection import Connection
from plait.machine.fold import Fold
from plait.machine.rows import RunRow
from plait.machine.snapshot import live_children
from plait.protocol.names import queue_name
from plait.store.fold_cache import LATEST
from plait.store.shapes import ShapeRow, live_workers

_FRESH: Final = 10.0  # for which a new run's workers may be on their way


class Unserved(NamedTuple):
    reason: str
    stalled: bool  # its version has been left behind, so no worker is about to start


class _Need(NamedTuple):
    run: RunRow
    queue: str
    what: str
    since: float


async def find_unserved(connection: Connection, family: Collection[Fold]) -> Unserved | None:
    """`family` is a run and its live descendants."""
    needs = [need for fold in family for need in _needs(fold, connection.store.now())]
    if not (needs := [need for need in needs if need.queue not in connection.publisher.consumed]):
        return None
    served = set[str]().union(*(await live_workers(connection.store.database)).values())
    if not (needs := [need for need in needs if need.queue not in served]):
        return None
    loads, now, found = await connection.store.shapes.all(), connection.store.now(), []
    for run, queue, what, _ in needs:
        successor = _successor(run, loads, served)
        fresh = not run.decisions and now - run.created < _FRESH
        reason = f"no live worker serves {what} of {run.graph!r} version {run.version!r}"
        reason += f" (the queue {queue}). Start `{worker_command(queue)}` with that version's code"
        if successor is not None:
            reason += f", or move the run to version {successor!r} with `plait migrate`"
        found.append(Unserved(reason, successor is not None and not fresh))
    return max(found, key=lambda each: each.stalled)


def worker_command(queue: str) -> str:
    """What starts a worker for this queue. A worker with no `--pool` serves every pool."""
    pools = queue.split(".")[3:]
    return shlex.join(["plait", "worker", "APP", *(["--pool", unquote(pools[0])] if pools else [])])


def _needs(fold: Fold, now: float) -> list[_Need]:
    run = fold.run
    steps = [
        _Need(run, step.queue, f"the node {step.node!r}", since)
        for step in fold.steps.values()
        if (since := step.began if step.phase == "claimed" else step.wake) is not None
        and since <= now
    ]
    times = [need.since for need in steps] + ([] if run.due is None else [run.due])
    if run.away or not times or min(times) > now:
        return []
    return [_Need(run, run.queue, "the router", min(times)), *steps]


def _successor(run: RunRow, loads: list[ShapeRow], served: set[str]) -> str | None:
    """A newer version, or an older one that was rolled back to. `loads` has the last one first."""
    born: dict[str, float] = {}
    for _, graph, version, first in loads:
        if graph == run.graph:
            born[version] = min(first, born.get(version, first))
    last = next(iter(born), run.version)
    if last != run.version and queue_name(run.graph, last, "router") in served:
        return last
    newest = max(born, key=born.__getitem__, default=run.version)
    return None if newest == run.version else newest


async def why_unserved(connection: Connection, run: str) -> str | None:
    """For a person who is looking now, however briefly it has been so."""
    found = await find_unserved(connection, await live_family(connection, run))
    return found.reason if found else None


async def live_family(connection: Connection, run: str) -> list[Fold]:
    family: list[Fold] = []
    wanted = [run]
    while wanted:
        folds = await connection.cache.folds(dict.fromkeys(wanted, LATEST))
        family += (level := [fold for fold in folds.values() if isinstance(fold, Fold)])
        wanted = [child for fold in level for child in live_children(fold)]
    return family
