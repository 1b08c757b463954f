"""The state that one event left, as the strand that logged it saw it."""

from dataclasses import dataclass, field
from typing import Any, Final

from plait.client.session import Session
from plait.machine.fold import Fold
from plait.machine.rows import RunRow
from plait.machine.snapshot import Snapshot, snapshot
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Event
from plait.protocol.moves import ArriveMove, Recovery, StepMove
from plait.protocol.names import ROOT, UNDO, outer_id
from plait.protocol.records import Decision

_KEPT: Final = 8


@dataclass(frozen=True)
class Moment:
    run: Snapshot
    state: dict[str, Any]
    strand: str = ROOT
    item: Any = None
    changed: list[str] = field(default_factory=list)  # the fields that the event changed


class Moments:
    """It keeps the last few, so that neither a live page nor a step forward reads a run again."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, bool], tuple[Fold, Moment]] = {}

    async def after(self, session: Session, run: RunRow, seq: int) -> Moment:
        if seq > run.seq:
            raise InvalidValue(f"Run {run.id!r} has events 1 to {run.seq}; there is no {seq}.")
        key = (run.id, run.nonce, run.erased)
        kept = self._kept.pop(key, None)  # so that no other request moves its fold meanwhile
        if kept is None or kept[0].run.seq != seq:
            fold = kept[0] if kept and kept[0].run.seq < seq else Fold(run.id)
            kept = fold, await _advance(session, fold, seq)
        self._kept[key] = kept
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]
        return kept[1]


async def _advance(session: Session, fold: Fold, seq: int) -> Moment:
    async for event in session.store.events(fold.run.id, fold.run.seq):
        if event.seq == seq:
            return _apply(fold, event)
        fold.apply(event)
    raise InvalidValue(f"Run {fold.run.id!r} no longer has an event {seq}.")


def _apply(fold: Fold, event: Event) -> Moment:
    before = {id: strand.state for id, strand in fold.strands.items()}
    fold.apply(event)
    strand = fold.strands.get(_strand_of(event)) or fold.strands[ROOT]
    state, earlier = strand.state.value, before.get(strand.id, strand.state).value
    changed = [name for name in state if name not in earlier or earlier[name] != state[name]]
    return Moment(snapshot(fold, {}), state, strand.id, strand.item, changed)


def _strand_of(event: Event) -> str:
    """A decision that moves several strands is of none."""
    if not isinstance(event.record, Decision):
        return _strand_at(event.step)
    moved = set()
    for move in event.record.moves:
        if isinstance(move, ArriveMove):
            moved.add(move.strand)
        elif isinstance(move, StepMove | Recovery):
            moved.add(_strand_at(move.step if isinstance(move, StepMove) else move.of))
    return moved.pop() if len(moved) == 1 else ROOT


def _strand_at(step: str | None) -> str:
    """An undo changes the run's own state."""
    return outer_id(step) if step and not step.endswith(UNDO) else ROOT
