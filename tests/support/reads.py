"""Counting what is read of runs' histories, which stands in for the time that it takes."""

from dataclasses import dataclass

import pytest

from plait.store.postgres.database import PostgresDatabase
from plait.store.sqlite.database import SqliteDatabase


@dataclass
class Reads:
    events: int = 0
    checkpoints: int = 0
    bytes: int = 0
    largest: int = 0  # the bytes of one read


def count_reads(monkeypatch: pytest.MonkeyPatch) -> Reads:
    reads = Reads()

    def counted(fetch):
        async def wrapper(database, name, *args, **options):
            rows = await fetch(database, name, *args, **options)
            if name in ("read_tails", "read_checkpoints"):
                size = sum(len(value) for row in rows for value in row if type(value) is bytes)
                reads.events += len(rows) * (name == "read_tails")
                reads.checkpoints += len(rows) * (name == "read_checkpoints")
                reads.bytes, reads.largest = reads.bytes + size, max(reads.largest, size)
            return rows

        return wrapper

    for database in (SqliteDatabase, PostgresDatabase):
        monkeypatch.setattr(database, "fetch", counted(database.fetch))
    return reads
