"""What people and operators do to a whole run.

A pause, a failure or a handover *holds* the steps that have not started, and a resume, a retry or
an arrival frees them. A cancel *abandons* them: each is closed, unless part of it may still act.
Each order sets the run's `control`, so that no decision which missed it is logged. One that changes
the state also sets `edited`, so that no step starts on the state from before.
"""

from collections.abc import Sequence
from typing import assert_never

from plait.machine.restores import diverge, guard_restore
from plait.machine.rows import ENDS, Rows, RunRow, StepRow
from plait.machine.steps import start_afresh
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR, flow_of
from plait.protocol.records import (
    Arrival,
    Cancel,
    Edit,
    Erasure,
    Handover,
    Migration,
    Order,
    Pause,
    Restore,
    Resume,
    RunFork,
    RunRetry,
)
from plait.protocol.requests import CancelRequest, MigrationRequest, require


def guard_order(rows: Rows, order: Order) -> Order:
    run = rows.run
    match order:
        case Pause() | Resume():
            require(run.end is None, "wrong_status")
            require(can_resume(rows) if isinstance(order, Resume) else not run.paused, "duplicate")
        case RunRetry():
            require(can_retry(rows) or run.stall, "wrong_status")
        case Erasure():  # a child that has not ended is erased with its parent, which has
            ended = run.status in ENDS or (run.paused and SEPARATOR in run.id)
            busy = rows.is_acting or run.unrouted or "in_doubt" in run.tally
            require(run.away or (ended and not busy), "wrong_status")
        case Handover():
            require(not rows.is_acting, "wrong_status")
        case Arrival():
            require(run.away or order.forced, "duplicate")
        case Restore():
            guard_restore(rows, order)
        case _:
            assert_never(order)
    return order


def can_resume(rows: Rows) -> bool:
    return rows.run.paused or "paused" in rows.run.tally


def on_pause_or_resume(rows: Rows, event: Event, *, paused: bool) -> None:
    rows.run.paused, rows.run.control = paused, event.seq
    if not paused:
        rows.run.input = event.seq
    rows.review()


def can_retry(rows: Rows) -> bool:
    run = rows.run
    return run.undo_failed or (run.end == "failed" and not run.undo) or "in_doubt" in run.tally


def on_retry(rows: Rows, event: Event) -> None:
    run = rows.run
    run.control = run.input = event.seq
    if run.undo_failed:
        run.unwinding, run.undo_failed = True, False
    elif run.end == "failed" and not run.undo:
        run.end, run.unwinding = None, False
        if run.deadline is not None and run.deadline <= event.time:
            run.deadline = None
    for step in list(rows.steps.values()):
        if step.phase in ("failed", "doubt"):
            start_afresh(rows, step, event)
    rows.review()


def has_ended(family: Sequence[RunRow]) -> bool:
    """Whether a run, given first, has ended, with nothing under way or in doubt below it."""
    busy = (run.unrouted or run.tally.keys() & {"running", "in_doubt"} for run in family)
    return family[0].status in ENDS and not any(busy)


def on_erasure(rows: Rows, event: Event) -> None:
    run = rows.run
    run.erased, run.end, run.paused = True, run.end or "cancelled", False
    run.unwinding = run.undo_failed = False
    run.read = run.control = run.edited = event.seq
    run.stall = run.start_at = run.mark = None
    for step in list(rows.steps.values()):
        rows.close(step)


def on_handover_or_arrival(rows: Rows, event: Event, *, away: bool) -> None:
    rows.run.away, rows.run.control = away, event.seq
    rows.review()


def guard_cancel(rows: Rows, request: CancelRequest) -> Cancel:
    """A parent that undoes its child may cancel it whatever it is."""
    run = rows.run
    if request.parent is None:
        require(run.end != "completed", "wrong_status")
        require(run.end != "cancelled" or (request.undo and not run.undo), "duplicate")
    return Cancel(request.undo)


def on_cancel(rows: Rows, event: Event, cancel: Cancel) -> None:
    run = rows.run
    run.end, run.paused, run.start_at, run.stall = "cancelled", False, None, None
    run.undo, run.unwinding = run.undo or cancel.undo, run.unwinding or cancel.undo
    run.control = run.input = event.seq
    rows.review(abandon=True)
    if run.decisions and not run.unwinding and not rows.steps:
        run.read = event.seq  # nothing is left to decide


def guard_edit(rows: Rows, read: int) -> Edit:
    require(rows.run.paused or rows.run.status == "failed", "wrong_status")
    require(rows.run.seq == read, "stale")
    return Edit()


def on_edit(rows: Rows, event: Event) -> None:
    rows.run.control = rows.run.edited = event.seq
    diverge(rows.run)


def guard_migration(rows: Rows, request: MigrationRequest) -> Migration:
    require(rows.run.seq == request.read, "stale")
    require(not rows.is_acting, "wrong_status")
    return request.migration


def on_migration(rows: Rows, event: Event, migration: Migration) -> None:
    run, renamed = rows.run, migration.renamed
    run.version, run.shape, run.stall = migration.version, migration.shape, None
    on_edit(rows, event)
    run.opened = {renamed(node): count for node, count in run.opened.items()}
    run.mail = {renamed(node): count for node, count in run.mail.items()}
    for step in rows.steps.values():
        is_call = flow_of(step.id)  # which keeps its name, unless that is a node's
        if step.declared:
            named_so = step.node == step.declared
            step.declared = renamed(step.declared)
            step.node = step.declared if named_so else step.node
        elif not is_call:
            step.node = renamed(step.node)
        step.queue = migration.queues[step.id if is_call else step.node]
        step.mailbox = step.mailbox and renamed(step.mailbox)
        step.yields_to = step.yields_to and renamed(step.yields_to)
        rows.put(step)


def guard_fork(rows: Rows, origin: Rows | None, fork: RunFork) -> RunFork:
    require(rows.run.seq == 0, "exists")
    require(not (origin and origin.run.erased), "erased")  # it may have been, since it was read
    return fork


def on_fork(rows: Rows, event: Event, fork: RunFork) -> None:
    """The events before it are another run's. From here on it has its own keys and attempts."""
    run = rows.run
    run.nonce, run.created, run.deadline = fork.nonce, event.time, None
    run.end = run.stall = run.start_at = run.mark = None
    run.paused = run.unwinding = run.away = False
    run.control = run.edited = run.input = event.seq
    awaited = {step.id: step.calls for step in rows.steps.values() if step.calls}
    for flow in awaited:  # its calls are opened anew, which must not end them
        rows.steps[flow].calls = []
    for old in list(rows.steps.values()):
        if old.offered:  # the fork has been given the same answer
            old.mark, old.unaccounted = None, False
            old.phase, old.due, old.turn = "ready", event.time, old.turn + 1
            rows.put(old)
            continue
        if old.asked and old.kind == "wait":
            run.opened[old.node] -= 1  # it is asked anew
        rows.close(old)
        if old.duty == "node" and not old.abandoned:
            step = StepRow(old.id, old.node, old.kind, old.queue, due=event.time, turn=old.turn + 1)
            step.undoable, step.yields_to, step.lanes = old.undoable, old.yields_to, old.lanes
            step.tell, step.declared = old.tell or old.phase == "doubt", old.declared
            rows.put(step)
    for flow, calls in awaited.items():
        rows.steps[flow].calls = calls
