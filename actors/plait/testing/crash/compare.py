"""Judging a trial against the clean run."""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final

from plait.testing.crash.report import Boundary, CrashTrial, Verdict

_ABSENT: Final = type("Absent", (), {"__repr__": lambda _: "nothing"})()
_SHOWN: Final = 3


@dataclass
class Ending:
    """How a run ended. `broken` says why, if it did not."""

    broken: str | None = None
    killed: bool = False
    status: str = ""
    error: str | None = None
    state: dict[str, Any] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    resolved: list[str] = field(default_factory=list)  # calls that were in doubt on the way
    recovery: list[str] = field(default_factory=list)
    effects: dict[str, float] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    twice: list[str] = field(default_factory=list)  # tools that may not repeat, and did
    answered: list[int] = field(default_factory=list)
    boundaries: list[Boundary] = field(default_factory=list)


def differences(a: Any, b: Any, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The smallest parts in which two values differ, each with its dotted place."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict) and (not place or a.keys() == b.keys()):
        for key in a | b:
            inner = f"{place}.{key}" if place else str(key)
            yield from differences(a.get(key, _ABSENT), b.get(key, _ABSENT), inner)
    elif a != b:
        yield place, a, b


def _is_clock_reading(value: Any, since: float) -> bool:
    """Whether it is a time during the test, as ISO text or as seconds since 1970."""
    try:
        at = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value
    except (ValueError, OverflowError, OSError):
        return False
    return isinstance(at, int | float) and since - 1 <= at <= time.time() + 1


class Baseline:
    """Two clean runs. What differs between them is no crash's doing."""

    def __init__(
        self,
        clean: Ending,
        again: Ending,
        ignore: Collection[str],
        probed: bool,
        sensitive: bool,
        began: float,
    ) -> None:
        self._began = began
        self.clean, self._ignore, self._probed, self._sensitive = clean, ignore, probed, sensitive
        self._varying = [place for place, _, _ in self._changes(again)]
        self.varying = _fields(self._varying) if sensitive else self._varying
        self.unsteady = [*self._course(again), *self._effects(again, partial=False)]

    def judge(self, boundary: Boundary, end: Ending) -> CrashTrial:
        doubts = sorted(Counter(end.doubts) - Counter(self.clean.doubts))
        problems = [end.broken] if end.broken else list(self._problems(end, partial=bool(doubts)))
        recovery = "in doubt" if doubts else "; ".join(end.recovery) or "carried on"
        if end.resolved and not doubts:
            recovery = "in doubt, resolved"
        doubts = sorted({*doubts, *end.resolved})
        verdict: Verdict = "needs_person" if doubts else "same" if end.killed else "not_reached"
        return CrashTrial(
            boundary,
            "failed" if problems else verdict,
            recovery if end.killed and not end.broken else "",
            end.calls,
            end.effects,
            doubts,
            problems,
        )

    def _problems(self, end: Ending, *, partial: bool) -> Iterator[str]:
        """A run that stops in doubt is only part of the clean one: it may do less, never more."""
        yield from self._effects(end, partial=partial)
        for tool in () if self._probed else end.twice:
            yield f"{tool} ran to its end twice for one step; check its reconcile"
        if partial:
            return
        yield from self._course(end)
        changes = {
            place: f"{place} is {got!r:.60}, not {expected!r:.60}"
            for place, expected, got in self._changes(end)
            if type(expected) is not type(got) or not self._may_vary(place, expected, got)
        }
        said = _fields(changes) if self._sensitive else list(changes.values())
        yield from (f"the state differs: {each}" for each in said[:_SHOWN])

    def _may_vary(self, place: str, *values: Any) -> bool:
        """The clean runs may have read the clock within one second, and so agree by chance."""
        return place in self._varying or all(_is_clock_reading(v, self._began) for v in values)

    def _effects(self, end: Ending, *, partial: bool) -> Iterator[str]:
        for name in self.clean.effects | end.effects:
            expected, got = self.clean.effects.get(name, 0), end.effects.get(name, 0)
            if math.isclose(expected, got, abs_tol=1e-6):
                continue
            amounts = f"{name!r} changed by {got:g}, and in the clean run by {expected:g}"
            amounts = repr(name) if self._sensitive else amounts
            # What only a doubt causes, such as paging someone, is no repeat.
            if abs(got) > abs(expected) and (expected or not partial):
                yield f"an effect was repeated: {amounts}"
            elif not partial:
                yield f"an effect was lost: {amounts}"

    def _course(self, end: Ending) -> Iterator[str]:
        clean = self.clean
        if (end.status, end.waits) != (clean.status, clean.waits):
            yield f"it ended {describe(end)}, and the clean run {describe(clean)}"
        # Strands finish in any order.
        more, fewer = Counter(end.path), Counter(clean.path)
        for word, steps in (("adds", more - fewer), ("lacks", fewer - more)):
            if steps:
                yield f"the path {word} {', '.join(steps)}"

    def _changes(self, end: Ending) -> Iterator[tuple[str, Any, Any]]:
        for change in differences(self.clean.state, end.state):
            if not any(f"{change[0]}.".startswith(f"{each}.") for each in self._ignore):
                yield change


def _fields(places: Iterable[str]) -> list[str]:
    """The rest of a place may be a dictionary's key, which is a value too."""
    return list(dict.fromkeys(place.partition(".")[0] for place in places))


def describe(end: Ending) -> str:
    at = f" at {', '.join(dict.fromkeys(end.waits + end.doubts))}" * bool(end.waits + end.doubts)
    return f"{end.status}{at}" + (f" ({end.error:.200})" if end.error else "")
