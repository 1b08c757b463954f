"""A run as far as the console has read it: its story, its path and its latest events."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Final

from plait.audit.diagrams.svg import Taken, svg
from plait.audit.narrator import Narrator, Note
from plait.audit.story.entries import Entry
from plait.audit.story.html import DEPTH, INNER
from plait.audit.story.story import Story
from plait.dispatch.connection import Connection
from plait.machine.rows import RunRow
from plait.protocol.errors import UnknownRun, UnreadableLog
from plait.protocol.events import Event
from plait.protocol.shape import Shape
from plait.store.fold_cache import unknown_run
from plait.store.store import Store
from plait.web.kept import Kept

LINES: Final = 300
STRIDE: Final = 1000  # an earlier page of events is told again from a multiple of this
CHILDREN: Final = 20  # whose stories one page nests
_EVENT_BYTES: Final = 300  # roughly what a story holds for an event, apart from its payload


class Reading:
    def __init__(self, store: Store, run: str) -> None:
        self.story = Story(run, store.shapes.read)
        self._store, self._size, self._is_erased, self._is_spoiled = store, 0, False, False
        self._lines = deque[Note](maxlen=LINES)
        self._narrators = [Narrator(None)]  # as it was after each stride
        self._taken = Taken()
        self._paths: list[tuple[int, Shape, Taken]] = []  # after each event that changed it
        self._children: dict[str, Reading] = {}
        self._lock = asyncio.Lock()

    @property
    def size(self) -> int:
        return self._size + sum(child.size for child in self._children.values())

    async def renew(self) -> bool:
        async with self._lock:
            run = self.story.run
            if (row := (await self._store.runs([run.id])).get(run.id)) is None:
                raise unknown_run(run.id)
            if self._is_spoiled or (run.seq and not self._holds(row)):
                return False
            self._is_erased, had_read = row.erased, run.seq
            try:
                if row.seq > had_read:
                    await self._read_on()
            except UnreadableLog:  # perhaps only because a restored log has gone another way
                self._is_spoiled = True
                if not had_read:
                    raise
            return not self._is_spoiled

    def _holds(self, row: RunRow) -> bool:
        """Not after an erase, a prune or a restored backup."""
        run = self.story.run
        is_same = (row.nonce, row.erased) == (run.nonce, self._is_erased)
        return is_same and (row.seq > run.seq or row.head == run.head)

    async def _read_on(self) -> None:
        story, taken = self.story, self._taken
        async for event in self._store.events(story.run.id, story.run.seq):
            await story.add(self._shown(event))
            self._lines += story.notes
            self._size += _EVENT_BYTES + len(event.payload_bytes)
            if event.seq % STRIDE == 0:
                self._narrators.append(story.narrator.fork())
            before = len(taken.nodes) + len(taken.edges)
            taken.note(event)
            if event.shape or len(taken.nodes) + len(taken.edges) > before:
                self._paths.append((event.seq, story.shape, deepcopy(taken)))

    def _shown(self, event: Event) -> Event:
        """Nothing is kept of a payload that an erasure has yet to reach."""
        is_doomed = self._is_erased and event.type != "erasure"
        return replace(event, payload_bytes=b"") if is_doomed else event

    def diagram(self, at: int) -> str:
        _, shape, taken = self._paths[bisect_right(self._paths, at, key=lambda each: each[0]) - 1]
        return svg(shape, taken)

    async def lines(self, until: int | None) -> list[Note]:
        """The last lines up to that event."""
        if until is None or until >= self.story.run.seq:
            return [*self._lines]
        stride = max(0, until - LINES) // STRIDE
        narrator, lines = self._narrators[stride].fork(), deque[Note](maxlen=LINES)
        async for event in self._store.events(self.story.run.id, stride * STRIDE):
            if event.seq > until:
                break
            if event.shape:
                narrator.use(await self._store.shapes.read(event.shape))
            lines += narrator.tell(self._shown(event))
        return [*lines]

    async def children(self, entries: Iterable[Entry]) -> dict[str, Story]:
        """The stories of the latest children of these entries, and of theirs."""
        found: dict[str, Story] = {}
        wanted = [*entries]
        for _ in range(DEPTH):
            runs = [each.child for each in reversed(wanted) if each.child][: CHILDREN - len(found)]
            stories: dict[str, Story] = {}
            for run in runs:
                with suppress(UnknownRun):  # a fork's events name the children of its source
                    stories[run] = await self._child(run)
            wanted = [entry for story in stories.values() for entry in story.entries[-INNER:]]
            found |= stories
        return found

    async def _child(self, run: str) -> Story:
        child = self._children.get(run) or self._children.setdefault(run, Reading(self._store, run))
        while not await child.renew():
            child = self._children[run] = Reading(self._store, run)
        return child.story


_KEPT: Final = Kept[Reading]()


async def read_run(connection: Connection, run: str) -> Reading:
    return await _KEPT.read(connection, run, lambda: Reading(connection.store, run))
