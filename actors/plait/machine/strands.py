"""Strands: the lines of control of a run, each with the state that it sees."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Final, Literal

from plait.protocol.messages import View
from plait.protocol.names import START
from plait.protocol.patches import Patch, apply

_MAX_UNAPPLIED: Final = 256


class State:
    """One version of a state. It never changes, and is worked out only when it is read."""

    __slots__ = ("_base", "_depth", "_patch", "_value")

    def __init__(self, value: dict[str, Any]) -> None:
        self._value = value
        self._base: State | None = None
        self._patch: Patch = []
        self._depth = 0

    def then(self, patch: Patch) -> "State":
        if not patch:
            return self
        later = State({})
        later._base, later._patch, later._depth = self, patch, self._depth + 1
        if later._depth > _MAX_UNAPPLIED:
            later._work_out()
        return later

    @property
    def value(self) -> dict[str, Any]:
        if self._base is not None:
            self._work_out()
        return self._value

    def _work_out(self) -> None:
        patches, earlier = [], self
        while earlier._base is not None:
            patches.append(earlier._patch)
            earlier = earlier._base
        self._value = apply(earlier._value, reversed(patches))  # noqa: SLF001
        self._base, self._patch, self._depth = None, [], 0


@dataclass(slots=True)
class OpenFork:
    id: str
    targets: list[str]  # one for each strand, or the one target of a map
    join: str
    count: int
    first: bool = False
    limit: int | None = None
    items: list[Any] | None = None
    item_like: str | None = None
    started: int = 0
    arrived: list[int] = field(default_factory=list)  # in log order

    @property
    def done(self) -> bool:
        return len(self.arrived) == self.count or (self.first and bool(self.arrived))

    @property
    def startable(self) -> range:
        most = self.count if self.limit is None else len(self.arrived) + self.limit
        return range(self.started, min(self.count, most))

    @property
    def contributors(self) -> Iterable[int]:
        return self.arrived[:1] if self.first else range(self.count)


@dataclass(slots=True)
class Strand:
    """`leaving` a node by `via`, `entering` one, at a `step`, `forked`, or `arrived` at a join."""

    id: str
    state: State
    phase: Literal["leaving", "entering", "step", "forked", "arrived"] = "leaving"
    node: str = START
    via: str = "next"
    numbered: int = 0  # its steps and forks so far
    steps: int = 0
    patch: Patch = field(default_factory=list)  # all that it has changed, for its join
    item: Any = None
    item_like: str | None = None
    error: str | None = None
    fork: OpenFork | None = None
    # What was written without the graph's code has yet to be checked against it.
    unchecked: Patch = field(default_factory=list)
    checked_state: State | None = None

    def copy(self) -> "Strand":
        return Strand(*_parts(self))

    def view(
        self, seq: int, usage: dict[str, float] | None = None, labels: dict[str, str] | None = None
    ) -> View:
        return View(seq, self.state.value, self.item, self.item_like, self.error, usage, labels)

    def change(self, patch: Patch, *, checked: bool) -> None:
        if patch and not checked:
            if not self.unchecked:
                self.checked_state = self.state
            self.unchecked = [*self.unchecked, *patch]
        self.state = self.state.then(patch)
        if self.id:
            self.patch.extend(patch)


_parts = attrgetter(*(each.name for each in fields(Strand)))  # `copy.copy` takes ten times as long


def joined_patch(strands: Iterable[Strand], local: Iterable[str]) -> Patch:
    dropped = set(local)
    return [change for strand in strands for change in strand.patch if change[1] not in dropped]


def first_clash(
    strands: Iterable[Strand], local: Iterable[str]
) -> tuple[str, Strand, Strand] | None:
    """A field that two strands leave replaced with different values."""
    dropped = set(local)
    seen: dict[str, tuple[Any, Strand]] = {}
    for strand in strands:
        replaced = {name: value for op, name, value in strand.patch if op == "replace"}
        for name, value in replaced.items():
            earlier, other = seen.setdefault(name, (value, strand))
            if name not in dropped and earlier != value:
                return name, other, strand
    return None
