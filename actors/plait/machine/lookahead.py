"""A run as it will be once an outcome is logged, so that its decision can share that commit."""

from plait.machine.flows import queue_of
from plait.machine.fold import Fold
from plait.machine.strands import State
from plait.protocol.events import Event, pack_payload
from plait.protocol.messages import Command, View
from plait.protocol.moves import StepMove
from plait.protocol.names import ROOT, flow_of
from plait.protocol.records import Call, Calls
from plait.protocol.requests import CallsRequest, DecisionRequest, OutcomeRequest


def look_ahead(fold: Fold, request: OutcomeRequest) -> Fold | None:
    """Good for one decision only. None unless this is the plain success of the root's step.

    That may be the one open call of a flow that works in rounds.
    """
    run, step, outcome = fold.run, fold.steps.get(request.step), request.outcome
    if step is None or len(fold.strands) > 1 or run.end:
        return None
    flow = flow_of(step.id) if step.declared else ""
    if len(fold.steps) > 1 + bool(flow) or (flow and (run.paused or step.abandoned)):
        return None
    if not (flow or step.id).isdigit():  # a hook, or a race's loser: the root may have its own move
        return None
    if step.phase != "claimed" or step.turn != outcome.turn or outcome.result != "success":
        return None
    # It shares with `fold` whatever a success leaves alone, and lacks what it cannot need.
    ahead = Fold(fold.rows.copy(step.id))
    root = ahead.strands[ROOT] = fold.strands[ROOT].copy()
    root.state = State(fold.state)  # worked out in `fold`, or each copy would apply more patches
    ahead.alarms, ahead.hooks, ahead.undoable = fold.alarms, fold.hooks, fold.undoable[-1:]
    ahead.usage, ahead.breakpoints, ahead.labels = fold.usage, fold.breakpoints, fold.labels
    ahead.notices, ahead.mail = fold.notices, fold.mail
    if flow:
        ahead.flows[flow] = fold.flows[flow].copy(step.id)
    about = (run.updated, "", step.node, step.id, step.attempt)
    payload = pack_payload(request.payload, salt=b"")
    ahead.apply(
        Event(run.id, run.seq + 1, "outcome", *about, {}, b"", run.head, b"", payload, outcome)
    )
    return ahead


def next_command(fold: Fold, request: DecisionRequest) -> tuple[str, Command] | None:
    """The command and its queue, if all that a decision does is to schedule the run's next step."""
    match request.decision.moves:
        # A limit's row is locked only for steps that were there before the commit.
        case [StepMove(duty="node", lanes=[]) as move] if len(fold.strands) == 1:
            strand, seq = fold.strands[ROOT], fold.run.seq
            if not (strand.fork or request.payload):
                view = strand.view(seq, fold.usage, fold.labels)
                return move.queue, Command(
                    fold.run.id, seq, move.step, 1, move.node, "run", 0, view
                )
    return None


def next_call(fold: Fold, request: CallsRequest, view: View) -> tuple[str, Command] | None:
    """Likewise, if a flow makes just one call."""
    match request.calls:
        case Calls(calls=[Call(lanes=[]) as call], pause=None):
            run, node = fold.run, call.declared or call.node
            command = Command(run.id, run.seq, call.step, call.turn, node, "run", 0, view)
            return queue_of(run, call), command
    return None
