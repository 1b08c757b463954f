"""Folding a run from its record alone, checking the chain on the way. No node runs."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import replace

from plait.audit.narrator import Narrator, Note
from plait.audit.records.source import Source
from plait.audit.wording import WIDTH
from plait.machine.fold import Fold
from plait.machine.snapshot import Snapshot, live_children, snapshot
from plait.protocol.errors import InvalidValue, PlaitError
from plait.protocol.events import MISSHAPEN, Event, check_link, misshapen
from plait.store.fold_cache import unknown_run


@contextmanager
def reading(event: Event) -> Iterator[None]:
    """An event can be well chained and yet hold anything."""
    try:
        yield
    except PlaitError:
        raise
    except MISSHAPEN as error:
        raise misshapen(event) from error


class Replay:
    """One pass over one run of a source, to its end or to the event numbered `at`."""

    def __init__(self, source: Source, run: str | None = None, at: int | None = None) -> None:
        self._source, self._at = source, at
        self.fold = Fold(run or source.run)
        self._last: Event | None = None

    async def events(self) -> AsyncIterator[Event]:
        """Each event, while `fold` is still the run as that event found it."""
        run, last = self.fold.run, 0
        async for event in self._source.events(run.id):
            last = event.seq
            if self._at is not None and self._at < 1:
                continue  # only to say how many there are
            check_link(event, run.seq, run.head)
            if (event.type == "start") != (event.seq == 1):
                raise misshapen(event)
            yield event
            self._apply(event)
            if event.seq == self._at:
                return
        if not last:
            raise unknown_run(run.id)
        if self._at is not None:
            raise InvalidValue(f"Run {run.id!r} has events 1 to {last}; there is no {self._at}.")

    async def lines(self, width: int | None = WIDTH) -> AsyncIterator[Note]:
        narrator = Narrator(None, width)
        async for event in self.events():
            with reading(event):
                if key := event.shape:
                    narrator.use(await self._source.shape(key))
                lines = narrator.tell(event)
            for line in lines:
                yield line

    async def snapshot(self) -> Snapshot:
        """With the waits and doubts of its children. It reads the events unless they were read."""
        if self._last is None:
            async for _ in self.events():
                pass
        assert self._last
        children = await self._children()
        with reading(self._last):
            found = snapshot(self.fold, children)
        # What is left of a state without some of its patches was never the run's.
        return replace(found, state={}, unread=[]) if found.erased else found

    async def _children(self) -> dict[str, Fold]:
        """Runs share no numbering, so a child is read up to the time of its parent's last event."""
        wanted = list(live_children(self.fold))
        known = set(await self._source.runs()) if wanted else set()
        children = {}
        for run in wanted:
            if run in known:
                child = Replay(self._source, run)
                async for event in child.events():
                    if self._at is not None and event.time > self.fold.run.updated:
                        break
                if child.fold.run.seq:
                    children[run] = child.fold
                    wanted += live_children(child.fold)
        return children

    def _apply(self, event: Event) -> None:
        with reading(event):
            self.fold.apply(event)
        self._last = event
