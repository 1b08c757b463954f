"""What has to follow a restore of the log, before any worker starts."""

from collections.abc import Sequence

from plait.core.events import Data
from plait.log import restores
from plait.log.log import Log
from plait.wire.history import unknown_run
from plait.wire.status import known_queues
from plait.wire.wire import Wire


async def mark_restored(wire: Wire, payload: Data) -> int:
    """Returns how many runs are marked. It is safe to interrupt, and to repeat."""
    # Commands from the lost time carry its state, and would pass for this log's own.
    for queue in await known_queues(wire.log):
        await wire.broker.purge(queue)
    await wire.broker.drop_dead_letters(lambda _: True)
    await restores.mark_runs(wire.log, await restores.mark_ticks(wire.log), payload)
    return await restores.count_marked(wire.log)


async def clear_marks(log: Log, runs: Sequence[str] | None, payload: Data) -> int:
    """Of these runs and their descendants; or, given None, of all runs and ticks."""
    if runs is None:
        return await restores.clear_all(log, payload)
    found = await log.runs(runs)
    if unknown := [run for run in runs if run not in found]:
        raise unknown_run(unknown[0])
    return sum([await restores.clear(log, run, payload) for run in runs])
