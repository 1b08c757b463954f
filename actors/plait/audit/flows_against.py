"""Recorded results, fed to today's flows. Each is compared once, when its log is complete."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from plait.audit.rehearsal import rehearsed
from plait.graph.context import state_of
from plait.graph.flows.divergence import shown
from plait.graph.flows.execution import Execution
from plait.graph.outcomes import describe_error
from plait.graph.program import Program
from plait.machine.fold import Fold
from plait.machine.rules import Misfit
from plait.protocol.events import Event
from plait.protocol.moves import FailMove, JoinMove
from plait.protocol.records import Calls, Cancel, Decision, Edit, Migration, Outcome, RunFork


class Divergence(NamedTuple):
    seq: int
    recorded: str
    today: str
    why: str | None  # only this may hold values


class FlowJudge:
    def __init__(self, fold: Fold, deps: Any) -> None:
        self._fold, self._deps = fold, deps
        self._uncompared: dict[str, dict[str, int]] = {}  # by flow, each call with its event

    def due(self, event: Event | None) -> list[str]:
        """The flows to compare before the fold sees this event, or at the end of the log."""
        flows, record = self._fold.flows, event and event.record
        steps: Iterable[str] = ()
        match record:
            case Calls(calls=calls) if event and event.step:
                made = self._uncompared.setdefault(event.step, {})
                made |= {call.step: event.seq for call in calls}
            case Outcome() if event and event.step:
                steps = [event.step]
            case None | Cancel() | Edit() | Migration() | RunFork():
                steps = flows
            case Decision(moves=moves) if any(isinstance(move, FailMove) for move in moves):
                steps = flows
            case Decision(moves=moves):
                steps = [
                    s for move in moves if isinstance(move, JoinMove) for s in move.abandon or ()
                ]
        return [step for step in steps if step in flows]

    async def compare(
        self, program: Program, step: str, event: Event | None
    ) -> tuple[int, Divergence | None]:
        """How many choices that covers, and the first that differs."""
        made, calls = self._uncompared.pop(step, {}), self._fold.flows[step].calls
        end = event.record if event and event.step == step else None
        seq = event.seq if event else self._fold.run.seq
        count = len(made) + isinstance(end, Outcome)
        try:
            async with rehearsed(program, self._fold, step, self._deps) as flow:
                return count, _other_end(flow, end, seq) if isinstance(end, Outcome) else None
        except Misfit as misfit:
            why = str(misfit)
        at = next((each for each in calls if f"step {each} is " in why), None)
        recorded = f"call {calls[at].call.node}" if at else "go on"
        return count, Divergence(made.get(at or "", seq), recorded, "stall", why)


def _other_end(flow: Execution, end: Outcome, seq: int) -> Divergence | None:
    recorded = "return" if end.result == "success" else "raise"
    if (outcome := flow.outcome()) is None:
        if asked := next(iter(flow.new_calls().values()), None):
            return Divergence(seq, recorded, f"call {asked.node.name}", shown(asked))
        return Divergence(seq, recorded, "wait for a call", None)
    if (error := outcome[1]) is None:
        try:
            flow.program.schema.patch(outcome[0], state_of(flow.ctx), flow.program.max_value)
        except Exception as invalid:
            error = invalid
    today = "return" if error is None else "raise"
    why = None if error is None else describe_error(error)
    return None if today == recorded else Divergence(seq, recorded, today, why)
