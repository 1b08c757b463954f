"""What has to follow a restore of the log, before any worker starts."""

from collections.abc import Sequence

from plait.admin.status import known_queues
from plait.dispatch.connection import Connection
from plait.protocol.events import Data
from plait.store import restores
from plait.store.fold_cache import unknown_run
from plait.store.store import Store


async def mark_restored(connection: Connection, payload: Data) -> int:
    """Returns how many runs are marked. It is safe to interrupt, and to repeat."""
    # Commands from the lost time carry its state, and would pass for this log's own.
    for queue in await known_queues(connection.store):
        await connection.broker.purge(queue)
    await connection.broker.drop_dead_letters(lambda _: True)
    await restores.mark_runs(connection.store, await restores.mark_ticks(connection.store), payload)
    return await restores.count_marked(connection.store)


async def clear_marks(store: Store, runs: Sequence[str] | None, payload: Data) -> int:
    """Of these runs and their descendants; or, given None, of all runs and ticks."""
    if runs is None:
        return await restores.clear_all(store, payload)
    found = await store.runs(runs)
    if unknown := [run for run in runs if run not in found]:
        raise unknown_run(unknown[0])
    return sum([await restores.clear(store, run, payload) for run in runs])
