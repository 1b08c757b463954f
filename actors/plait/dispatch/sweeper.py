"""The sweeper: for the queues that this process consumes, it finds in the log what is due.

That is timers, retries, work that was held back, and whatever the broker lost. A backlog is not a
loss, so it sends a marker through the queue, and sends again only what the marker has overtaken.
"""

import asyncio
import heapq
from collections.abc import Collection
from typing import Final, NamedTuple

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.dispatch.inbox import Inbox
from plait.hooks import Changes
from plait.protocol.messages import Marker, Message, Nudge
from plait.store import held, sweeps
from plait.store.fold_cache import LATEST
from plait.tasks import Tasks, forever, wait_for

PAGE: Final = 500
QUICKEST: Final = 0.02
SLOWEST: Final = 0.25
_MAX_TIMERS: Final = 1000
_EVER: Final = 1e18
_FIRST_GAP: Final = 1.0  # between markers, doubling while none comes back
_LONGEST_GAP: Final = 8.0


class _Marked(NamedTuple):
    """The last marker that was sent to a queue."""

    time: float
    gap: float
    deliveries: int  # that this process had taken from the queue by then


class Sweeper:
    def __init__(
        self,
        connection: Connection,
        queues: Collection[str],
        routers: Collection[str],
        concurrency: int,
    ) -> None:
        self._store, self._publisher = connection.store, connection.publisher
        self._cache, self._shared = connection.cache, connection.broker.shared
        self._queues, self._routers = queues, routers
        self._backlog, self._concurrency = connection.backlog, concurrency
        # How long a message may be on its way. Without a shared broker, the log is the only way
        # by which work comes from another process.
        self._slack = 1.0 if connection.broker.shared else QUICKEST
        self._pause = QUICKEST
        self._marked: dict[str, _Marked] = {}
        self._delivered: dict[str, int] = {}
        self.inboxes: dict[str, Inbox] = {}
        self._timers: list[float] = []
        self._roused = asyncio.Event()
        self.tasks = Tasks()

    def start(self) -> None:
        for queue in self._queues:
            self._backlog.feed(queue, self._concurrency)
        self._store.hooks.after_commit.append(self._on_commit)
        self.tasks.keep(forever(self._turn))

    async def stop(self) -> None:
        for queue in self._queues:
            self._backlog.stop_feeding(queue)
        self._store.hooks.after_commit.remove(self._on_commit)
        await self.tasks.cancel()

    def on_marker(self, queue: str, marker: Marker) -> None:
        if not self._shared:
            self._marked.pop(queue, None)
        elif last := self._marked.get(queue):
            self._marked[queue] = last._replace(gap=_FIRST_GAP / 2)
        self.tasks.spawn(self._send_again(queue, marker))

    async def release(self, lane: str, room: int) -> None:
        """Let the steps that have waited longest for a limit try again."""
        steps = await sweeps.send_steps(self._store, lane, sent=False, before=_EVER, limit=room)
        for run, step in steps:
            self._publisher.send(step.queue, step.command(run, step.changed))

    def _on_commit(self, changes: Changes) -> None:
        for lane in dict.fromkeys(changes.freed_lanes):
            self.tasks.spawn(self.release(lane, changes.freed_lanes.count(lane)))
        soon = self._store.now() + 2 * SLOWEST
        for timer in changes.timers:
            if timer < soon and len(self._timers) < _MAX_TIMERS:
                heapq.heappush(self._timers, timer)
                self._roused.set()

    async def _turn(self) -> None:
        self._pause = min(self._pause * 1.25, SLOWEST)
        for line in await sweeps.survey(self._store, self._queues, self._slack):
            if line.due:
                await self._send_due(line.name, crowded=line.held)
            if line.held:
                self._tend(line.name)
            if line.overdue:
                self._mark(line.name)
            else:
                self._marked.pop(line.name, None)
        self._cache.forget_idle()
        await self._rest()

    def _tend(self, queue: str) -> None:
        """While a backlog moves, a long rest would let much of it pass work that has just come."""
        self._backlog.tend(queue)
        inbox = self.inboxes[queue]
        if inbox.waiting or (not self._shared and inbox.deliveries != self._delivered.get(queue)):
            self._pause, self._delivered[queue] = QUICKEST, inbox.deliveries

    def _mark(self, queue: str) -> None:
        now, inbox, gap = self._store.now(), self.inboxes[queue], _FIRST_GAP
        if last := self._marked.get(queue):
            # A process that has no room for work has no use for lost work either.
            stuck = not inbox.waiting and inbox.deliveries == last.deliveries
            if stuck or now - last.time <= max(last.gap, _FIRST_GAP):
                return
            gap = min(last.gap * 2, _LONGEST_GAP)
        self._marked[queue] = _Marked(now, gap, inbox.deliveries)
        self._publisher.send(queue, Marker(now - self._slack))

    async def _rest(self) -> None:
        until = self._store.now() + self._pause
        while (now := self._store.now()) < (first := min([until, *self._timers[:1]])):
            self._roused.clear()
            if not await wait_for(self._roused, first - now + 0.001):
                break
        while self._timers and self._timers[0] <= self._store.now():
            heapq.heappop(self._timers)

    async def _send_again(self, queue: str, marker: Marker) -> None:
        await asyncio.sleep(self._slack / 4)  # the claims of what came before it are on their way
        await self._store.writer.catch_up()  # and under load, this process's take longer
        before, total, count = min(marker.before, self._store.now()), 0, PAGE
        while count == PAGE:
            total += (count := await self._send(queue, sent=True, before=before, limit=PAGE))
        self._backlog.on_resent(queue, total)
        if total and self._shared:
            logger().info("sent lost work again", queue=queue, count=total)

    async def _send_due(self, queue: str, crowded: bool) -> None:
        """Timers that the queue has no room for wait their turn like any other work."""
        room = 0 if crowded else self._backlog.room(queue)
        count = room and await self._send(queue, sent=False, before=self._store.now(), limit=room)
        if count == room:
            while await held.hold_due(self._store, queue, PAGE) == PAGE:
                self._backlog.tend(queue)
            self._backlog.tend(queue)
        else:
            self._backlog.on_sent(queue, count)

    async def _send(self, queue: str, *, sent: bool, before: float, limit: int) -> int:
        store, messages = self._store, list[Message]()
        if queue in self._routers:
            runs = await sweeps.send_runs(store, queue, sent=sent, before=before, limit=limit)
            messages += (Nudge(run, LATEST) for run in runs)
        else:
            steps = await sweeps.send_steps(store, queue, sent=sent, before=before, limit=limit)
            messages += (step.command(run, LATEST) for run, step in steps)
        for message in messages:
            self._publisher.send(queue, message)
            self._pause = QUICKEST
        return len(messages)
