"""The mark of a restore: the log has gone back, and the world has not.

A marked run may already have done whatever it does next. So the first claim of each of its tools
is logged as a lost attempt, and `recover` takes it from there.
"""

from typing import Final, get_args

from plait.machine.rows import Mark, RunRow, StepRow
from plait.protocol.events import Data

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


def remarked(run: RunRow, step: StepRow, mark: Mark) -> Mark | None:
    """An open step keeps its key, whatever the run has taken in since it was scheduled."""
    return stronger(step.mark or step_mark(step, run.mark), step_mark(step, mark))


def diverge(run: RunRow) -> None:
    """The run has taken in something that may have been different in the lost time."""
    if run.mark:
        run.mark = "diverged"


def presumed_lost(step: StepRow, effect: str) -> Data:
    """The outcome that is logged in place of a claim."""
    data = {"turn": step.turn, "result": "lost", "restored": True, "effect": effect}
    return {**data, "diverged": True} if step.mark == "diverged" else data


def restore_cause(outcome: Data) -> str | None:
    return _CAUSE + _DIVERGED * ("diverged" in outcome) if "restored" in outcome else None
