"""What operators and people on call read across runs. Nothing here writes."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from plait.machine.rows import LaneRow, RunRow, StepRow, read_row
from plait.protocol.names import UNDO, root_of, split_ref, step_ref
from plait.store.database import Query, Records, Transaction
from plait.store.store import Store


async def backlogs(
    store: Store, queues: Collection[str], now: float
) -> dict[str, tuple[int, float]]:
    """How much is due in each queue, and the age of the oldest."""
    found: dict[str, tuple[int, float]] = {}
    for queue, count, age in await store.database.fetch("count_backlog", list(queues), now):
        others, oldest = found.get(queue, (0, age))
        found[queue] = others + count, max(oldest, age)
    return found


async def largest_tenants(store: Store, queue: str, now: float, limit: int) -> dict[str, int]:
    """Those with the most that is due in a queue, largest first."""
    found = await store.database.fetch("count_backlog_by_tenant", queue, now, limit)
    return {row[0]: row[1] for row in found}


async def doubts_by_queue(store: Store) -> dict[str, int]:
    return {row[0]: row[1] for row in await store.database.fetch("count_doubts")}


async def claims(store: Store, workers: Collection[str]) -> Records:
    """Rows of a worker, a queue, and how many of its steps the worker holds."""
    return await store.database.fetch("count_claims", list(workers))


async def attention(store: Store, kind: str, after: tuple[float, str], limit: int) -> Records:
    """Rows of a step's reference, its packed row, and since when it has needed a person."""
    return await store.database.fetch("list_attention", kind, *after, limit)


async def count_attention(store: Store, kind: str) -> int:
    [(count,)] = await store.database.fetch("count_attention", kind)
    return int(count)


async def runs_without_events(store: Store) -> list[str]:
    return [run for (run,) in await store.database.fetch("runs_without_events")]


async def lane_errors(store: Store) -> dict[str, int]:
    """For each limit, by how much its count differs from the steps that hold its places."""
    counted: dict[str, int] = {}
    for key, data in await store.database.fetch("lanes_and_holders"):
        if key is not None:
            counted[key] = counted.get(key, 0) + read_row(LaneRow, data).busy
        elif (step := read_row(StepRow, data)).occupies_lanes:
            for lane, *_ in step.lanes:
                counted[lane] = counted.get(lane, 0) - 1
    return {key: count for key, count in counted.items() if count}


@dataclass
class RunIndex:
    """A run's index rows, read at one moment."""

    run: Sequence[Any]
    steps: dict[str, list[Any]]
    children: dict[str, RunRow]
    last_event: int
    marked: bool


async def all_runs(store: Store) -> AsyncIterator[str]:
    """By the events, so that a run whose row has gone is found too."""
    last = ""
    while page := await store.database.fetch("runs_with_events", last):
        for (last,) in page:
            yield last


async def read_index(store: Store, run: str) -> RunIndex:
    return await store.database.transact(lambda: _read_index(run))


def _read_index(run: str) -> Transaction[RunIndex]:
    yield Query("lock_runs", [[root_of(run)]])
    rows: Records = yield Query("run_columns", [run])
    steps = yield Query("step_columns", [run])
    [[last_event]] = yield Query("last_event", [run])
    [[marked]] = yield Query("is_restored", [run])
    own = {split_ref(ref)[1]: rest for ref, *rest in steps if split_ref(ref)[0] == run}
    found = yield Query("read_runs", [[step_ref(run, id.removesuffix(UNDO)) for id in own]])
    children = [read_row(RunRow, data) for (data,) in found]
    by_id = {each.id: each for each in children}
    return RunIndex(rows[0] if rows else (), own, by_id, last_event or 0, bool(marked))
