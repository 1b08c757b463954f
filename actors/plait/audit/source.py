"""Where an audit reads from: a log, or an exported file. Either gives a run and its children."""

from collections.abc import AsyncIterator
from typing import Protocol

from plait.core.events import Event
from plait.core.shape import Shape
from plait.log.log import Log


class Source(Protocol):
    @property
    def run(self) -> str: ...

    async def runs(self) -> list[str]:
        """The run, and then its descendants, each after its parent."""

    def events(self, run: str) -> AsyncIterator[Event]:
        """Each is decoded and matches its digest. Whether they form a chain is not checked."""

    async def shape(self, fingerprint: str) -> Shape: ...


class LogSource:
    def __init__(self, log: Log, run: str) -> None:
        self._log, self.run = log, run

    async def runs(self) -> list[str]:
        return [self.run, *(row.id for row in await self._log.descendants(self.run))]

    def events(self, run: str) -> AsyncIterator[Event]:
        return self._log.events(run)

    async def shape(self, fingerprint: str) -> Shape:
        return await self._log.shapes.read(fingerprint)
