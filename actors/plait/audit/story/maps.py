"""A map as a count of its items, each of which has its own entries."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from plait.audit.story.entries import Entry, spelt
from plait.protocol.shape import Shape

FEW: Final = 20  # a map with no more items is told in full
NAMED: Final = 10  # of a larger one, so many items that had trouble are told

ItemState = Literal["failed", "in_doubt", "running", "waiting", "done", "stopped"]
_WORST_FIRST: Final[tuple[ItemState, ...]] = ("failed", "in_doubt", "running", "waiting")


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


def tally_text(count: int, done: int, **others: int) -> str:
    parts = [f"{n:,} {name.replace('_', ' ')}" for name, n in others.items() if n]
    return ", ".join([f"{done:,} of {count:,} done", *parts])


def last_nodes(shape: Shape, join: str) -> set[str]:
    """Those that lead only to the join. In a run that has stopped, no decision takes that edge."""
    onward = [edge for edge in shape["edges"] if edge["edge"] not in _SIDE_EDGES]
    elsewhere = {edge["source"] for edge in onward if edge["to"] != join}
    return {edge["source"] for edge in onward} - elsewhere


_SIDE_EDGES: Final = ("error", "timeout", "yield", "call")


def _urgency(item: Item) -> tuple[bool, int]:
    return item.state not in ("failed", "in_doubt"), item.index
