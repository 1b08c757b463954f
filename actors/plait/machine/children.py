"""A step that is a child run.

The child's id is its parent's and the step's. The step waits, and `child` events keep its copy of
the child's status up to date. When the child has ended, the step is due again, for the wait role to
collect the result. Orders go the other way: what stops or frees the step stops or frees the child.
A family shares one lock, so both are logged in the commit that causes them.
"""

from collections.abc import Iterator
from typing import Final

from plait.machine.control import can_resume, can_retry
from plait.machine.restores import inherited
from plait.machine.rows import ENDS, Rows, StepRow
from plait.machine.steps import succeed
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR, UNDO, split_ref
from plait.protocol.records import Cancel, Child, Pause, Record, Restore, Resume, RunRetry

# PostgreSQL's indexes take 2,704 bytes, and a step's row adds its own id to its run's.
MAX_CHILD_ID: Final = 2500


def check_child_id(child: str) -> None:
    """On SQLite too, so that a run behaves alike on both, and can move between them."""
    if len(child.encode()) > MAX_CHILD_ID:
        raise InvalidValue(
            f"its child would be nested {child.count(SEPARATOR)} deep, with an id of over "
            f"{MAX_CHILD_ID:,} bytes, which the log cannot index; use a loop or a map in place of "
            "the nesting"
        )


def report(child: Rows, parent: Rows) -> tuple[StepRow, Child] | None:
    """The parent's step and what to log for it, if the child's status is news."""
    run, step_id = child.run, split_ref(child.run.id)[1]
    step = parent.steps.get(step_id + UNDO) or parent.steps.get(step_id)
    if step is None or (status := run.report) == step.child:
        return None
    # The hash binds the child's log into its parent's, and so under its parent's seals.
    return step, Child(run.id, status, run.head.hex(), tell=step.tell and status == "in_doubt")


def on_report(rows: Rows, event: Event, child: Child) -> None:
    step, status = rows.step_of(event), child.status
    step.child, step.phase, step.due = status, "waiting", None
    if status in ENDS and (step.abandoned or step.duty == "undo"):
        return succeed(rows, event)
    if status == "undo_failed" and step.abandoned:
        step.phase, rows.run.input = "failed", event.seq
    elif status in ENDS or status == "undo_failed":
        step.phase, step.due, step.turn = "ready", event.time, step.turn + 1
    elif child.tell:
        rows.run.input = event.seq
    rows.put(step)


def orders(
    parent: Rows, step: StepRow, child: Rows, cause: Record
) -> Iterator[Cancel | Pause | Resume | RunRetry | Restore]:
    """What to log in the child, now that `cause` has been logged in its parent."""
    run, undo = child.run, parent.run.undo
    if isinstance(cause, RunRetry) and can_retry(child):
        yield RunRetry()
    elif step.abandoned:
        if not run.undo and (undo or run.end in (None, "failed")):
            yield from inherited(run, step.mark if undo else None)
            yield Cancel(undo)
    elif run.end is None and step.held and not run.paused:
        yield Pause()
    elif isinstance(cause, Resume | RunRetry) and not step.held and can_resume(child):
        yield Resume()
