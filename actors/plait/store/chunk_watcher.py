"""Learning that chunks were written, by one poll for all the followers in a process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from math import inf
from typing import Final

from plait.protocol.names import ancestors
from plait.store import chunks
from plait.store.chunks import ChunkOrigin
from plait.store.store import Store

EVERY: Final = 0.04
# A chunk is dated before it is committed, so each poll looks some seconds further back than the
# last. Now and then it looks far back, for a commit that was slow.
_OVERLAPS: Final = (*[0.15] * 24, 5.0)

Listener = Callable[[ChunkOrigin, int], None]


class ChunkWatcher:
    """A poll costs as much as has been emitted of late, however many listen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listeners: dict[str, list[Listener]] = {}
        self._wanted = asyncio.Event()
        self._since = inf
        self._overlaps = cycle(_OVERLAPS)

    @contextmanager
    def listening(self, run: str, since: float, listener: Listener) -> Iterator[None]:
        """Tell it the last index of each source in the run or below that has written since then.

        It may be told the same again, and of earlier chunks.
        """
        self._listeners.setdefault(run, []).append(listener)
        self._since = min(self._since, since)
        self._wanted.set()
        try:
            yield
        finally:
            self._listeners[run].remove(listener)
            if not self._listeners[run]:
                del self._listeners[run]

    async def poll(self) -> None:
        if not self._listeners:
            self._since = inf
            self._wanted.clear()
            await self._wanted.wait()
        pause = asyncio.get_running_loop().time() + EVERY
        since, self._since = self._since, inf
        try:
            since, heads = await chunks.recent(self._store, since - next(self._overlaps))
        finally:
            self._since = min(self._since, since)
        for source, last in heads.items():
            for run in (source.run, *ancestors(source.run)):
                for listener in self._listeners.get(run, ()):
                    listener(source, last)
        await asyncio.sleep(pause - asyncio.get_running_loop().time())
