"""Finding the runs that an operator looks for: children, and runs that cannot move."""

import re
from collections.abc import Collection
from typing import Final

from plait.machine.rows import RunRow, Status
from plait.protocol.names import split_ref
from plait.store.changes import STALL_RECHECK
from plait.store.store import Store

LOOKED_AT: Final = 1000


async def children(store: Store, run: str) -> dict[str, Status]:
    """In the order of their steps, in which 2 comes before 10."""
    found = {row[0]: row[1] for row in await store.database.fetch("list_children", run)}
    return {id: found[id] for id in sorted(found, key=lambda id: step_order(split_ref(id)[1]))}


def step_order(step: str) -> list[tuple[int, str]]:
    parts = re.split(r"([0-9]+)", step)
    return [(len(part) * (index % 2), part) for index, part in enumerate(parts)]


async def stalled(store: Store, queues: Collection[str], now: float) -> list[RunRow]:
    """Oldest first. A stall has no index, but what is stalled is always about to be tried again.

    Behind a backlog it is held back instead, and is found once it is among the oldest runs.
    """
    soon = now + 2 * STALL_RECHECK
    found = await store.database.fetch("list_maybe_stalled", list(queues), soon, LOOKED_AT)
    rows = await store.runs({split_ref(ref)[0] if is_step else ref for ref, is_step in found})
    stuck = (row for row in rows.values() if row.stall and not row.away)
    return sorted(stuck, key=lambda row: (row.created, row.id))


async def due_in(store: Store, queue: str, now: float) -> list[str]:
    """Top runs that have work due in this queue; of a long queue, only some."""
    found = await store.database.fetch("list_due_in_queue", queue, now, LOOKED_AT)
    return sorted({run for (run,) in found})
