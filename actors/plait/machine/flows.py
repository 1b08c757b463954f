"""A step that is a flow: code whose calls become steps while it runs.

 ----> ready --calls--> waiting          ready --outcome--> closed, or ended if it raised
         ^                 |
         +-- a call ends --+

The flow's code has no effect, so its turns need no claim. In each, it is given the results that it
has not seen, and a `calls` event opens the steps that it asks for next. Turns are numbered, so of
two that were made from the same reading only one is logged. A call is then a step like any other.
Its end makes the flow ready again, and the flow's end abandons the calls that are still open.

A flow may work in *rounds*. Its calls are then nodes of the graph, which change the state, and each
round begins from the state alone. So only the last round's calls have to be remembered.
"""

from typing import Final

from msgspec.structs import replace

from plait.machine.rows import Rows, RunRow, StepRow
from plait.machine.rules import Policy
from plait.machine.steps import open_step
from plait.machine.waits import take_signals
from plait.protocol.events import Event
from plait.protocol.names import queue_name
from plait.protocol.records import Call, Calls, Conversion
from plait.protocol.requests import CallsRequest, ConversionRequest, require
from plait.protocol.shape import role_of

_TO_ITS_FLOW: Final = frozenset({"error"})  # the exit of a call that has failed


def guard_calls(rows: Rows, request: CallsRequest, now: float) -> Calls:
    flow, calls = rows.due(request.due, now), request.calls
    return replace(calls, abandon=[each for each in calls.abandon if each in flow.calls])


def on_calls(rows: Rows, event: Event, calls: Calls) -> None:
    run, flow = rows.run, rows.step_of(event)
    again = calls.more or flow.changed > calls.read
    if calls.mailbox:
        take_signals(run, calls.mailbox, calls.taken)
    for given_up in calls.abandon:
        rows.abandon(rows.steps[given_up])
    for call in calls.calls:
        step = StepRow(call.step, call.node, call.kind, queue_of(run, call), due=event.time)
        step.lanes, step.undoable, step.tell = call.lanes, call.undoable, call.tell
        step.turn, step.attempt = call.turn, call.attempt
        step.declared, step.yields_to = call.declared, call.yields_to
        open_step(rows, step)
    flow.calls = [*flow.calls, *(call.step for call in calls.calls)]
    flow.phase, flow.due = ("ready", event.time) if again else ("waiting", None)
    flow.turn, run.stall = flow.turn + 1, None
    rows.put(flow)
    if calls.pause:
        run.paused, run.control = True, event.seq
        rows.review()


def guard_conversion(rows: Rows, request: ConversionRequest) -> Conversion:
    require(rows.run.seq == request.read, "stale")
    require(not rows.is_acting, "wrong_status")
    return request.conversion


def on_conversion(rows: Rows, event: Event, conversion: Conversion) -> None:
    """An open step that becomes a call keeps all that is known of it, under another id."""
    run, old = rows.run, dict(rows.steps)
    run.shape, run.stall = conversion.shape, None
    run.input = run.control = run.edited = event.seq
    queue = queue_name(run.graph, run.version, "wait")
    flow = StepRow(conversion.step, conversion.node, "flow", queue, due=event.time)
    for call in conversion.calls:
        if was := old.get(call.was or ""):
            step = replace(was, id=call.step, declared=call.declared, was=was.id, counted=None)
            rows.put(step)
            flow.calls += [] if step.abandoned else [step.id]
    for step in old.values():
        if step.duty == "node":
            rows.close(step)
    open_step(rows, flow)
    if run.end == "cancelled":
        rows.abandon(flow)
    for step in old.values():
        if step.id in rows.steps:
            rows.put(step)  # so that it is sent again, with the state as it now is


def policy_of(run: RunRow, call: Call, step: str) -> Policy:
    """Of a call's own step, or of the one that undoes it."""
    queue, undo = queue_of(run, call), f"{call.node}.undo" if call.undoable else None
    if step != call.step:
        return Policy("tool", queue, "once", pool=call.pool)
    retries = (call.attempts, call.backoff, call.grace)
    return Policy(call.kind, queue, call.effect, *retries, _TO_ITS_FLOW, undo, pool=call.pool)


def queue_of(run: RunRow, call: Call) -> str:
    return queue_name(run.graph, run.version, role_of(call.kind), call.pool)
