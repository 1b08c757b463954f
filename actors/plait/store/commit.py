"""The locking commit: lock, load, apply the guards, write."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from plait.hooks import Changes
from plait.machine.batch import Batch, Receipt
from plait.machine.rows import LaneRow, Rows, RunRow, StepRow, pack_row, read_row
from plait.protocol import moves, requests
from plait.protocol.events import Event, read_event
from plait.protocol.names import SEPARATOR, UNDO, flow_of, root_of, split_ref, step_ref
from plait.protocol.requests import Entry, LogRequest
from plait.store import file_uses
from plait.store.changes import Room, Writes, changes
from plait.store.database import Each, Query, Records, Transaction
from plait.store.encryption.cipher import Cipher
from plait.store.keyed import load_keys, write_keys
from plait.store.keyring import admit

# How many ancestors are loaded at first. A child's news goes to its parent, and seldom further.
_REACH: Final = 2
_WHOLE_RUN: Final = (
    requests.OrderRequest,
    requests.CancelRequest,
    requests.SignalRequest,
    requests.MigrationRequest,
    requests.ConversionRequest,
)


class Commit(NamedTuple):
    receipts: list[Receipt]
    changes: Changes
    time: float


def commit(
    entries: Sequence[Entry], repeated: bool, cipher: Cipher, room: Room | None = None
) -> Transaction[Commit]:
    """`repeated` says that an earlier try of these entries may have landed."""
    reach, asked = _REACH, [entry.request for entry in entries]
    while True:
        batch = yield from load(asked, cipher, reach)
        landed = (yield from _find_landed(entries, cipher)) if repeated else {}
        receipts, labels = _apply(batch, entries, landed)
        if batch.changed_runs.keys().isdisjoint(_lineage(asked, reach).cut_off):
            break
        reach *= 8  # news got as far as was loaded, and may have further to go

    writes, news = changes(batch, room)
    files = yield from file_uses.note(news.events)
    file_uses.check_given(entries, receipts, files, cipher)
    if batch.changed_runs or batch.changed_steps:
        yield encrypted(writes, cipher)
    lanes = [(key, lane.idle_from, pack_row(lane)) for key, lane in batch.lanes.rows.items()]
    marks = [(mark,) for mark in batch.new_signal_ids]
    for name, records in (
        ("update_lanes", lanes),
        ("insert_marks", marks),
        ("insert_labels", labels),
        ("insert_forks", batch.copies),
        ("insert_restored", [(run,) for run, marked in batch.restored.items() if marked]),
        ("delete_restored", [(run,) for run, marked in batch.restored.items() if not marked]),
    ):
        if records:
            yield Each(name, records)
    yield from write_keys(batch.keys)
    return Commit(receipts, news, batch.now)


def _apply(
    batch: Batch, entries: Sequence[Entry], landed: dict[tuple[str, int], Event]
) -> tuple[list[Receipt], list[tuple[str, ...]]]:
    """The receipts, and the labels of the runs that were started, other than children."""
    receipts, labels = [], []
    for entry in entries:
        run, payload = entry.request.run, entry.request.payload
        if event := landed.get((run, entry.token)):
            receipts.append(Receipt(event, None, batch.runs.get(run)))
            continue
        receipts.append(receipt := batch.add(entry))
        if (
            receipt.event
            and receipt.event.type in ("start", "fork")
            and payload
            and run == root_of(run)
        ):
            labels += [(run, *label) for label in payload.get("labels", {}).items()]
    return receipts, labels


def encrypted(writes: Writes, cipher: Cipher) -> Writes:
    if cipher.writing:
        writes.insert_events = [(*e[:-1], cipher.encrypt(e[-1])) for e in writes.insert_events]
    return writes


def load(asked: Sequence[LogRequest], cipher: Cipher, reach: int = _REACH) -> Transaction[Batch]:
    """The rows that these requests bear on, with `reach` ancestors of each run."""
    named = {run for request in asked for run in requests.runs_of(request)}
    named |= {each.fork.run for each in asked if isinstance(each, requests.ForkRequest)}
    roots = {root_of(run) for run in named}
    locked = yield Query("lock_runs", [sorted(roots)])

    read = [(request.run, step) for request in asked for step in _steps_read(request)]
    refs = {step_ref(run, each) for run, step in read for each in (step, flow_of(step)) if each}
    for child in _lineage(asked, reach).reporting:
        refs |= {child, child + UNDO}
        named.add(split_ref(child)[0])
    found = yield Query("read_steps_and_time", [sorted(refs)])
    now, keys_needed = next((time, ids) for ref, _, time, ids in found if ref is None)
    yield from admit(cipher, keys_needed)
    batch = Batch(now)
    steps = {ref: read_row(StepRow, data) for ref, data, _, _ in found if ref is not None}
    _add_runs(batch, locked)

    if whole := {request.run for request in asked if _reads_all_steps(request, steps)}:
        for ref, data in (yield Query("read_step_ranges", [sorted(whole)])):
            step = steps[ref] = read_row(StepRow, data)
            if step.child:
                named.add(ref.removesuffix(UNDO))
    if descendants := named - roots:
        _add_runs(batch, (yield Query("read_runs", [sorted(descendants)])))
    for ref in sorted(steps):
        if (run := split_ref(ref)[0]) in batch.runs:
            batch.load_step(run, steps[ref])

    yield from load_keys(batch.keys, asked)
    if marks := [mark for each in asked if (mark := requests.once_of(each))]:
        batch.signal_ids = {mark for (mark,) in (yield Query("read_marks", [marks]))}
    if keys := {lane[0] for step in steps.values() for lane in step.lanes}:
        for key, data in (yield Query("lock_lanes", [sorted(keys)])):
            batch.lanes.rows[key] = read_row(LaneRow, data) if data else LaneRow()
        [[batch.now]] = yield Query("read_time")  # a rate counts from when the lock was got
    return batch


def _steps_read(request: LogRequest) -> Iterator[str]:
    if isinstance(request, requests.DecisionRequest):
        for move in request.decision.moves:
            if isinstance(move, moves.Recovery) and move.of:
                yield move.of
    elif step := requests.step_of(request):
        yield step
    if isinstance(request, requests.CallsRequest):
        yield from request.calls.abandon


def _reads_all_steps(request: LogRequest, steps: Mapping[str, StepRow]) -> bool:
    if isinstance(request, requests.CallsRequest):
        return request.calls.pause is not None
    if isinstance(request, requests.DecisionRequest | requests.CollectRequest):
        named = (steps.get(step_ref(request.run, step)) for step in _steps_read(request))
        if any(step and step.calls for step in named):  # a flow takes its calls with it
            return True
    if isinstance(request, requests.DecisionRequest):
        return any(
            isinstance(move, moves.FailMove | moves.PauseMove)
            or (isinstance(move, moves.JoinMove) and move.abandon is not None)
            for move in request.decision.moves
        )
    return isinstance(request, _WHOLE_RUN)


def _add_runs(batch: Batch, records: Records) -> None:
    for (data,) in records:
        run = read_row(RunRow, data)
        if run.id == root_of(run.id) or root_of(run.id) in batch.runs:  # only under a lock
            batch.runs[run.id] = Rows(run)


class _Lineage(NamedTuple):
    reporting: set[str]  # children that are loaded with their parent, and with its steps for them
    cut_off: set[str]  # children that are loaded without


def _lineage(asked: Sequence[LogRequest], reach: int) -> _Lineage:
    reporting: set[str] = set()
    level = {run for request in asked for run in requests.runs_of(request) if SEPARATOR in run}
    while level and reach:
        reporting |= level
        parents = {split_ref(run)[0] for run in level}
        level, reach = {run for run in parents if SEPARATOR in run} - reporting, reach - 1
    return _Lineage(reporting, level)


def _find_landed(
    entries: Sequence[Entry], cipher: Cipher
) -> Transaction[dict[tuple[str, int], Event]]:
    """Sound only under the runs' locks, which an earlier try held until it landed or failed.

    A swap that is still on its way holds none, but will find the run changed.
    """
    runs, tokens = sorted({each.request.run for each in entries}), [each.token for each in entries]
    landed: dict[tuple[str, int], Event] = {}
    for token, run, seq, envelope, payload in (yield Query("find_landed", [runs, tokens])):
        landed.setdefault((run, token), read_event(run, seq, envelope, cipher.decrypt(payload)))
    return landed
