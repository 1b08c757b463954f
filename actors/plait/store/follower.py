"""Reading a run's events as they are logged, with its chunks between them.

A follower only reads, at its own pace. No writer knows of it. It never polls: the process's watcher
wakes it, and followers that are woken together share their reads.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Literal, NamedTuple

from plait.machine.rows import RunRow
from plait.protocol.events import Event, read_event
from plait.protocol.records import Claim, Outcome
from plait.store import chunks
from plait.store.chunks import ChunkOrigin, Flush
from plait.store.database import Records
from plait.store.store import Store
from plait.store.watcher import Watcher

_ALL: Final = 1 << 62


@dataclass(frozen=True, slots=True)
class Chunk:
    """A value that a step has streamed with `ctx.emit`. It is not kept in the log."""

    seq: int  # of the last event that was yielded, so `follow(after=seq)` carries on from here
    run: str  # the run that is followed, or one of its descendants
    step: str
    node: str
    attempt: int
    index: int  # from 0 in each attempt; a gap means that chunks were dropped
    value: Any
    type: Literal["chunk"] = "chunk"


class Mark(NamedTuple):
    """How far a follower had read the chunks at one moment."""

    looked: float
    first: int
    given: dict[ChunkOrigin, int]


class Follower:
    def __init__(self, store: Store, watcher: Watcher, run: str, after: int) -> None:
        self._store, self._watcher, self._run, self._start = store, watcher, run, after
        self.after = after
        self._open: set[ChunkOrigin] = set()  # this run's claims that have no outcome yet
        self._given: dict[ChunkOrigin, int] = {}  # the last index that was yielded
        self._knows_open = not after  # or else a claim from before it began may yet emit
        self._first = 0  # this run's claims before that event were left out of the last look
        self._looked = store.now()  # when that look for chunks began

    async def catch_up(self) -> AsyncIterator[Event | Chunk]:
        """Events are read after the chunks whose claims they hold, and before those they end."""
        while True:
            unread = await self._unread()
            page = await self._next_events()
            if not page:
                for flush in unread:
                    for chunk in self._give(flush):
                        yield chunk
                return
            unread = await self._unread()
            own = (flush for flush in unread if flush.source.run == self._run)
            last = {(flush.source.step, flush.source.turn): flush.time for flush in own}
            for record in page:
                event = read_event(*record)
                time = event.time
                if isinstance(outcome := event.record, Outcome) and outcome.result == "success":
                    # It was sent after its chunks, but its time may err early.
                    time = max(time, last.get((event.step or "", outcome.turn), time))
                while unread and self._precedes(unread[0], event.seq, time):
                    for chunk in self._give(unread.popleft()):
                        yield chunk
                self._note(event)
                yield event

    def mark(self) -> Mark:
        return Mark(self._looked, self._first, self._given.copy())

    async def wait(self, row: RunRow, mark: Mark | None = None) -> RunRow:
        """Until there may be more than there was when the run had this row.

        Readers that share a follower each give their own mark, since another may have read on.
        """
        self._knows_open |= self._start <= row.seq <= self.after and "running" not in row.tally
        mark = mark or self.mark()
        return await self._watcher.until_more(row, mark.looked, partial(self._is_new, mark))

    def _is_new(self, mark: Mark, source: ChunkOrigin, last: int) -> bool:
        left_out = source.run == self._run and source.claim < mark.first
        return not left_out and last > mark.given.get(source, -1)

    async def _next_events(self) -> Records:
        query = partial(self._store.tails, {self._run: self.after})
        return await self._watcher.reads.read(("events", self._run, self.after), query)

    def _precedes(self, flush: Flush, seq: int, time: float) -> bool:
        claimed = flush.source.run != self._run or flush.source.claim < seq
        return claimed and flush.time <= time

    def _note(self, event: Event) -> None:
        self.after = event.seq
        if isinstance(claim := event.record, Claim):
            self._open.add(ChunkOrigin(event.run, event.seq, event.step or "", claim.turn))
        elif event.type == "outcome":
            self._open -= {source for source in self._open if _ends(event, source)}

    def _give(self, flush: Flush) -> Iterator[Chunk]:
        source = flush.source
        if source.run == self._run and source not in self._open:
            self._given[source] = _ALL  # it was given up on, and emits all the same
            return
        self._given[source] = flush.last
        for index, value in flush.values:
            yield Chunk(
                self.after, source.run, source.step, flush.node, flush.attempt, index, value
            )

    async def _unread(self) -> deque[Flush]:
        store, shared, found = self._store, self._watcher.reads.read, list[Flush]()
        first = min([self.after, *(source.claim for source in self._open)])
        self._first, self._looked = first if self._knows_open else 0, store.now()
        under = self._run, self._first
        heads = await shared(("heads", *under), partial(chunks.heads, store, *under))
        self._given = {source: self._given[source] for source in heads if source in self._given}
        for source, last in heads.items():
            if source not in self._given:
                self._given[source] = _ALL if await self._is_past(source) else -1
            if last > (given := self._given[source]):
                query = partial(chunks.read, store, source, given)
                found += chunks.decode(source, await shared(("chunks", source, given), query))
        return deque(sorted(found, key=lambda flush: flush.time))

    async def _is_past(self, source: ChunkOrigin) -> bool:
        """Whether it has ended for this follower, which may have begun after its claim."""
        store, own = self._store, source.run == self._run
        if not self._start or (own and source.claim > self._start):
            return False
        outcome = None
        async for event in store.events(source.run, source.claim):
            if _ends(event, source):
                outcome = event
                break
        if not own:
            start = await store.tails({self._run: self._start - 1}) if outcome else ()
            return bool(outcome and start and outcome.time <= read_event(*start[0]).time)
        if outcome and outcome.seq <= self.after:
            return True
        self._open.add(source)
        return False


def _ends(event: Event, source: ChunkOrigin) -> bool:
    outcome = event.record
    return isinstance(outcome, Outcome) and (event.step, outcome.turn) == (source.step, source.turn)
