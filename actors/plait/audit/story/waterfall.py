"""Entries as bars on one axis of time."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Final, NamedTuple

from plait.audit.story.clock import ACTIVITIES, Activity, Clock, Span
from plait.audit.story.entries import Entry
from plait.audit.wording import span_text

_IDLE: Final = ("person", "timer", "stopped")
_SHORT: Final = 1.0  # seconds; such a wait is always drawn to scale
_THINNEST: Final = 0.4  # percent


class Bar(NamedTuple):
    activity: Activity
    left: float  # these two in percent
    width: float
    title: str
    failed: bool = False


class Lane(NamedTuple):
    entry: Entry
    depth: int
    bars: list[Bar]
    length: float
    cost_share: float  # in percent of the dearest


class Waterfall:
    """A wait of days would leave the work invisible, so idle stretches are drawn shorter."""

    def __init__(self, entries: Iterable[tuple[Entry, int]], now: float) -> None:
        drawn = [(entry, depth) for entry, depth in entries if entry.spans]
        self._now = now
        spans = [span for entry, _ in drawn for span in entry.spans]
        self._times, self._places = [0.0], [0.0]
        self.shortened: list[tuple[float, float]] = []  # the left and the width of each stretch
        if spans:
            self._lay_out(spans)
        dearest = max((entry.usage.get("cost", 0) for entry, _ in drawn), default=0)
        self.has_costs = dearest > 0
        self.has_failures = any(span.failed for span in spans)
        self.lanes = [self._lane(entry, depth, dearest) for entry, depth in drawn]

    def _end(self, span: Span) -> float:
        return max(span.start, self._now) if span.end is None else span.end

    def _lay_out(self, spans: list[Span]) -> None:
        times = [min(span.start for span in spans)] * 2  # each busy stretch's start and end
        for span in sorted(spans, key=lambda span: span.start):
            if span.activity not in _IDLE:
                times += [span.start] * 2 if span.start > times[-1] else []
                times[-1] = max(times[-1], self._end(span))
        times.append(max(map(self._end, spans)))
        lengths = [end - start for start, end in pairwise(times)]
        busy = sum(lengths[::2])
        long = {n for n in range(1, len(lengths), 2) if lengths[n] > max(busy / 2, _SHORT)}
        drawn = (busy or _SHORT) / max(4, len(long))
        places = [0.0, *accumulate(drawn if n in long else it for n, it in enumerate(lengths))]
        self._times, self._places = times, [100 * each / (places[-1] or 1) for each in places]
        stretches = enumerate(pairwise(self._places))
        self.shortened = [(left, right - left) for n, (left, right) in stretches if n in long]

    def _place(self, time: float) -> float:
        times, places = self._times, self._places
        if (n := bisect_right(times, time)) == len(times):
            return places[-1]
        share = (time - times[n - 1]) / (times[n] - times[n - 1])
        return places[n - 1] + share * (places[n] - places[n - 1])

    def _lane(self, entry: Entry, depth: int, dearest: float) -> Lane:
        bars = []
        for span in entry.spans:
            left, right = self._place(span.start), self._place(self._end(span))
            what = "the map" if entry.map else ACTIVITIES[span.activity]
            title = f"{what}{', failed' * span.failed}: {span_text(self._end(span) - span.start)}"
            width = max(right - left, _THINNEST)
            bars.append(Bar(span.activity, min(left, 100 - width), width, title, span.failed))
        length = sum(self._end(span) - span.start for span in entry.spans)
        share = 100 * max(0, entry.usage.get("cost", 0)) / dearest if dearest > 0 else 0.0
        return Lane(entry, depth, bars, length, share)


def shares(clock: Clock, now: float) -> list[Bar]:
    """The whole run, to scale."""
    spent, bars, left = clock.spent(now), [], 0.0
    for activity, time in spent.items():
        width = 100 * time / sum(spent.values())
        bars.append(Bar(activity, left, width, f"{ACTIVITIES[activity]} {span_text(time)}"))
        left += width
    return bars
