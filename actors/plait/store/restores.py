"""Marking runs and ticks after a restore, and clearing the marks. Each page is one transaction."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Final

from plait.machine.rows import RunRow, read_row
from plait.protocol.events import Data
from plait.protocol.names import SEPARATOR
from plait.protocol.records import Mark, Restore
from plait.protocol.requests import OrderRequest
from plait.protocol.shape import may_undo
from plait.store.commit import commit
from plait.store.database import execute
from plait.store.families import one_each
from plait.store.store import Store

PAGE: Final = 500


async def mark_ticks(store: Store) -> Mark:
    """Mark those that are due until now. Returns the mark that this log's runs are to get."""
    [[derived]] = await execute(store.database, "mark_ticks")
    return "keyed" if derived else "own_keys"


async def mark_runs(store: Store, mark: Mark, payload: Data) -> None:
    """Nothing is published: once workers start, their sweepers send what is due."""
    async for page in _pages(store, "list_uncompleted"):
        runs = [run for run in page if await _can_move(store, run)]
        entries = one_each(store, runs, Restore(mark), payload)
        await store.database.transact(partial(commit, entries, False, store.cipher))


async def clear_all(store: Store, payload: Data) -> int:
    """Returns how many runs lost their mark."""
    await execute(store.database, "clear_ticks")
    cleared = 0
    async for page in _pages(store, "list_restored"):
        cleared += await _clear(store, [run.id for run in page], payload)
    return cleared


async def clear(store: Store, run: str, payload: Data) -> int:
    """With its descendants. A parent goes first, so that it starts no marked child meanwhile."""
    cleared = await _clear(store, [run], payload)
    async for page in _pages(store, "list_restored", after=run + SEPARATOR):
        below = [each.id for each in page if each.id.startswith(run + SEPARATOR)]
        cleared += await _clear(store, below, payload)
        if len(below) < len(page):
            break
    return cleared


async def count_marked(store: Store) -> int:
    [[count]] = await store.database.fetch("count_restored")
    return int(count)


async def _clear(store: Store, runs: Sequence[str], payload: Data) -> int:
    if not runs:
        return 0
    orders = (OrderRequest(run, payload, Restore(clear=True)) for run in runs)
    entries = store.propose(*orders).entries
    done = await store.database.transact(partial(commit, entries, False, store.cipher))
    store.committed(done)
    return sum(receipt.event is not None for receipt in done.receipts)


async def _pages(store: Store, query: str, after: str = "") -> AsyncIterator[list[RunRow]]:
    while records := await store.database.fetch(query, after, PAGE):
        page = [read_row(RunRow, data) for (data,) in records]
        yield page
        after = page[-1].id


async def _can_move(store: Store, run: RunRow) -> bool:
    """By itself, or by a retry or an undo. A completed child is marked if its parent undoes it."""
    if run.erased or run.away or run.end == "completed":
        return False
    if run.end is None or run.unwinding or run.undo_failed or run.unrouted or run.tally:
        return True
    if run.undo:
        return False
    return run.end == "failed" or may_undo(await store.shapes.read(run.shape))
