"""The index of keyed waits and of the signals that are kept for them (`machine/keys.py`)."""

from collections.abc import Sequence

from plait.machine.keys import KeyIndex, key_digest, looked_up
from plait.machine.rows import StepRow, read_row
from plait.protocol.requests import LogRequest
from plait.store.database import Database, Each, Query, Transaction


async def open_waits(database: Database, run: str, key: str) -> list[tuple[str, int, StepRow]]:
    """Those of the run's whole family, each with its ref and its entry's number, oldest first."""
    found = await database.fetch("read_keyed_steps", key_digest(run, "wait", key))
    waits = [(ref, seq, read_row(StepRow, data)) for ref, seq, data in found]
    return sorted(waits, key=lambda each: (each[2].began, each[2].asked, each[0]))


async def kept_signals(database: Database, run: str, key: str) -> dict[str, int]:
    """Those of the run's whole family: the number of each one's event, by its ref."""
    found = await database.fetch("read_keyed", [key_digest(run, "signal", key)])
    return {ref: seq for _, ref, seq in found}


def load_keys(index: KeyIndex, asked: Sequence[LogRequest]) -> Transaction[None]:
    if digests := sorted({digest for each in asked if (digest := looked_up(each))}):
        for entry in (yield Query("read_keyed", [digests])):
            index.load(*entry)


def write_keys(index: KeyIndex) -> Transaction[None]:
    if gone := [(ref,) for ref, entry in index.changed.items() if entry is None]:
        yield Each("delete_keyed", gone)
    if new := [(ref, *entry) for ref, entry in index.changed.items() if entry]:
        yield Each("upsert_keyed", new)
