"""Fill a log with copies of the ended runs in it, far faster than running them would.

The copies have random UUIDs and go in unsorted, as real runs do, so the indexes are as deep and
as loosely packed as real ones. Their envelopes still name the originals: they are never read.
"""

import math
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import asyncpg

from benchmarks.compare.job import SQLITE
from benchmarks.compare.sites import Site
from benchmarks.compare.stores import query

from .work import require

COLUMNS = {
    "events": ("run", "seq, token, envelope, payload"),
    "runs": ("id", "graph, version, status, created, line, sent, wake, data"),
}
SQLITE_UUID = "lower({})".format(
    " || '-' || ".join(f"hex(randomblob({size}))" for size in (4, 2, 2, 2, 6))
)


def fill(site: Site, events: int) -> int:
    """Copy until the log holds at least this many events, and return how many it holds."""
    if site.log.startswith(SQLITE):
        with closing(sqlite3.connect(site.log.removeprefix(SQLITE), isolation_level=None)) as db:
            db.execute("PRAGMA cache_size = -1000000")  # KiB; the inserts land all over the tree

            def ask(sql: str) -> Any:
                return next(iter(db.execute(sql).fetchone() or ()), None)

            held = _copy(ask, f"plait_{site.namespace}_", SQLITE_UUID, events)
    else:
        ask = partial(query, site.log, timeout=1800)
        held = _copy(ask, f"plait_{site.namespace}.", "gen_random_uuid()::text", events)
        # Or the server would do both during the measurement.
        ask("VACUUM ANALYZE")
        with suppress(asyncpg.InsufficientPrivilegeError):
            ask("CHECKPOINT")
    os.sync()
    require(held >= events, f"The log holds {held} events, not {events}.")
    return held


def _copy(ask: Callable[[str], Any], prefix: str, uuid: str, events: int) -> int:
    count = f"SELECT count(*) FROM {prefix}events"
    ask(f"""
        CREATE TABLE copies AS
        WITH RECURSIVE numbers (n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {math.ceil(events / ask(count))}
        )
        SELECT {uuid} AS copy, id AS original FROM numbers CROSS JOIN {prefix}runs WHERE n > 1
    """)
    for table, (key, rest) in COLUMNS.items():
        # One run after another. SQLite keeps the order of a cross join; PostgreSQL must be made to.
        rows = f"{prefix}{table} WHERE {key} = original"
        if prefix.endswith("."):
            rows = f"LATERAL (SELECT * FROM {rows} OFFSET 0) AS originals"
        ask(f"""
            INSERT INTO {prefix}{table} ({key}, {rest})
            SELECT copy, {rest} FROM copies CROSS JOIN {rows}
        """)
    ask("DROP TABLE copies")
    return int(ask(count))
