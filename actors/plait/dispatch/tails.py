"""A run's last events travel with its message, which spares the reader a round trip to the log.

That is worth its bytes only for a run that moves alone: under load, one read serves many runs.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from plait.hooks import Changes
from plait.protocol.errors import UnreadableLog
from plait.protocol.events import Event, read_event
from plait.protocol.messages import Tail
from plait.store.fold_cache import FoldCache

_EVENTS: Final = 6  # two steps, which is as far as a worker falls behind when two take turns
_BYTES: Final = 32 << 10
_FEW: Final = 4  # runs
_REMEMBERED: Final = 16


class Tails:
    def __init__(self, cache: FoldCache) -> None:
        self._cache = cache
        self._recent: dict[str, list[Event]] = {}  # the least recently added to first

    def note(self, changes: Changes) -> dict[str, Tail]:
        """The tails to send with the messages of this commit, by run."""
        if len(changes.runs) > _FEW or len(changes.events) > _FEW * _EVENTS:
            return {}
        self._remember(changes.events)
        if len(changes.messages) > _FEW:
            return {}
        runs = {getattr(message, "run", "") for _, message in changes.messages}
        return {run: self._tail(run) for run in runs if self._recent.get(run)}

    def receive(self, tail: Tail) -> None:
        """What does not follow from the events that are known here is passed over."""
        known = {event.seq: event for event in self._recent.get(tail.run, ())}
        with suppress(UnreadableLog):
            events = [
                held
                if (held := known.get(seq)) and held.envelope_bytes == envelope
                else read_event(tail.run, seq, envelope, payload)
                for seq, (envelope, payload) in enumerate(tail.events, tail.seq)
            ]
            self._remember(events)
            self._cache.extend(event for event in events if event.seq > 1 and not event.erased)

    def _remember(self, events: Iterable[Event]) -> None:
        for event in events:
            recent = self._recent.pop(event.run, [])
            if not (recent and recent[-1].hash == event.previous) or event.type == "erasure":
                recent = []
            recent.append(event)
            while len(recent) > _EVENTS or sum(len(it.payload_bytes) for it in recent) > _BYTES:
                del recent[0]
            self._recent[event.run] = recent
        while len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]

    def _tail(self, run: str) -> Tail:
        events = self._recent[run]
        return Tail(run, events[0].seq, [(it.envelope_bytes, it.payload_bytes) for it in events])
