"""What a story is made of."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple

from plait.audit.story.clock import ACTIVITIES, WORKING, Span
from plait.audit.story.maps import tally_text
from plait.audit.wording import amount_text, money_text, span_text, value_text
from plait.protocol.files import is_file
from plait.protocol.usage import Counts

LONGEST: Final = 20_000  # characters of a text that a story keeps; the log has all of it
TROUBLE: Final = ("warn", "bad")
FEW: Final = 20  # a map with no more items is told in full
NAMED: Final = 10  # of a larger one, so many items that had trouble are told

ItemState = Literal["failed", "in_doubt", "running", "waiting", "done", "stopped"]
_WORST_FIRST: Final[tuple[ItemState, ...]] = ("failed", "in_doubt", "running", "waiting")
_TOKENS: Final = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

EntryKind = Literal["user", "model", "call", "step", "wait", "map", "run"]
EntryState = Literal["open", "done", "failed", "doubt", "dropped"]


class Line(NamedTuple):
    text: str
    tone: str = "plain"
    kind: Literal["remark", "speech", "result", "change"] = "remark"
    is_last: bool = False  # with it the entry ended, so its time and cost are known


class Attempt(NamedTuple):
    """One that asked a model, by the numbers of its events."""

    claim: int
    outcome: int
    number: int


@dataclass(slots=True, eq=False)
class Entry:
    """A message, a reply, a call with its approval and its attempts, or a step of a graph."""

    kind: EntryKind
    name: str
    step: str | None = None
    arguments: Any = None  # as the call was made, which may be after an edit
    seq: int = 0  # 0 until it has its place in the story
    time: float = 0.0
    number: int = 0  # no other entry of the story has it
    state: EntryState = "open"
    lines: list[Line] = field(default_factory=list)
    pending: Line | None = None  # what holds only for now, such as whom it waits for
    spans: list[Span] = field(default_factory=list)
    usage: Counts = field(default_factory=dict)
    model: str | None = None
    requests: tuple[Attempt, ...] = ()
    files: tuple[dict[str, Any], ...] = ()
    child: str | None = None
    is_inner: bool = False  # it is a sub-agent's, whose steps are in this same run
    map: "Map | None" = None
    item: "Item | None" = None  # of the map that it is in

    @property
    def heading(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({listed(self.arguments)})"

    @property
    def label(self) -> str:
        """For where there is little room. Values tell calls apart better than their names do."""
        values = self.arguments.values() if isinstance(self.arguments, dict) else ()
        return f"{self.name} {', '.join(spelt(each, 40) for each in values)}".strip()

    @property
    def standing(self) -> Line | None:
        """What it is doing, if it has not ended."""
        if self.pending or self.state != "open" or not self.spans or self.spans[-1].end:
            return self.pending
        activity = self.spans[-1].activity
        return Line("under way" if activity in WORKING else ACTIVITIES[activity], "wait")

    @property
    def has_trouble(self) -> bool:
        return any(line.tone in TROUBLE for line in self.lines)

    @property
    def figures(self) -> list[str]:
        """Its model, how long it worked, and what it used."""
        worked = [each.length for each in self.spans if each.activity in WORKING and each.end]
        tokens = sum(n for name, n in self.usage.items() if name in _TOKENS)
        parts = [
            self.model,
            span_text(sum(worked)) if worked else None,
            amount_text(tokens, "tokens") if tokens else None,
            money_text(self.usage["cost"]) if self.usage.get("cost") else None,
        ]
        return [each for each in parts if each]


@dataclass(slots=True, eq=False)
class Item:
    map: "Map"
    index: int  # from 0, as in the ids of its steps
    entries: list[Entry] = field(default_factory=list)
    state: ItemState = "stopped"
    _is_done: bool = False
    _steps: dict[ItemState, int] = field(default_factory=dict)

    @property
    def title(self) -> str:
        values = self.map.values
        return f"item {self.index}" + (f" ({spelt(values[self.index], 200)})" if values else "")

    def and_outer(self) -> Iterator["Item"]:
        item: Item | None = self
        while item:
            yield item
            item = item.map.entry.item

    def count_step(self, was: ItemState | None, now: ItemState | None) -> None:
        for state, change in (was, -1), (now, 1):
            if state:
                self._steps[state] = self._steps.get(state, 0) + change
        self._review()

    def finish(self) -> None:
        self._is_done = True
        self._review()

    def _review(self) -> None:
        otherwise: ItemState = "done" if self._is_done else "stopped"
        state = next((each for each in _WORST_FIRST if self._steps.get(each)), otherwise)
        self.map.tally[self.state] -= 1
        self.map.tally[state] += 1
        self.state = state


@dataclass(eq=False)
class Map:
    id: str
    entry: Entry
    count: int
    values: list[Any] | None  # None if they were erased
    last: set[str]  # the nodes with which an item is done
    items: dict[int, Item] = field(default_factory=dict)  # those that have begun
    troubled: dict[int, Item] = field(default_factory=dict)
    tally: Counter[ItemState] = field(default_factory=Counter)

    @property
    def text(self) -> str:
        tally = self.tally
        return tally_text(
            self.count,
            tally["done"],
            failed=tally["failed"],
            in_doubt=tally["in_doubt"],
            waiting=tally["waiting"],
            under_way=tally["running"],
        )

    @property
    def told(self) -> list[Item]:
        """All the items of a small map, and those of a large one that most need a look."""
        if self.count <= FEW:
            return [*self.items.values()]
        return heapq.nsmallest(NAMED, self.troubled.values(), key=_urgency)

    def item(self, index: int) -> Item:
        if index not in self.items:
            self.items[index] = Item(self, index)
            self.tally["stopped"] += 1
        return self.items[index]


class News(NamedTuple):
    """An entry has got its place, or another line."""

    entry: Entry
    line: Line | None


def _urgency(item: Item) -> tuple[bool, int]:
    return item.state not in ("failed", "in_doubt"), item.index


def listed(arguments: Any) -> str:
    """Whole, since an approval or a doubt may turn on the last of them."""
    if not isinstance(arguments, dict):
        return spelt(arguments, None)
    return ", ".join(f"{named(name)}={spelt(value, None)}" for name, value in arguments.items())


def named(name: object) -> str:
    """A model chooses its arguments' names, so an odd one is quoted."""
    return name if isinstance(name, str) and name.isidentifier() else value_text(name, None)


def spelt(value: Any, width: int | None = LONGEST) -> str:
    """As JSON, in which a file has only its name."""
    return value_text(_with_names(value), width)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if not isinstance(value, str):
        return spelt(value)
    more = len(value) - LONGEST
    return value if more <= 0 else f"{value[:LONGEST]}… ({more:,} more characters)"


def dicts_in(values: object) -> Iterator[dict[str, Any]]:
    """What a run's own code has written may have any form."""
    return (each for each in (values if isinstance(values, list) else ()) if isinstance(each, dict))


def _with_names(value: Any) -> Any:
    if is_file(value):
        return f"<file {value['name']}>"
    if isinstance(value, dict):
        return {key: _with_names(each) for key, each in value.items()}
    return [*map(_with_names, value)] if isinstance(value, list) else value
