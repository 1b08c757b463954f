"""Limits. Each has a *lane* for each value of its key, which is a row that counts.

A claim takes a place in all of its step's lanes, or in none. If one is full the claim is refused,
and the step waits in that lane, not in its queue, until a place is freed or a rate allows it.
"""

from plait.machine.rows import LaneRow, StepRow


class Lanes:
    """The lanes that one commit has locked."""

    def __init__(self) -> None:
        self.rows: dict[str, LaneRow] = {}
        self.waiting: dict[tuple[str, str], str] = {}  # steps that found a lane full, and which
        self.freed: list[str] = []
        self._occupying: set[tuple[str, str]] = set()

    def load(self, run: str, step: StepRow) -> None:
        if step.lanes and step.occupies_lanes:
            self._occupying.add((run, step.id))

    def enter(self, run: str, step: StepRow, now: float) -> bool:
        if (run, step.id) in self._occupying:
            return True
        for key, *limits in step.lanes:
            lane = self.rows[key]
            lane.concurrency, lane.rate, lane.period = limits
            if lane.room(now) <= 0:
                self.waiting[run, step.id] = key
                return False
        self._occupying.add((run, step.id))
        for key, *_ in step.lanes:
            lane = self.rows[key]
            lane.busy += 1
            if lane.rate is not None:
                lane.starts = [*(t for t in lane.starts if t > now - lane.period), now]
        return True

    def leave(self, run: str, step: StepRow) -> None:
        """Free the step's places, if the event that has just changed it ends its need of them."""
        self.waiting.pop((run, step.id), None)
        if (run, step.id) in self._occupying and not step.occupies_lanes:
            self._occupying.remove((run, step.id))
            for key, *_ in step.lanes:
                self.rows[key].busy -= 1
                self.freed.append(key)
