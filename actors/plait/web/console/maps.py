"""The maps of a run in which an item has failed: how far each got, and which item it was."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Final

from plait.audit.story.maps import last_nodes, tally_text
from plait.machine.fold import LOST, Fold
from plait.machine.rows import StepRow
from plait.machine.strands import OpenFork, Strand
from plait.protocol.names import nested_id, outer_id, step_ref
from plait.protocol.shape import Shape

_MOST: Final = 5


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


def failed_maps(fold: Fold, shape: Shape) -> list[FailedMap]:
    """The outer before the inner."""
    failures: dict[str, dict[int, StepRow]] = defaultdict(dict)
    for step in fold.steps.values():
        strand = outer_id(step.id) if (step.phase, step.duty) == ("failed", "node") else ""
        while strand:
            fork_id, _, index = strand.rpartition(".")
            failures[fork_id].setdefault(int(index), step)
            strand = outer_id(fork_id)
    forks = [each.fork for each in fold.strands.values() if each.fork and each.fork.items]
    forks = [fork for fork in forks if fork.id in failures]
    return [_progress(fold, shape, fork, failures[fork.id]) for fork in forks[:_MOST]]


def _progress(fold: Fold, shape: Shape, fork: OpenFork, failed: dict[int, StepRow]) -> FailedMap:
    last = last_nodes(shape, fork.join)

    def is_done(strand: Strand) -> bool:
        """In a run that has stopped, nothing takes a strand from its last step to the join."""
        finished = (strand.phase, strand.via) == ("leaving", "next") and strand.node in last
        return finished or strand.phase == "arrived"

    strands = [fold.strands[nested_id(fork.id, index)] for index in range(fork.started)]
    items = [_failed(fold, index, strands[index], failed[index]) for index in sorted(failed)]
    return FailedMap(fork.id, fork.targets[0], fork.count, sum(map(is_done, strands)), items)


def _failed(fold: Fold, index: int, strand: Strand, step: StepRow) -> FailedItem:
    child = step_ref(fold.run.id, step.id) if step.child else None
    error = fold.errors.get(step.id, "" if step.kind == "wait" else LOST)
    return FailedItem(index, strand.item, step.node, error, step.changed, child)
