"""Where a keyed wait and its signal find each other, whichever comes first.

A family has one index of its keyed waits that are open, and of the signals that are kept for one.
A sender looks there for the wait, and answers it. If there is none, its signal is kept in the run
that it was sent to. The wait role looks there for a signal before it asks, and a `pickup` and the
answer are logged with the question. Each says what it saw, and is refused if the other side has
come meanwhile. So the two never miss each other, and neither reads the run's other keys.
"""

from collections import defaultdict
from typing import Literal

from plait.machine.rows import Rows
from plait.protocol.events import Event
from plait.protocol.names import root_of, short_digest, step_ref
from plait.protocol.records import Pickup, Question, Signal
from plait.protocol.requests import KeepRequest, LogRequest, QuestionRequest, require


def key_digest(run: str, side: Literal["wait", "signal"], key: str) -> str:
    """It leaves the wait's name out, which a migration may change."""
    return short_digest(root_of(run), side, key)


def signal_ref(run: str, seq: int) -> str:
    return step_ref(run, f"@{seq}")


def looked_up(request: LogRequest) -> str | None:
    """The digest under which its writer has looked for the other side."""
    if isinstance(request, QuestionRequest | KeepRequest) and "key" in (request.payload or {}):
        side: Literal["wait", "signal"] = "wait" if isinstance(request, KeepRequest) else "signal"
        return key_digest(request.run, side, (request.payload or {})["key"])
    return None


class KeyIndex:
    """The part of the index that a commit has loaded, and what the commit changes."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, int]] = defaultdict(dict)  # by digest, and by ref
        self._digests: dict[str, str] = {}
        self.changed: dict[str, tuple[str, int] | None] = {}  # by ref

    def load(self, digest: str, ref: str, seq: int) -> None:
        self._entries[digest][ref], self._digests[ref] = seq, digest

    def require_as_seen(self, request: QuestionRequest | KeepRequest) -> None:
        if digest := looked_up(request):
            require(self._entries[digest] == request.seen, "overtaken")

    def note(self, rows: Rows, event: Event) -> None:
        """After the event has changed the rows."""
        for step in rows.touched.values():
            # A fork asks its questions anew, under new rows.
            if (step.keyed and step.phase != "waiting") or event.type == "fork":
                self._remove(step_ref(event.run, step.id))
        match event.type in ("question", "signal", "pickup") and event.record:
            case Question() if rows.step_of(event).keyed:
                self._add(step_ref(event.run, event.step or ""), "wait", event)
            case Signal(keyed=True):
                self._add(signal_ref(event.run, event.seq), "signal", event)
            case Pickup(signal):
                self._remove(signal_ref(event.run, signal))

    def _add(self, ref: str, side: Literal["wait", "signal"], event: Event) -> None:
        if not event.erased:
            digest = key_digest(event.run, side, event.payload["key"])
            self.load(digest, ref, event.seq)
            self.changed[ref] = digest, event.seq

    def _remove(self, ref: str) -> None:
        if digest := self._digests.pop(ref, None):
            del self._entries[digest][ref]
        self.changed[ref] = None
