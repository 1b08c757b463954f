"""Queues are kept short, and the rest of the backlog stays in the log, to be released by turns.

Every process holds back what it would add to a crowded queue. One that consumes the queue also
tops it up. None of this is exact, and none of it has to be: the sweeper finds whatever is due.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Final

from plait.dispatch.publisher import Publisher
from plait.hooks import Changes
from plait.protocol.shares import Turns, queue_of
from plait.store import held
from plait.store.fold_cache import FoldCache
from plait.store.shapes import places
from plait.store.store import Store
from plait.tasks import Tasks

# A queue holds this many messages for each step that its workers can run at once.
PER_PLACE: Final = 4
LEAST: Final = 64
_PLACES_KEPT: Final = 2.0  # seconds
_CROWD_KEPT: Final = 0.1  # for so long, a queue that was crowded is taken to be so still
_PATIENCE: Final = 8  # times its depth, which may pass a queue's backlog between two releases
_MEMORY: Final = 8  # releases, after which what had a turn has left the queue


@dataclass(slots=True)
class _Queue:
    depth: int  # how long it may get
    own_places: int = 0  # in this process
    feeds: bool = False  # this process tops it up
    due: int = 0  # as last measured, sent or held back
    sent: int = 0
    measured: float = 0.0
    behind: bool = False  # some of that was held back
    only_line: str | None = None  # which all of that was in
    added: int = 0  # by this process since
    taken: int = 0  # likewise
    passed: int = 0  # taken since the last release
    stuck: int = 0  # sent again and again, and perhaps never to be taken
    contested: int = 0  # for how many more releases it counts as having several lines
    turns: Turns = field(default_factory=Turns)
    wanted: bool = False  # another look
    tended: bool = False

    @property
    def limit(self) -> int:
        """How long runs that are under way may make it."""
        return self.depth * 3 // 2


class Backlog:
    def __init__(self, store: Store, cache: FoldCache, publisher: Publisher, shared: bool) -> None:
        self._cache = cache
        self._store, self._publisher, self._shared = store, publisher, shared
        self._queues: dict[str, _Queue] = {}
        self._places, self._places_read = Counter[str](), 0.0
        self.tasks = Tasks()

    def room(self, name: str, line: str | None = None) -> int:
        """How many messages one commit may add to a queue. It is asked from the log's thread.

        A run that is under way gives its `line`, and may pass a backlog that is all in that line.
        That wrongs no other tenant, and spares writing its row again and reading its events.
        """
        if not self._shared and name not in self._publisher.consumed:
            return 0  # no message would reach its consumer
        if (queue := self._queues.get(name)) is None:
            return _depth(0)
        if line and line == queue.only_line and not queue.contested and queue.sent < queue.limit:
            return queue.depth
        return 0 if queue.due >= queue.depth else queue.depth

    def feed(self, name: str, concurrency: int) -> None:
        queue = self._queue(name)
        queue.feeds, queue.own_places, queue.depth = True, concurrency, _depth(concurrency)

    def stop_feeding(self, name: str) -> None:
        self._queue(name).feeds = False

    def may_overtake(self, name: str) -> bool:
        """Whether one step may pass the backlog, since that is all of one tenant and priority."""
        queue = self._queue(name)
        if allowed := queue.behind and not queue.contested:
            self.on_sent(name, 1)  # so that another's work is noticed within a number of steps
        return allowed

    def on_commit(self, changes: Changes) -> None:
        for name, _ in changes.messages:
            self.on_sent(name, 1)
        for line in sorted(changes.held):
            queue = self._queue(name := queue_of(line))
            if queue.only_line not in (None, line):
                queue.contested = _MEMORY
            if queue.feeds and queue.behind:
                continue  # it is tended as its work is taken
            known = queue.due >= queue.depth and self._store.now() - queue.measured < _CROWD_KEPT
            if queue.feeds or (self._shared and not known):
                self.tend(name)

    def on_sent(self, name: str, count: int) -> None:
        queue = self._queue(name)
        queue.added += count
        # Whoever feeds it has also to notice another tenant's work.
        if queue.added >= (queue.depth // 2 if queue.feeds else queue.depth):
            self.tend(name)

    def on_taken(self, name: str, count: int) -> None:
        """This process has dealt with so many messages."""
        queue = self._queue(name)
        queue.taken += count
        queue.passed = queue.passed + count if queue.behind else 0
        # Much at once is a sign that its sender had more, which it held back.
        if count >= LEAST or (queue.behind and (queue.contested or queue.taken >= LEAST // 2)):
            self.tend(name)

    def on_resent(self, name: str, count: int) -> None:
        """Runs that no code can move must not fill a queue for good."""
        self._queue(name).stuck = count

    def tend(self, name: str) -> None:
        """Measure the queue soon, and top it up if that is for this process to do."""
        queue = self._queue(name)
        queue.wanted, queue.added, queue.taken = True, 0, 0
        if not queue.tended:
            queue.tended = True
            self.tasks.spawn(self._tend(name, queue))

    def _queue(self, name: str) -> _Queue:
        return self._queues.get(name) or self._queues.setdefault(name, _Queue(_depth(0)))

    async def _tend(self, name: str, queue: _Queue) -> None:
        try:
            while queue.wanted:
                await asyncio.sleep(0)  # the steps that were just taken ask for their claims
                queue.wanted = False
                await self._top_up(name, queue, await self._measure(name, queue))
        finally:
            queue.tended = False

    async def _measure(self, name: str, queue: _Queue) -> held.Load:
        store = self._store
        if store.now() - self._places_read > _PLACES_KEPT:
            self._places_read, self._places = store.now(), await places(store.database)
        queue.depth = _depth(max(self._places[name], queue.own_places))
        load = await held.measure(store, name, queue.limit + queue.stuck)
        queue.stuck, queue.measured = min(queue.stuck, load.sent), store.now()
        queue.sent = load.sent - queue.stuck
        queue.due, queue.behind = queue.sent + load.held, load.held > 0
        queue.only_line = load.first if load.first == load.last else None
        if load.first != load.last:
            queue.contested = _MEMORY
        elif not queue.feeds:  # it sees no releases
            queue.contested = max(0, queue.contested - 1)
        return load

    async def _top_up(self, name: str, queue: _Queue, load: held.Load) -> None:
        """By halves, so that the workers have one to go on with while the next is on its way."""
        # In a shorter queue a turn comes sooner. But one that is not crowded, others would fill.
        crowded = queue.due >= queue.depth
        depth = queue.depth // 2 if queue.contested and crowded else queue.depth
        room = depth - queue.sent
        if queue.passed >= _PATIENCE * queue.depth:  # runs that never end would keep it full
            room = max(room, depth // 2)
        if not (queue.feeds and load.held and room >= min(load.held, depth // 4)):
            return
        released = await held.release(self._store, load, queue.turns, min(room, depth // 2))
        for each in released:
            self._publisher.send(name, each.message)
        queue.contested, queue.passed = max(0, queue.contested - 1), 0
        queue.behind = load.held > len(released)
        if self._places[name] <= queue.own_places:  # they can only come here, so read ahead
            await self._cache.folds({each.run: each.seq for each in released if each.step})
        if released and room - len(released) >= depth // 4:
            queue.wanted = True


def _depth(places: int) -> int:
    return max(LEAST, PER_PLACE * places)
