"""The files of an export. They lie in a folder beside it, so its own format stays as it is.

The folder has the bytes of each file under its id, and `files.json`, which describes them.
"""

import json
import shutil
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Final

from plait.audit.records.files import replacing, unwritable
from plait.protocol.errors import InvalidValue, UnknownFile
from plait.protocol.events import Event
from plait.protocol.files import ID, File, as_file, files_in, ids_in
from plait.store.database import Transaction
from plait.store.file_store import FileStore
from plait.store.file_uses import Saved

_LIST: Final = "files.json"


def folder_of(export: Path) -> Path:
    return export.with_name(f"{export.name}.files")


async def write(files: FileStore, ids: set[str], export: Path) -> None:
    """`ids` are those that the export mentions. With none, it gets no folder."""
    folder, written = folder_of(export), list[File]()
    if ids:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise unwritable(folder, error) from None
        for id in sorted(ids):
            with suppress(UnknownFile):  # a run may mention one that this log never had
                file = (await files.find(id)).saved.file
                with replacing(folder / id) as copy:
                    async for chunk in files.stream(file):
                        await to_thread(copy.buffer.write, chunk)
                written.append(file)
        with replacing(folder / _LIST) as listing:
            json.dump([*map(asdict, written)], listing, indent=1)
    clear(export, keep={_LIST, *(file.id for file in written)} if ids else ())


def copy(source: Path, export: Path) -> None:
    clear(export)
    if folder_of(source).is_dir():
        try:
            shutil.copytree(folder_of(source), folder_of(export), dirs_exist_ok=True)
        except OSError as error:
            raise unwritable(folder_of(export), error) from None


def clear(export: Path, keep: Iterable[str] = ()) -> None:
    """Remove what an earlier export of this name has left, and nothing else."""
    if not (folder := folder_of(export)).is_dir():
        return
    try:
        for name in {path.name for path in folder.iterdir()} - {*keep}:
            if name == _LIST or ID.fullmatch(name):
                (folder / name).unlink()
        if not any(folder.iterdir()):
            folder.rmdir()
    except OSError as error:
        raise unwritable(folder, error) from None


def read(export: Path, events: Iterable[Event]) -> dict[File, Path]:
    """The files that these events mention, as the events describe them, and where each lies."""
    if not (mentioning := [event for event in events if ids_in(event.payload_bytes)]):
        return {}
    folder = folder_of(export)
    try:
        listed = {f.id: f for f in map(as_file, json.loads((folder / _LIST).read_bytes()))}
    except (OSError, ValueError, TypeError, RecursionError, InvalidValue):
        raise InvalidValue(
            f"The run has files, and {folder / _LIST} is missing or damaged. Copy the whole folder "
            "with the export, or export the run again with -o FILE."
        ) from None
    for event in mentioning:
        for logged in files_in(event.payload):
            if (file := listed.get(logged["id"])) and file.sha256 != logged["sha256"]:
                raise _changed(folder / file.id)
    ids = {id for event in mentioning for id in ids_in(event.payload_bytes)}
    return {file: folder / id for id, file in listed.items() if id in ids}


@asynccontextmanager
async def staged(files: FileStore, paths: dict[File, Path]) -> AsyncIterator[dict[str, Saved]]:
    """Write their blobs, and give them by name. What the block does not finish is deleted again."""
    blobs: dict[str, Saved] = {}

    def hold(blob: str, saved: Saved) -> Transaction[None]:
        blobs[blob] = saved
        yield from ()

    try:
        for file, path in paths.items():
            files.check_size(file.size)
            if not path.is_file() or path.stat().st_size != file.size:
                raise _changed(path)
            await files.write(path, partial(_checked, file, path), hold)
        yield blobs
    finally:
        for blob in blobs:
            await files.discard(blob)


def _checked(file: File, path: Path, *, size: int, sha256: str) -> File:
    if (size, sha256) != (file.size, file.sha256):
        raise _changed(path)
    return file


def _changed(path: Path) -> InvalidValue:
    return InvalidValue(f"{path} is missing, or is not the file that the run used. Get a new copy.")
