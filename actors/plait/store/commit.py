"""The locking commit: lock, load, let the core decide, write."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from plait.machine.batch import Batch
from plait.machine.rows import LaneRow, RunRow, StepRow, pack_row, read_row
from plait.machine.transitions import Rows
from plait.protocol.events import Event, read_event
from plait.protocol.names import SEPARATOR, UNDO, root_of, split_ref
from plait.protocol.requests import Append, Receipt
from plait.store.changes import Changes, Writes, changes
from plait.store.database import Each, Query, Records, Transaction
from plait.store.encryption.cipher import Cipher
from plait.store.encryption.keyring import admit

# How many ancestors are loaded at first. A child's news goes to its parent, and seldom further.
_REACH: Final = 2


class Commit(NamedTuple):
    receipts: list[Receipt]
    news: Changes
    time: float


def commit(appends: Sequence[Append], repeated: bool, cipher: Cipher) -> Transaction[Commit]:
    """`repeated` says that an earlier try of these appends may have landed."""
    reach = _REACH
    while True:
        batch = yield from load(appends, cipher, reach)
        landed = (yield from _find_landed(appends, cipher)) if repeated else {}
        receipts, labels = _decide(batch, appends, landed)
        if batch.changed_runs.keys().isdisjoint(_lineage(appends, reach).cut_off):
            break
        reach *= 8  # news got as far as was loaded, and may have further to go

    writes, news = changes(batch)
    if batch.changed_runs or batch.changed_steps:
        yield encrypted(writes, cipher)
    lanes = [(key, lane.idle_from, pack_row(lane)) for key, lane in batch.lanes.items()]
    marks = [(mark,) for mark in batch.new_marks]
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
    return Commit(receipts, news, batch.now)


def _decide(
    batch: Batch, appends: Sequence[Append], landed: dict[tuple[str, int], Event]
) -> tuple[list[Receipt], list[tuple[str, ...]]]:
    """The receipts, and the labels of the runs that were started."""
    receipts, labels = [], []
    for append in appends:
        if event := landed.get((append.run, append.token)):
            receipts.append(Receipt(event, None, batch.runs.get(append.run)))
            continue
        receipts.append(receipt := batch.append(append))
        if receipt.event and append.type in ("start", "fork") and append.payload:
            labels += [(append.run, *label) for label in append.payload.get("labels", {}).items()]
    return receipts, labels


def encrypted(writes: Writes, cipher: Cipher) -> Writes:
    if cipher.writing:
        writes.insert_events = [(*e[:-1], cipher.encrypt(e[-1])) for e in writes.insert_events]
    return writes


def load(appends: Sequence[Append], cipher: Cipher, reach: int = _REACH) -> Transaction[Batch]:
    """The rows that these appends bear on, with `reach` ancestors of each run."""
    named = {append.run for append in appends}
    named |= {append.data["run"] for append in appends if append.type == "fork"}
    roots = {root_of(run) for run in named}
    locked = yield Query("lock_runs", [sorted(roots)])

    refs = {ref for append in appends for ref in append.step_refs()}
    for child in _lineage(appends, reach).reporting:
        refs |= {child, child + UNDO}
        named.add(split_ref(child)[0])
    found = yield Query("read_steps_and_time", [sorted(refs)])
    now, keys_needed = next((time, ids) for ref, _, time, ids in found if ref is None)
    yield from admit(cipher, keys_needed)
    batch = Batch(now)
    steps = {ref: read_row(StepRow, data) for ref, data, _, _ in found if ref is not None}
    _add_runs(batch, locked)

    if whole := {append.run for append in appends if append.touches_all_steps}:
        for ref, data in (yield Query("read_step_ranges", [sorted(whole)])):
            step = steps[ref] = read_row(StepRow, data)
            if step.child:
                named.add(ref.removesuffix(UNDO))
    if descendants := named - roots:
        _add_runs(batch, (yield Query("read_runs", [sorted(descendants)])))
    for ref in sorted(steps):
        if (run := split_ref(ref)[0]) in batch.runs:
            batch.load_step(run, steps[ref])

    if marks := [append.needs["mark"] for append in appends if "mark" in append.needs]:
        batch.marks = {mark for (mark,) in (yield Query("read_marks", [marks]))}
    if keys := {lane[0] for step in steps.values() for lane in step.lanes}:
        for key, data in (yield Query("lock_lanes", [sorted(keys)])):
            batch.lanes[key] = read_row(LaneRow, data) if data else LaneRow()
        [[batch.now]] = yield Query("read_time")  # a rate counts from when the lock was got
    return batch


def _add_runs(batch: Batch, records: Records) -> None:
    for (data,) in records:
        run = read_row(RunRow, data)
        if run.id == root_of(run.id) or root_of(run.id) in batch.runs:  # only under a lock
            batch.runs[run.id] = Rows(run)


class _Lineage(NamedTuple):
    reporting: set[str]  # children that are loaded with their parent, and with its steps for them
    cut_off: set[str]  # children that are loaded without


def _lineage(appends: Sequence[Append], reach: int) -> _Lineage:
    reporting: set[str] = set()
    level = {append.run for append in appends if SEPARATOR in append.run}
    while level and reach:
        reporting |= level
        parents = {split_ref(run)[0] for run in level}
        level, reach = {run for run in parents if SEPARATOR in run} - reporting, reach - 1
    return _Lineage(reporting, level)


def _find_landed(
    appends: Sequence[Append], cipher: Cipher
) -> Transaction[dict[tuple[str, int], Event]]:
    """Sound only under the runs' locks, which an earlier try held until it landed or failed.

    A swap that is still on its way holds none, but will find the run changed.
    """
    runs, tokens = sorted({each.run for each in appends}), [each.token for each in appends]
    landed: dict[tuple[str, int], Event] = {}
    for token, run, seq, envelope, payload in (yield Query("find_landed", [runs, tokens])):
        landed.setdefault((run, token), read_event(run, seq, envelope, cipher.decrypt(payload)))
    return landed
