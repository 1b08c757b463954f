"""Adding to a snapshot what its steps have reported, which is not in the log."""

from collections.abc import Iterable
from dataclasses import replace

from plait.machine.fold import Fold
from plait.machine.snapshot import Snapshot, StepProgress, moment, prefix_of
from plait.protocol.values import clone
from plait.store import chunks
from plait.store.store import Store


async def with_progress(store: Store, snapshot: Snapshot, family: Iterable[Fold]) -> Snapshot:
    under_way = {
        (fold.run.id, step.id, step.turn): (step.node, view.item if view else None)
        for fold in family
        for step in fold.steps.values()
        if step.phase == "claimed"
        for view in [fold.view(step)]
    }
    progress = []
    for source, _, value, time in await chunks.progress(store, snapshot.id) if under_way else ():
        if found := under_way.get((source.run, source.step, source.turn)):
            step = prefix_of(source.run, snapshot.id) + source.step
            progress.append(StepProgress(found[0], step, value, moment(time), clone(found[1])))
    return replace(snapshot, progress=progress)
