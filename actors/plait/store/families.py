"""What is done to a run and all its descendants at once, inside a transaction."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence

from plait.machine.control import has_ended
from plait.machine.rows import ENDS, RunRow, read_row
from plait.machine.transitions import guard
from plait.protocol.events import Data
from plait.protocol.names import root_of
from plait.protocol.records import Order
from plait.protocol.requests import Entry, OrderRequest, Refusal, Refused
from plait.store import file_uses
from plait.store.commit import Commit, commit, load
from plait.store.database import Each, Query, Transaction
from plait.store.store import Store

Family = list[RunRow]
"""A run that has no parent, and then its descendants."""


def lock(roots: Collection[str]) -> Transaction[dict[str, Family]]:
    families = {}
    for (data,) in (yield Query("lock_runs", [sorted(roots)])):
        root = read_row(RunRow, data)
        below = yield Query("read_descendants", [root.id])
        families[root.id] = [root, *(read_row(RunRow, each) for (each,) in below)]
    return families


def one_each(store: Store, runs: Iterable[RunRow], order: Order, payload: Data) -> Sequence[Entry]:
    return store.propose(*(OrderRequest(run.id, payload, order) for run in runs)).entries


def refusal(store: Store, entries: Sequence[Entry]) -> Transaction[Refusal | None]:
    """Why one of these would be refused. It holds for as long as the transaction does."""
    batch = yield from load([entry.request for entry in entries], store.cipher)
    try:
        for entry in entries:
            guard(batch.runs[entry.request.run], entry, batch.runs, batch.now)
    except Refused as refused:
        return refused.refusal
    return None


def append_all(store: Store, entries: Sequence[Entry]) -> Transaction[Commit]:
    """For entries that `refusal` has passed. Tell `store.committed` once the transaction has."""
    done = yield from commit(entries, False, store.cipher)
    assert all(receipt.event for receipt in done.receipts)
    return done


def drop_copies(runs: Sequence[str]) -> Transaction[None]:
    """Delete all that is made from the payloads of whole families."""
    for name in ("delete_checkpoints", "delete_labels", "delete_chunks"):
        yield Query(name, [list(runs)])
    for name in ("delete_marks_under", "delete_keyed_under"):
        yield Each(name, [(root,) for root in {*map(root_of, runs)}])


def delete(families: Mapping[str, Family]) -> Transaction[None]:
    runs = [run.id for family in families.values() for run in family]
    yield from drop_copies(runs)
    yield Each("delete_steps_under", [(root,) for root in families])
    yield Each("delete_restored", [(run.id,) for f in families.values() for run in f if run.marked])
    for name in ("delete_events", "delete_forks", "delete_runs"):
        yield Query(name, [runs])


async def ended_before(store: Store, time: float, size: int = 100) -> AsyncIterator[Family]:
    """The families that have ended, and whose last event is older than this."""
    for status in ENDS:
        after = (float("-inf"), "")
        while page := await store.database.fetch("find_ended", status, time, *after, size):
            after = (page[-1][0], page[-1][1])
            for root in (await store.runs([id for _, id in page if id == root_of(id)])).values():
                family = [root, *await store.descendants(root.id)]
                if has_ended(family) and max(run.updated for run in family) < time:
                    yield family


async def delete_unchanged(store: Store, batch: Mapping[str, Family]) -> int:
    """One that was retried since it was read is live, and its archive is out of date."""

    def transaction() -> Transaction[int]:
        found = yield from lock(batch)
        same = {root: family for root, family in found.items() if family == batch[root]}
        yield from delete(same)
        yield from file_uses.release(same)
        return len(same)

    return await store.database.transact(transaction)
