"""A quicker commit for the plain progress of a run: decide first, and lock only to write.

The core decides on rows that were read without a lock, or not read at all. The database then takes
the result in one round trip, provided that those runs are still as they were. Whatever is
unusual, or does not hold, is left to `commit`, which is the judge of every refusal.
"""

from collections.abc import Sequence
from typing import Final

from plait.machine.batch import Batch
from plait.machine.rows import RunRow, StepRow, pack_row, read_row
from plait.machine.transitions import Rows
from plait.protocol.names import SEPARATOR, split_ref, step_ref
from plait.protocol.requests import Append
from plait.store.changes import changes
from plait.store.commit import Commit
from plait.store.database import Database, Swap

MAX_LAG: Final = 0.25  # how far an event's time may lie behind the log's clock


def is_plain(append: Append) -> bool:
    """Whether it bears on one strand of one run, which others seldom write to meanwhile."""
    if append.type == "decision":
        plain = len(moves := append.data["moves"]) == 1 and (
            moves[0]["do"] == "complete"
            or (moves[0]["do"] == "step" and moves[0]["step"].isdigit())
        )
    else:
        plain = append.type == "claim" or append.data.get("result") == "success"
        plain = plain and (append.step or "").isdigit()
    return plain and SEPARATOR not in append.run


async def commit_plain(database: Database, appends: Sequence[Append], now: float) -> Commit | None:
    """None if nothing was written. `now` is a reckoning of the log's time that errs early."""
    if not all(map(is_plain, appends)):
        return None
    batch = Batch(now)
    unread: dict[str, list[str | None]] = {}
    for append in appends:
        if append.run not in batch.runs:
            if append.basis is None or append.run in unread:
                unread.setdefault(append.run, []).append(append.step)
            else:
                batch.runs[append.run] = append.basis.copy(append.step)
    if unread and (database.local or not await _read(database, batch, unread)):
        return None
    seen = []
    for rows in batch.runs.values():
        seen.append(pack_row(rows.run))
        batch.now = max(batch.now, rows.run.updated)
    receipts = []
    for append in appends:
        step = batch.runs[append.run].steps.get(append.step or "")
        if append.step and (step is None or step.lanes):
            return None
        receipts.append(receipt := batch.append(append))
        if receipt.event is None:
            return None
    writes, news = changes(batch)
    time = await database.swap(Swap(list(batch.runs), seen, batch.now, MAX_LAG, writes))
    return None if time is None else Commit(receipts, news, time)


async def _read(database: Database, batch: Batch, wanted: dict[str, list[str | None]]) -> bool:
    """Whether all of these runs were found."""
    refs = [step_ref(run, step) for run, steps in wanted.items() for step in steps if step]
    steps = []
    for ref, data, time in await database.fetch("read_rows", list(wanted), refs):
        if ref is None:
            run = read_row(RunRow, data)
            batch.runs[run.id], batch.now = Rows(run), time
        else:
            steps.append((split_ref(ref)[0], read_row(StepRow, data)))
    if not batch.runs.keys() >= wanted.keys():
        return False
    for run_id, step in steps:
        batch.load_step(run_id, step)
    return True
