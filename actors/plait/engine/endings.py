"""Which process hears of a run's end: the one that commits it, and no other."""

from collections.abc import Callable

from plait.machine.rows import End, RunRow
from plait.protocol.requests import Append
from plait.store.changes import Changes


class Endings:
    """A commit does not say whether a run had ended before it, so routers report their own."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[RunRow, End, float], None]] = []

    def report(self, run: RunRow, end: End, time: float) -> None:
        for listener in self.listeners:
            listener(run, end, time)

    def on_commit(self, news: Changes) -> None:
        """No router reads a cancel that leaves nothing to decide."""
        cancels = {(event.run, event.seq): event for event in news.events if event.type == "cancel"}
        for run in news.runs if cancels else ():
            if run.end == "cancelled" and (event := cancels.get((run.id, run.read))):
                self.report(run, "cancelled", event.time)


def ending(run: RunRow, decision: Append) -> End | None:
    """The end that this decision brings about, or for a cancel is the first to read."""
    if decision.type != "decision":
        return None
    if run.end:
        return run.end if run.end == "cancelled" and run.control > run.read else None
    moves = {move["do"] for move in decision.data["moves"]}
    return "failed" if "fail" in moves else "completed" if "complete" in moves else None
