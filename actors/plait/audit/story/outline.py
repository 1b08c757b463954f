"""The entries of a story in their order, and what the last event has added to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from plait.audit.story.entries import TROUBLE, Entry, EntryState, Item, ItemState, Line, Map, News
from plait.protocol.events import Event
from plait.protocol.files import files_in
from plait.protocol.names import outer_id


@dataclass(slots=True, eq=False)
class Step:
    """An open step, and the entry that it adds to.

    That is its `own`, or a call's for which it is the `approval`. A step `aside` is Plait's own
    housekeeping, and a `mailbox` is where an agent listens. Neither is told unless it goes wrong.
    """

    entry: Entry
    role: Literal["own", "approval", "aside", "mailbox"] = "own"
    claims: dict[int, int] = field(default_factory=dict)  # the event that began each turn
    shown: Any = None  # the arguments that an approver was asked about
    is_rejected: bool = False
    is_over: bool = False  # how it ended has been told
    counted: ItemState | None = None

    @property
    def speaks_for_entry(self) -> bool:
        return self.role == "own" or self.entry.kind != "call"


class Outline:
    def __init__(self) -> None:
        self.entries: list[Entry] = []  # apart from those in maps
        self.maps: dict[str, Map] = {}
        self.files: dict[str, dict[str, Any]] = {}
        self.news: list[News] = []
        self._seq, self._time, self._placed = 0, 0.0, 0

    def begin(self, event: Event) -> None:
        self._seq, self._time, self.news = event.seq, event.time, []

    def place(self, entry: Entry) -> Entry:
        """One that is not placed at once gets its place with its first line."""
        if not entry.seq:
            self._placed += 1
            entry.seq, entry.time, entry.number = self._seq, self._time, self._placed
            entry.item = self.item_of(entry.step or "")
            (entry.item.entries if entry.item else self.entries).append(entry)
            self.attach(entry, entry.arguments)
            self.news.append(News(entry, None))
        return entry

    def tell(self, entry: Entry, *lines: Line) -> None:
        for line in lines:
            self.place(entry).lines.append(line)
            self.news.append(News(entry, line))
            if entry.item and line.tone in TROUBLE:
                for item in entry.item.and_outer():
                    item.map.troubled[item.index] = item

    def tell_for_now(self, entry: Entry, line: Line) -> None:
        self.place(entry).pending = line
        self.news.append(News(entry, line))

    def finish(self, entry: Entry, lines: Sequence[Line], state: EntryState = "done") -> None:
        entry.state, entry.pending = state, None
        if lines:
            self.tell(entry, *lines[:-1], lines[-1]._replace(is_last=True))

    def attach(self, entry: Entry, value: Any) -> None:
        """Note the files that stand in a value."""
        if found := {file["id"]: file for file in files_in(value)}:
            entry.files = (*({file["id"]: file for file in entry.files} | found).values(),)
            self.files |= found

    def item_of(self, step: str) -> Item | None:
        """Of the innermost map that a step or a fork is in."""
        strand = outer_id(step) if self.maps else ""
        while strand:
            fork, _, index = strand.rpartition(".")
            if fork in self.maps:
                return self.maps[fork].item(int(index))
            strand = outer_id(fork)
        return None
