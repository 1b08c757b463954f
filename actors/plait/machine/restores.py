"""The mark of a restore: the log has gone back, and the world has not.

A marked run may already have done whatever it does next. So the first claim of each of its tools
is logged as a lost attempt, and `recover` takes it from there.
"""

from typing import Final, get_args

from plait.machine.rows import Rows, RunRow, StepRow
from plait.protocol.records import Effect, Mark, Outcome, Restore
from plait.protocol.requests import require

_WEAKEST_FIRST: Final = (None, *get_args(Mark))
_CAUSE: Final = "the log was restored from a backup, and this call may have been made since"
_DIVERGED: Final = ", perhaps under another key"


def stronger(one: Mark | None, other: Mark | None) -> Mark | None:
    return max(one, other, key=_WEAKEST_FIRST.index)


def step_mark(step: StepRow, mark: Mark | None) -> Mark | None:
    """What a step gets in a run that has this mark."""
    if mark == "own_keys":
        return "diverged" if step.kind == "child" else "keyed"
    return mark


def diverge(run: RunRow) -> None:
    """The run has taken in something that may have been different in the lost time."""
    if run.mark:
        run.mark = "diverged"


def guard_restore(rows: Rows, restore: Restore) -> None:
    run = rows.run
    if restore.clear:
        require(run.mark, "duplicate")
    elif stronger(run.mark, restore.mark) == run.mark:
        require(not all(step.unaccounted for step in rows.steps.values()), "duplicate")


def on_restore(rows: Rows, restore: Restore) -> None:
    """It changes nothing that is due, so it voids no decision."""
    run, mark = rows.run, restore.mark
    for step in rows.steps.values():
        # An open step keeps its key, whatever the run has taken in since it was scheduled.
        before = step.mark or step_mark(step, run.mark)
        step.mark, step.unaccounted = mark and stronger(before, step_mark(step, mark)), bool(mark)
        rows.touched[step.id] = step
    run.mark = mark and stronger(run.mark, mark)


def inherited(run: RunRow, mark: Mark | None) -> list[Restore]:
    """For a run that begins, or begins to undo, as it may already have in the lost time."""
    return [Restore(mark)] if mark and not run.mark else []


def presumed_lost(step: StepRow, effect: Effect) -> Outcome:
    """The outcome that is logged in place of a claim."""
    diverged = step.mark == "diverged"
    return Outcome(step.turn, "lost", restored=True, effect=effect, diverged=diverged)


def restore_cause(outcome: Outcome) -> str | None:
    return _CAUSE + _DIVERGED * outcome.diverged if outcome.restored else None
