"""Reading an export for import. All of it is checked before the log is touched."""

from dataclasses import dataclass
from pathlib import Path

from plait.admin import exported_files
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import Source
from plait.client.session import Session
from plait.machine.fold import Fold
from plait.machine.rows import Status
from plait.protocol.errors import InvalidValue
from plait.protocol.events import MISSHAPEN, Data, Event, misshapen
from plait.protocol.files import File
from plait.protocol.names import check_run_id, root_of, split_ref
from plait.protocol.records import Child
from plait.protocol.shape import Shape
from plait.store import transfer
from plait.store.transfer import Bundle


@dataclass(frozen=True)
class Imported:
    """What `admin.import_run` did."""

    run: str
    imported: bool  # False if the log had it all already
    status: Status


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    files: dict[File, Path]


async def read_export(path: Path) -> Export:
    bundle = await read_bundle(FileSource(path))
    events = (event for own in bundle.events.values() for event in own)
    return Export(bundle, exported_files.read(path, events))


async def take_in(session: Session, export: Export, payload: Data, *, force: bool) -> Imported:
    async with exported_files.staged(session.connection.files, export.files) as blobs:
        bundle = export.bundle._replace(blobs=blobs)
        new = await transfer.take_in(session.store, bundle, payload, force=force)
    row = await session.row(bundle.folds[0].run.id)
    return Imported(row.id, new, row.status)


async def read_bundle(source: Source) -> Bundle:
    root = source.run
    if root != root_of(root):
        raise InvalidValue(f"Run {root!r} is a child. Export and import {root_of(root)!r} whole.")
    check_run_id(root)
    events: dict[str, list[Event]] = {}
    shapes: dict[str, Shape] = {}
    folds = []
    for run in await source.runs():
        if run != root and split_ref(run)[0] not in events:
            raise _incomplete(split_ref(run)[0])
        events[run] = [event async for event in source.events(run)]
        folds.append(_fold(run, events[run]))
        for key in {event.shape for event in events[run]} - {None, *shapes}:
            shapes[str(key)] = await source.shape(str(key))
    for own in events.values():
        _check_children(own, events)
    return Bundle(events, folds, shapes)


def _fold(run: str, events: list[Event]) -> Fold:
    if not events:
        raise _incomplete(run)
    fold = Fold(run)
    try:
        for event in events:
            fold.apply(event)
        _ = fold.state
    except MISSHAPEN:
        if not fold.incomplete:
            raise misshapen(event) from None
    stripped = any(each.erased for each in events if each.type == "erasure")
    if stripped or (fold.incomplete and not fold.run.erased):
        raise InvalidValue(
            f"The export of run {run!r} lacks payloads, so it can be verified and read, but not "
            "imported. Export the run with its payloads."
        )
    return fold


def _check_children(own: list[Event], family: dict[str, list[Event]]) -> None:
    """A parent's log names the heads of its children's, which must be among their events."""
    hashes: dict[str, set[str]] = {}
    for event in reversed(own):
        if event.type == "fork":  # the children before it are another run's
            return
        if isinstance(event.record, Child):
            if (child := event.record.run) not in hashes:
                hashes[child] = {each.hash.hex() for each in family.get(child, ())}
            if event.record.head not in hashes[child]:
                raise _incomplete(child)


def _incomplete(run: str) -> InvalidValue:
    return InvalidValue(f"The export lacks run {run!r}, or part of it. Export it again.")
