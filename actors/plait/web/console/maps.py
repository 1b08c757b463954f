"""The maps of a run in which an item has failed: how far each got, and which item it was."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from plait.audit.story.maps import last_nodes, tally_text
from plait.machine.fold import Fold
from plait.machine.rows import RunRow
from plait.machine.strands import OpenFork, Strand
from plait.protocol.moves import FailMove
from plait.protocol.names import nested_id, outer_id, step_ref
from plait.protocol.records import Cancel, Decision
from plait.protocol.shape import Shape
from plait.store.store import PAGE, Store

_MOST: Final = 5
_KEPT: Final = 256


@dataclass(frozen=True)
class FailedItem:
    index: int  # from 0, as in the ids of its steps
    item: Any
    node: str
    error: str
    seq: int
    child: str | None


@dataclass(frozen=True)
class FailedMap:
    id: str
    node: str
    count: int
    done: int
    failed: list[FailedItem]

    @property
    def text(self) -> str:
        return tally_text(self.count, self.done, failed=len(self.failed))


class _Failure(NamedTuple):
    step: str
    node: str
    seq: int
    error: str = ""
    has_child: bool = False


class FailedMaps:
    """An undo closes the step that failed, so it is looked for in the log, once for each run."""

    def __init__(self) -> None:
        self._undone: dict[tuple[str, str], list[_Failure]] = {}

    async def of(self, store: Store, fold: Fold) -> list[FailedMap]:
        """The outer before the inner."""
        if not _maps(fold):
            return []
        shape = await store.shapes.read(fold.run.shape)
        undone = await self._cause_of_undo(store, fold.run) if fold.run.undo else []
        failures: dict[str, dict[int, _Failure]] = defaultdict(dict)
        for failure in [*undone, *_open_failures(fold)]:
            strand = outer_id(failure.step)
            while strand:
                fork_id, _, index = strand.rpartition(".")
                failures[fork_id].setdefault(int(index), failure)
                strand = outer_id(fork_id)
        forks = [fork for fork in _maps(fold) if fork.id in failures]
        return [_progress(fold, shape, fork, failures[fork.id]) for fork in forks[:_MOST]]

    async def _cause_of_undo(self, store: Store, run: RunRow) -> list[_Failure]:
        key, last = (run.id, run.nonce), run.seq
        found = self._undone.pop(key, None)
        while found is None:
            first = max(0, last - PAGE)
            found = await _undoing_failure(store, run.id, first, last) if last else []
            last = first
        self._undone[key] = found
        if len(self._undone) > _KEPT:
            del self._undone[next(iter(self._undone))]
        return found


async def _undoing_failure(store: Store, run: str, after: int, last: int) -> list[_Failure] | None:
    """None if the undo did not begin in these events."""
    async for event in store.events(run, after):
        if event.seq > last:
            break
        if isinstance(event.record, Cancel) and event.record.undo:
            return []
        for move in event.record.moves if isinstance(event.record, Decision) else ():
            if isinstance(move, FailMove) and move.undo:
                return [_Failure(move.of, move.node or "", event.seq)] if move.of else []
    return None


def _maps(fold: Fold) -> list[OpenFork]:
    return [each.fork for each in fold.strands.values() if each.fork and each.fork.items]


def _open_failures(fold: Fold) -> Iterator[_Failure]:
    for step in fold.steps.values():
        if (step.phase, step.duty) == ("failed", "node"):
            error = fold.errors.get(step.id, "")
            yield _Failure(step.id, step.node, step.changed, error, bool(step.child))


def _progress(fold: Fold, shape: Shape, fork: OpenFork, failed: dict[int, _Failure]) -> FailedMap:
    last = last_nodes(shape, fork.join)

    def is_done(strand: Strand) -> bool:
        finished = (strand.phase, strand.via) == ("leaving", "next") and strand.node in last
        return finished or strand.phase == "arrived"

    strands = [fold.strands[nested_id(fork.id, index)] for index in range(fork.started)]
    items = [
        FailedItem(index, strands[index].item, each.node, each.error, each.seq, child)
        for index, each in sorted(failed.items())
        for child in [step_ref(fold.run.id, each.step) if each.has_child else None]
    ]
    return FailedMap(fork.id, fork.targets[0], fork.count, sum(map(is_done, strands)), items)
