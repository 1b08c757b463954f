"""How two snapshots differ: in status, path and state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from plait.machine.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Change:
    """`sides` has "a", "b" or both: a value that is absent is not the same as null."""

    field: str
    sides: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Comparison:
    status: tuple[str, str]
    shared: int  # how many steps both paths begin with
    paths: tuple[list[str], list[str]]  # what follows those
    state: list[Change] | None  # None if payloads are missing

    @property
    def same(self) -> bool:
        return self.status[0] == self.status[1] and not any(self.paths) and not self.state


def compare(a: Snapshot, b: Snapshot) -> Comparison:
    shared = _shared(a.path, b.path)
    state = None if a.erased or b.erased else list(_changes("", a.state, b.state))
    return Comparison((a.status, b.status), shared, (a.path[shared:], b.path[shared:]), state)


def _changes(where: str, a: Any, b: Any) -> Iterator[Change]:
    """Down to the values that differ, so that one new message does not print a whole chat."""
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    elif not (isinstance(a, dict) and isinstance(b, dict)):
        if a != b or type(a) is not type(b):
            yield Change(where, {"a": a, "b": b})
        return
    for key in a | b:
        plain = isinstance(key, str) and key.isidentifier()
        inner = key if not where else f"{where}.{key}" if plain else f"{where}[{key!r}]"
        if key in a and key in b:
            yield from _changes(inner, a[key], b[key])
        else:
            yield Change(inner, {"a": a[key]} if key in a else {"b": b[key]})


def _shared(a: list[str], b: list[str]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(a), len(b)))
