"""Where a run's time went."""

import heapq
from collections import Counter
from dataclasses import dataclass
from typing import Final, Literal

from plait.machine.rows import RunRow, StepRow

Activity = Literal["model", "work", "child", "stopped", "queue", "retry", "person", "timer"]

ACTIVITIES: Final[dict[Activity, str]] = {
    "model": "models",
    "work": "tools and code",
    "child": "child runs",
    "stopped": "paused or stalled",
    "queue": "waiting in a queue",
    "retry": "waiting to try again",
    "person": "waiting for a person",
    "timer": "waiting for a time or a signal",
}
"""A moment in which several go on side by side counts for the first of them."""

WORKING: Final = ("model", "work", "child")
_RUN: Final = ""  # stands for the run itself among the ids of steps


@dataclass(slots=True, eq=False)
class Span:
    activity: Activity
    start: float
    end: float | None = None
    failed: bool = False

    @property
    def length(self) -> float:
        return 0.0 if self.end is None else self.end - self.start


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._spent: dict[Activity, float] = {}
        self._open: dict[str, tuple[Span, list[Span] | None]] = {}  # and the list that it is in
        self._counts = Counter[Activity]()
        self._retries: list[tuple[float, str]] = []  # a heap of when each is due

    def spent(self, now: float | None = None) -> dict[Activity, float]:
        """They add up to the run's time so far. Given `now`, what is going on counts until then."""
        spent = dict(self._spent)
        if now is not None and now > self.now and (activity := self._foremost()):
            spent[activity] = spent.get(activity, 0.0) + now - self.now
        return {each: spent[each] for each in ACTIVITIES if spent.get(each)}

    def span(self, step: str) -> Span | None:
        return self._open[step][0] if step in self._open else None

    def advance(self, time: float) -> None:
        while self._retries and self._retries[0][0] <= time:
            due, step = heapq.heappop(self._retries)
            if (span := self.span(step)) and span.activity == "retry":
                self._pass(due)
                self._switch(step, "queue", self._open[step][1])
        self._pass(time)

    def follow_run(self, run: RunRow) -> None:
        self._switch(_RUN, _of_run(run), None)

    def follow(self, run: RunRow, step: StepRow, spans: list[Span] | None) -> None:
        """Add to `spans` whenever the step's activity changes."""
        activity = _of_step(run, step)
        if activity == "retry" and step.due:
            heapq.heappush(self._retries, (step.due, step.id))
        self._switch(step.id, activity, spans)

    def stop(self, step: str) -> None:
        self._switch(step, None, None)

    def _switch(self, step: str, activity: Activity | None, spans: list[Span] | None) -> None:
        if span := self.span(step):
            if span.activity == activity:
                return
            span.end = self.now
            self._counts[span.activity] -= 1
            del self._open[step]
        if activity:
            self._open[step] = (span := Span(activity, self.now), spans)
            self._counts[activity] += 1
            if spans is not None:
                spans.append(span)

    def _pass(self, time: float) -> None:
        """An event's time can lie a little before that of the one before it."""
        if time > self.now:
            if activity := self._foremost():
                self._spent[activity] = self._spent.get(activity, 0.0) + time - self.now
            self.now = time

    def _foremost(self) -> Activity | None:
        return next((each for each in ACTIVITIES if self._counts[each]), None)


def _of_run(run: RunRow) -> Activity | None:
    if run.end and not run.unwinding:
        return None
    if run.paused or run.stall or run.away:
        return "stopped"
    return "timer" if run.start_at is not None else "queue" if run.unrouted else None


def _of_step(run: RunRow, step: StepRow) -> Activity | None:
    if step.phase == "claimed":
        return "model" if step.kind == "model" else "work"
    if step.implies == "in_doubt":
        return "person"
    if step.held or step.phase == "failed":
        return None if run.end else "stopped"
    if step.phase != "waiting":
        return "retry" if step.phase == "ready" and (step.due or 0.0) > run.updated else "queue"
    if step.kind == "flow":
        return None  # its calls have the time
    if step.child == "waiting":
        return "person" if step.declared else "timer"  # a sub-agent waits only for people
    if step.child:
        return "stopped" if step.child == "paused" else "child"
    return "timer" if step.sleeps or step.keyed else "person"
