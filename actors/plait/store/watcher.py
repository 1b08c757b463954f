"""Waiting for runs to change: at once for this process's commits, by polling for others'."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from plait.health import Health
from plait.hooks import Changes
from plait.machine.rows import RunRow
from plait.protocol.errors import Unavailable
from plait.store.chunk_watcher import ChunkWatcher
from plait.store.chunks import ChunkOrigin
from plait.store.fold_cache import unknown_run
from plait.store.shared_reads import SharedReads
from plait.store.store import Store
from plait.tasks import Tasks, wait_for

_QUICKEST: Final = 0.005
_SLOWEST: Final = 0.2
_PER_RUN: Final = 0.0002  # so that watching many runs takes a bounded share of the time


class _Watch(NamedTuple):
    condition: Callable[[RunRow], object]
    met: asyncio.Future[RunRow]


class Watcher:
    def __init__(self, store: Store, health: Health, tasks: Tasks) -> None:
        self._store, self._health = store, health
        self.chunks, self.reads = ChunkWatcher(store), SharedReads(tasks)
        self._watches: dict[str, list[_Watch]] = {}
        self._new: set[str] = set()
        self._heard: set[str] = set()  # since the last poll, so that this one can pass them over
        self._added = asyncio.Event()
        self._pause = _QUICKEST
        self._due = 0.0
        health.on_death(self._give_up)

    async def until(self, run: str, condition: Callable[[RunRow], object]) -> RunRow:
        with self._watching(run, condition) as met:
            return await met

    async def until_more(
        self, row: RunRow, since: float, is_new: Callable[[ChunkOrigin, int], bool]
    ) -> RunRow:
        """Until the run has a later row, or a new chunk has been written since that time."""

        def hear(source: ChunkOrigin, last: int) -> None:
            if not met.done() and is_new(source, last):
                met.set_result(row)

        with (
            self._watching(row.id, lambda later: later.seq > row.seq) as met,
            self.chunks.listening(row.id, since, hear),
        ):
            return await met

    @contextmanager
    def _watching(
        self, run: str, condition: Callable[[RunRow], object]
    ) -> Iterator[asyncio.Future[RunRow]]:
        self._health.require_alive()
        watch = _Watch(condition, asyncio.get_running_loop().create_future())
        self._watches.setdefault(run, []).append(watch)
        self._new.add(run)
        self._added.set()
        try:
            yield watch.met
        finally:
            self._watches[run].remove(watch)
            if not self._watches[run]:
                del self._watches[run]

    def on_commit(self, changes: Changes) -> None:
        for run in changes.runs:
            if run.id in self._watches:
                self._heard.add(run.id)
                self._offer(run)

    async def poll(self) -> None:
        time = asyncio.get_running_loop().time
        if await wait_for(self._added, max(0.0, self._due - time()) if self._watches else None):
            self._pause = _QUICKEST
        self._added.clear()
        everything = time() >= self._due
        ids, self._new = self._new, set()
        if everything:
            ids |= self._watches.keys() - self._heard
            self._heard.clear()
        found = await self._store.runs(ids) if ids else {}
        for run in sorted(ids):
            if run in found:
                self._offer(found[run])
            else:
                self._fail(run, unknown_run(run))
        due = time() + self._pause + _PER_RUN * len(self._watches)
        self._due = due if everything else min(due, self._due)
        self._pause = min(self._pause * 1.3, _SLOWEST)

    def close(self, error: Exception) -> None:
        for run in self._watches:
            self._fail(run, error)

    def _give_up(self) -> None:
        try:
            self._health.require_alive()
        except Unavailable as error:
            self.close(error)

    def _offer(self, run: RunRow) -> None:
        for condition, met in self._watches.get(run.id, ()):
            if not met.done() and condition(run):
                met.set_result(run)

    def _fail(self, run: str, error: Exception) -> None:
        for watch in self._watches.get(run, ()):
            if not watch.met.done():
                watch.met.set_exception(error)
