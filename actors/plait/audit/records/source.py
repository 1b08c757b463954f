"""Where an audit reads from: a log, or an exported file. Either gives a run and its children."""

from collections.abc import AsyncIterator
from typing import Protocol

from plait.protocol.errors import UnknownRun, UnreadableLog
from plait.protocol.events import Event
from plait.protocol.names import split_ref
from plait.protocol.shape import Shape
from plait.store.store import Store


class Source(Protocol):
    @property
    def run(self) -> str: ...

    async def runs(self) -> list[str]:
        """The run, and then its descendants, each after its parent."""

    async def count(self) -> int:
        """The events of all of them."""

    def events(self, run: str) -> AsyncIterator[Event]:
        """Each is decoded and matches its digest. Whether they form a chain is not checked."""

    async def shape(self, fingerprint: str) -> Shape: ...


class LogSource:
    """The family as it stood when first read, so that a live run's logs agree with each other."""

    def __init__(self, log: Store, run: str) -> None:
        self._log, self.run = log, run
        self._lengths: dict[str, int] = {}

    async def runs(self) -> list[str]:
        return list(await self._family())

    async def count(self) -> int:
        return sum((await self._family()).values())

    async def events(self, run: str) -> AsyncIterator[Event]:
        length, seq = (await self._family()).get(run), 0
        async for event in self._log.events(run):
            yield event
            if (seq := event.seq) == length:
                return
        if length:
            raise UnreadableLog(
                f"Event {seq + 1} of run {run!r} is missing. Restore the log from a backup."
            )

    async def shape(self, fingerprint: str) -> Shape:
        try:
            return await self._log.shapes.read(fingerprint)
        except ValueError:
            raise UnreadableLog(
                f"The shape {fingerprint!r:.70} is missing or damaged. Restore it from a backup."
            ) from None

    async def _family(self) -> dict[str, int]:
        if self._lengths:
            return self._lengths
        if (top := (await self._log.runs([self.run])).get(self.run)) is None:
            raise UnknownRun(f"There is no run {self.run!r} in this log. `plait ls` lists them.")
        rows = await self._log.descendants(self.run)
        moved = (await self._log.runs([self.run])).get(self.run, top).seq != top.seq
        lengths, late = {top.id: top.seq}, set()
        for row in sorted(rows, key=lambda row: row.id):
            parent = split_ref(row.id)[0]
            if parent in late or (moved and parent == top.id and row.created > top.updated):
                late.add(row.id)
            else:
                lengths[row.id] = row.seq
        self._lengths = lengths
        return lengths
