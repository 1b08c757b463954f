"""Pruning: deleting whole families that ended long ago, with an archive if one is wanted."""

import os
import re
from pathlib import Path
from typing import IO, Final

from plait.admin import exported_files
from plait.audit.records.export import export_lines
from plait.audit.records.file_source import FileSource
from plait.audit.records.files import replacing, unwritable
from plait.audit.records.source import LogSource
from plait.protocol.errors import InvalidValue, UnreadableLog
from plait.protocol.files import ids_in
from plait.store import families
from plait.store.families import Family
from plait.store.file_store import FileStore
from plait.store.files import sync_folder
from plait.store.store import Store

# One transaction deletes at most so many families, and takes no further one after so many events.
MAX_FAMILIES: Final = 100
MAX_EVENTS: Final = 10_000


async def prune(store: Store, files: FileStore, before: float, archive: Path | None = None) -> int:
    """Returns how many families were deleted."""
    if archive:
        try:
            archive.mkdir(exist_ok=True)
            sync_folder(archive.absolute().parent)
        except OSError as error:
            raise unwritable(archive, error) from None
    batch: dict[str, Family] = {}
    count = events = 0
    async for family in families.ended_before(store, before, MAX_FAMILIES):
        root = family[0]
        if archive:
            # The hash tells apart runs that had one id, and ids that are spelt alike here.
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', root.id)[:100]}.{root.head.hex()[:16]}.jsonl"
            with replacing(archive / name) as file:
                await write_export(store, files, root.id, file, archive / name)
        batch[root.id] = family
        events += sum(run.seq for run in family)
        if len(batch) >= MAX_FAMILIES or events >= MAX_EVENTS:
            count += await families.delete_unchanged(store, batch)
            batch, events = {}, 0
    count += await families.delete_unchanged(store, batch)
    await files.collect_if_possible()
    return count


async def write_export(store: Store, files: FileStore, run: str, file: IO[str], path: Path) -> None:
    """`file` is to become `path`, beside which the run's files go."""
    ids = set[str]()
    async for line in export_lines(LogSource(store, run)):
        file.write(line)
        ids |= ids_in(line.encode())
    await exported_files.write(files, ids, path)


def check_replaceable(output: str, source: str) -> None:
    """Only an export may be written over."""
    if not os.path.exists(output or "."):
        return
    if not os.path.isfile(output):
        raise InvalidValue(f"{output!r} is not a file. Give -o a file's name.")
    if os.path.isfile(source) and os.path.samefile(source, output):
        raise InvalidValue(f"{output} is the file being read. Choose another name.")
    try:
        if os.path.getsize(output):
            FileSource(output)
    except UnreadableLog:
        raise InvalidValue(
            f"{output} is not an export, and is kept. Choose another name."
        ) from None
