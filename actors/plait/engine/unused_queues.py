"""Removing the broker's queues that nobody consumes and nothing waits for.

A queue that is wanted again as it goes only costs time: whoever publishes to it or consumes it
declares it anew, and the sweeper sends again what was in it. But two removals around a declaration
can leave RabbitMQ unable to declare that name ever again, so the log lets one process remove it.
"""

import asyncio
from collections.abc import Collection
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers.base import LastingQueues
from plait.protocol.errors import Unavailable
from plait.protocol.names import queue_name
from plait.protocol.shape import queues_of
from plait.store import sweeps
from plait.store.database import execute
from plait.store.shapes import live_workers
from plait.store.store import Store
from plait.tasks import all_of

GRACE: Final = 6  # in leases, so that a restart or an outage of the log removes nothing
# A late message can bring a queue back unseen, and AMQP cannot list queues.
AGAIN_AFTER: Final = 86_400.0
_HOLD: Final = 60.0  # far longer than a request to the broker may take
_AT_ONCE: Final = 20


class UnusedQueues:
    def __init__(self, store: Store, broker: LastingQueues, lease: float) -> None:
        self._store, self._broker, self._lease = store, broker, lease
        self._refusal = ""

    async def remove_now_and_then(self) -> None:
        try:
            more = await self.remove_due()
        except Unavailable as error:  # no work waits for this, so it must not fail a probe
            if str(error) != self._refusal:
                logger().warning("cannot remove unused queues", error=str(error))
            self._refusal, more = str(error), False
        await asyncio.sleep(0 if more else self._lease)

    async def remove_due(self) -> bool:
        """Whether more are due."""
        noted = {row[0]: row[1] for row in await self._store.database.fetch("list_unused_queues")}
        unused = await self._unused()
        if in_use := noted.keys() - unused:
            await execute(self._store.database, "cancel_queue_removals", sorted(in_use))
        await self._schedule(unused - noted.keys())
        due = [name for name, is_due in noted.items() if is_due and name in unused]
        await all_of(self._remove(name, early=False) for name in due[:_AT_ONCE])
        return len(due) > _AT_ONCE

    async def make_room(self, wanted: Collection[str]) -> None:
        """Remove them all without grace, for a process that cannot declare the `wanted` queues."""
        unused = sorted((await self._unused()).difference(wanted))
        await self._schedule(unused)
        for first in range(0, len(unused), _AT_ONCE):
            await all_of(self._remove(name, early=True) for name in unused[first:][:_AT_ONCE])

    async def _remove(self, name: str, *, early: bool) -> None:
        """After an error the hold stays, since the broker may still be at it."""
        database = self._store.database
        if await execute(database, "hold_queue_removal", name, _HOLD, early):
            after = AGAIN_AFTER if await self._broker.remove(name) else GRACE * self._lease
            await execute(database, "release_queue_removal", name, after)

    async def _unused(self) -> set[str]:
        store, queues = self._store, set[str]()
        for row in await store.shapes.all():
            queues.add(queue_name(row.graph, row.version, "router"))
            queues.update(queues_of(await store.shapes.read(row.key)))
        queues.difference_update(*(await live_workers(store.database)).values())
        lines = await sweeps.survey(store, sorted(queues), 0.0) if queues else []
        return queues - {line.name for line in lines if line.due or line.overdue or line.held}

    async def _schedule(self, queues: Collection[str]) -> None:
        if queues:
            grace = GRACE * self._lease
            await execute(self._store.database, "schedule_queue_removals", sorted(queues), grace)
