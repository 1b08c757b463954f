"""Pruning: deleting whole families that ended long ago, with an archive if one is wanted."""

import re
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import IO, Final

from plait.audit.records.export import export_lines
from plait.audit.records.files import replacing, unwritable
from plait.audit.records.source import LogSource
from plait.machine.control import has_ended
from plait.machine.rows import ENDS
from plait.protocol.names import root_of
from plait.store import families
from plait.store.database import Transaction
from plait.store.families import Family
from plait.store.files import sync_folder
from plait.store.store import Store

# One transaction deletes at most so many families, and takes no further one after so many events.
MAX_FAMILIES: Final = 100
MAX_EVENTS: Final = 10_000


async def ended_before(store: Store, time: float) -> AsyncIterator[Family]:
    """The families that have ended, and whose last event is older than this."""
    for status in ENDS:
        after = (float("-inf"), "")
        while page := await store.database.fetch("find_ended", status, time, *after, MAX_FAMILIES):
            after = (page[-1][0], page[-1][1])
            for root in (await store.runs([id for _, id in page if id == root_of(id)])).values():
                family = [root, *await store.descendants(root.id)]
                if has_ended(family) and max(run.updated for run in family) < time:
                    yield family


async def prune(store: Store, before: float, archive: Path | None = None) -> int:
    """Returns how many families were deleted."""
    batch: dict[str, Family] = {}
    count = events = 0
    async for family in ended_before(store, before):
        root = family[0]
        if archive:
            # The hash tells apart runs that had one id, and ids that are spelt alike here.
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', root.id)[:100]}.{root.head.hex()[:16]}.jsonl"
            with replacing(archive / name) as file:
                await write_export(store, root.id, file)
        batch[root.id] = family
        events += sum(run.seq for run in family)
        if len(batch) >= MAX_FAMILIES or events >= MAX_EVENTS:
            count += await store.database.transact(partial(_delete_unchanged, batch))
            batch, events = {}, 0
    return count + await store.database.transact(partial(_delete_unchanged, batch))


def _delete_unchanged(batch: dict[str, Family]) -> Transaction[int]:
    """One that was retried meanwhile is live, and its archive is out of date."""
    found = yield from families.lock(batch)
    same = {root: family for root, family in found.items() if family == batch[root]}
    yield from families.delete(same)
    return len(same)


async def write_export(store: Store, run: str, file: IO[str]) -> None:
    async for line in export_lines(LogSource(store, run)):
        file.write(line)


def make_archive(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
        sync_folder(folder.absolute().parent)
    except OSError as error:
        raise unwritable(folder, error) from None
