"""Moving a family between logs, so that it is live in only one of them."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from plait.machine.batch import Batch
from plait.machine.control import can_retry, has_ended
from plait.machine.fold import Fold
from plait.machine.rows import LaneRow, Rows, RunRow, pack_row, read_row
from plait.protocol.errors import Conflict, UnknownRun
from plait.protocol.events import Data, Event
from plait.protocol.names import root_of, short_digest, step_ref
from plait.protocol.records import Arrival, Handover
from plait.protocol.shape import Shape, shape_bytes
from plait.store import families, file_uses
from plait.store.changes import changes
from plait.store.commit import Commit, encrypted
from plait.store.database import Each, Query, Transaction, execute
from plait.store.families import Family
from plait.store.file_uses import Saved
from plait.store.keyed import write_keys
from plait.store.keyring import admit
from plait.store.store import Store


class Bundle(NamedTuple):
    """A whole family whose chains have been checked. Its top run comes first."""

    events: Mapping[str, Sequence[Event]]
    folds: Sequence[Fold]
    shapes: Mapping[str, Shape]
    blobs: Mapping[str, Saved] = {}  # of its files: written to this log's place, and not finished


async def log_id(store: Store) -> str:
    [[id]] = await execute(store.database, "identify", store.random(16).hex())
    return str(id)


async def hand_over(store: Store, root: str, to: str, payload: Data) -> None:
    """Freeze a family here, for the log whose id is `to`. Doing so again is harmless."""
    if to == await log_id(store):
        raise Conflict("That is this same log, or a copy of it. Hand the run to another.")

    def transaction() -> Transaction[Commit | None]:
        family = yield from _lock_whole(root)
        if family[0].away:
            return None
        entries = families.one_each(store, family, Handover(to), payload)
        if (yield from families.refusal(store, entries)):
            raise Conflict(
                f"A step of run {root!r} is under way. Pause the run, let the step end, and try "
                "again."
            )
        return (yield from families.append_all(store, entries))

    if done := await store.database.transact(transaction):
        store.committed(done)
    elif (await store.event(root, (await store.runs([root]))[root].seq)).record != Handover(to):
        raise Conflict(
            f"Run {root!r} has been handed over to another log. If it was never imported there, "
            "undo that with --take-back."
        )


async def take_back(store: Store, root: str, payload: Data) -> None:
    arrival = Arrival(await log_id(store), taken_back=True)

    def transaction() -> Transaction[Commit]:
        family = yield from _lock_whole(root)
        if not family[0].away:
            raise Conflict(f"Run {root!r} is not handed over, so there is nothing to take back.")
        entries = families.one_each(store, family, arrival, payload)
        return (yield from families.append_all(store, entries))

    store.committed(await store.database.transact(transaction))


async def take_in(store: Store, bundle: Bundle, payload: Data, *, force: bool) -> bool:
    """Import it in one transaction. False means that the log had it all already."""
    here, top = await log_id(store), bundle.folds[0]
    root, runs = top.run.id, [fold.run for fold in bundle.folds]
    ours = all(events[-1].record == Handover(here) for events in bundle.events.values())
    ours = ours and all(run.away for run in runs)
    inert = top.run.erased or (has_ended(runs) and not can_retry(top.rows))

    def transaction() -> Transaction[tuple[bool, Commit | None]]:
        if present := (yield from families.lock([root])):
            if (yield from _holds(bundle)):
                return False, None
            _check_continues(bundle, present[root])
        if not (ours or inert or force):
            raise Conflict(
                f"Run {root!r} can still act, and was not handed over to this log, so it would be "
                "live in two. Use `plait handover` at its source; or --force, if that is lost for "
                "good."
            )
        if present:
            yield from families.delete(present)
        yield from _insert(store, bundle)
        if top.run.erased:
            yield from file_uses.release([root])
        yield from file_uses.take_in(store.cipher, bundle.blobs)
        yield from file_uses.note(event for own in bundle.events.values() for event in own)
        if top.run.erased or (inert and not ours):
            return True, None
        entries = families.one_each(store, runs, Arrival(here, forced=not ours), payload)
        return True, (yield from families.append_all(store, entries))

    new, done = await store.database.transact(transaction)
    if done:
        store.committed(done)
    return new


def _lock_whole(root: str) -> Transaction[Family]:
    if not (family := (yield from families.lock([root])).get(root)):
        raise UnknownRun(f"There is no run {root!r} in this log. `plait ls` lists the runs.")
    if family[0].erased:
        raise Conflict(f"Run {root!r} has been erased, so it cannot go on anywhere.")
    return family


def _holds(bundle: Bundle) -> Transaction[bool]:
    for run in (fold.run for fold in bundle.folds):
        found = yield Query("read_envelope", [run.id, run.seq])
        if not found or sha256(found[0][0]).digest() != run.head:
            return False
    return True


def _check_continues(bundle: Bundle, present: Family) -> None:
    """A run that comes back takes the place of its own earlier self, if that has stood still."""
    for run in present:
        events = bundle.events.get(run.id, ())
        if len(events) < run.seq or events[run.seq - 1].hash != run.head:
            raise Conflict(
                f"This log has a different run {present[0].id!r}, or one that has gone its own "
                "way. Import into another log or namespace."
            )
    if not (present[0].away or has_ended(present)):
        raise Conflict(f"Run {present[0].id!r} is live in this log, so no file can replace it.")


def _insert(store: Store, bundle: Bundle) -> Transaction[None]:
    yield from admit(store.cipher)
    [[now]] = yield Query("read_time")
    batch = Batch(now)
    for id, events in bundle.events.items():
        rows = batch.runs[id] = Rows(RunRow(id))
        for event in events:
            batch.replay(rows, event)
        batch.changed_runs[id] = rows.run
        batch.changed_steps |= {(id, step.id): step for step in rows.steps.values()}
    yield encrypted(changes(batch)[0], store.cipher)

    shapes = [(key, s["name"], s["version"], shape_bytes(s)) for key, s in bundle.shapes.items()]
    tops = [fold for fold in bundle.folds if fold.run.id == root_of(fold.run.id)]
    labels = [(fold.run.id, *label) for fold in tops for label in fold.labels.items()]
    marks = {(mark,) for events in bundle.events.values() for mark in _marks(events)}
    yield Each("import_shape", shapes)
    yield Each("insert_labels", labels)
    yield Each("insert_marks", sorted(marks))
    yield Each("insert_forks", batch.copies)
    yield from write_keys(batch.keys)
    yield Each("insert_restored", [(run,) for run, marked in batch.restored.items() if marked])

    # Only a forced import has claims. They hold their places until the reaper finds them lost.
    held = [lane[0] for s in batch.changed_steps.values() if s.occupies_lanes for lane in s.lanes]
    for key, data in (yield Query("lock_lanes", [sorted({*held})])):
        lane = read_row(LaneRow, data) if data else LaneRow()
        lane.busy += held.count(key)
        yield Query("update_lanes", [key, lane.idle_from, pack_row(lane)])


def _marks(events: Sequence[Event]) -> Iterator[str]:
    for event in reversed(events):
        if event.type == "fork":  # the signals before it were another run's
            return
        if event.type in ("answer", "signal") and "id" in (payload := event.payload):
            digest = short_digest(event.node or "", payload["id"])
            yield step_ref(payload.get("sent_to", event.run), digest)
