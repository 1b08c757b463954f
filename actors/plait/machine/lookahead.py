"""A run as it will be once an outcome is logged, so that its decision can share that commit.

What is made from such a fold names the event that it `follows`, and is refused if the log has
gone another way.
"""

from dataclasses import fields
from operator import attrgetter
from typing import Final

from plait.machine.fold import Fold
from plait.machine.strands import State, Strand
from plait.protocol.events import Event
from plait.protocol.messages import Command
from plait.protocol.names import ROOT
from plait.protocol.requests import Append

_STRAND: Final = attrgetter(*(each.name for each in fields(Strand)))


def look_ahead(fold: Fold, outcome: Append) -> Fold | None:
    """Good for one decision only. None unless this is the plain success of the root's step."""
    run, step = fold.run, fold.steps.get(outcome.step or "")
    if step is None or len(fold.steps) > 1 or len(fold.strands) > 1 or run.end:
        return None
    if not step.id.isdigit():  # a hook, or a race's loser: the root may have a move of its own
        return None
    data = outcome.data
    if step.phase != "claimed" or step.turn != data["turn"] or data["result"] != "success":
        return None
    # It shares with `fold` whatever a success leaves alone, and lacks what it cannot need.
    ahead = Fold(fold.rows.copy(step.id))
    root = ahead.strands[ROOT] = Strand(*_STRAND(fold.strands[ROOT]))
    root.state = State(fold.state)  # worked out in `fold`, or each copy would apply more patches
    ahead.alarms, ahead.hooks, ahead.undoable = fold.alarms, fold.hooks, fold.undoable[-1:]
    ahead.usage, ahead.breakpoints = fold.usage, fold.breakpoints
    about = (run.updated, outcome.actor, step.node, step.id, step.attempt, data)
    payload = outcome.payload_bytes
    ahead.apply(Event(run.id, run.seq + 1, "outcome", *about, b"", run.head, b"", payload))
    return ahead


def next_command(fold: Fold, decision: Append) -> tuple[str, Command] | None:
    """The command and its queue, if all that a decision does is to schedule the run's next step."""
    match decision.data.get("moves"):
        case [{"do": "step"} as move] if len(fold.strands) == 1 and not decision.payload:
            strand, seq = fold.strands[ROOT], fold.run.seq
            # A limit's row is locked only for steps that were there before the commit.
            if not (strand.fork or "duty" in move or "lanes" in move):
                view = strand.view(seq, fold.usage)
                command = Command(fold.run.id, seq, move["step"], 1, move["node"], "run", 0, view)
                return move["queue"], command
    return None
