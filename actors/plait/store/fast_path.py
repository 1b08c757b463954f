"""A quicker commit for the plain progress of a run: decide first, and lock only to write.

The guards run on rows that were read without a lock, or not read at all. The database then takes
the result in one round trip, provided that those runs are still as they were. Whatever is
unusual, or does not hold, is left to `commit`, which is the judge of every refusal.
"""

from collections.abc import Mapping, Sequence
from typing import Final

from plait.machine.batch import Batch
from plait.machine.rows import Rows, RunRow, StepRow, pack_row, read_row
from plait.protocol.files import ids_in
from plait.protocol.moves import CompleteMove, StepMove
from plait.protocol.names import SEPARATOR, flow_of, split_ref, step_ref
from plait.protocol.requests import (
    CallsRequest,
    ClaimRequest,
    DecisionRequest,
    Entry,
    LogRequest,
    OutcomeRequest,
    step_of,
)
from plait.store.changes import Room, changes
from plait.store.commit import Commit
from plait.store.database import Database, Swap

MAX_LAG: Final = 0.25  # how far an event's time may lie behind the log's clock


def is_plain(request: LogRequest) -> bool:
    """Whether it bears on one strand of one run, which others seldom write to meanwhile."""
    if SEPARATOR in request.run:
        return False
    match request:
        case OutcomeRequest():
            return request.outcome.result == "success" and _is_of_root(request.step)
        case ClaimRequest():
            return _is_of_root(request.due.step)
        case CallsRequest(due=due, calls=calls):
            return (
                due.step.isdigit() and len(calls.calls) == 1 and not (calls.abandon or calls.pause)
            )
        case DecisionRequest() if len(request.decision.moves) == 1:
            [move] = request.decision.moves
            if isinstance(move, StepMove):
                return move.step.isdigit()
            return isinstance(move, CompleteMove)
    return False


def _is_of_root(step: str) -> bool:
    return (flow_of(step) or step).isdigit()


def _is_alone(rows: Rows, step_id: str) -> bool:
    """Whether no limit counts it, and no other call of its flow is open."""
    if (step := rows.steps.get(step_id)) is None or step.lanes or step.calls:
        return False
    flow = rows.steps.get(flow_of(step_id))
    return flow.calls == [step_id] if flow else not flow_of(step_id)


async def commit_plain(
    database: Database,
    entries: Sequence[Entry],
    bases: Mapping[int, Rows],
    now: float,
    room: Room | None = None,
) -> Commit | None:
    """None if nothing was written. `now` is a reckoning of the log's time that errs early.

    `bases` are rows as they were last seen, by the token of the entry that was made from them.
    """
    if not all(is_plain(entry.request) and not ids_in(entry.payload) for entry in entries):
        return None
    batch, steps = Batch(now), [step_of(entry.request) for entry in entries]
    unread: dict[str, list[str | None]] = {}
    for entry, step_id in zip(entries, steps, strict=True):
        if (run := entry.request.run) not in batch.runs:
            if entry.token not in bases or run in unread:
                unread.setdefault(run, []).append(step_id)
            else:
                batch.runs[run] = bases[entry.token].copy(step_id)
    if unread and (database.local or not await _read(database, batch, unread)):
        return None
    seen = []
    for rows in batch.runs.values():
        seen.append(pack_row(rows.run))
        batch.now = max(batch.now, rows.run.updated)
    receipts = []
    for entry, step_id in zip(entries, steps, strict=True):
        if step_id and not _is_alone(batch.runs[entry.request.run], step_id):
            return None
        receipts.append(receipt := batch.add(entry))
        if receipt.event is None:
            return None
    writes, news = changes(batch, room)
    time = await database.swap(Swap(list(batch.runs), seen, batch.now, MAX_LAG, writes))
    return None if time is None else Commit(receipts, news, time)


async def _read(database: Database, batch: Batch, wanted: dict[str, list[str | None]]) -> bool:
    """Whether all of these runs were found."""
    named = [(run, step) for run, steps in wanted.items() for step in steps if step]
    refs = [step_ref(run, each) for run, step in named for each in (step, flow_of(step)) if each]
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
