"""A new database for each measurement, and its size afterwards."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from .job import SQLITE

# With indexes and TOAST, and without the server's own catalogues.
TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


@contextmanager
def new_database(server: str, name: str) -> Iterator[str]:
    """The URL of an empty database on this PostgreSQL server, which is dropped afterwards."""
    query(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(scheme="postgresql", path=f"/{name}").geturl()
    finally:
        # This also forces a checkpoint, so the next system does not pay for this one's writes.
        query(server, f"DROP DATABASE {name} WITH (FORCE)")


def stored_bytes(url: str) -> int:
    """Every table and index, also the empty ones, without the write-ahead log."""
    if not url.startswith(SQLITE):
        return int(query(url, TABLE_BYTES))
    with closing(sqlite3.connect(url.removeprefix(SQLITE))) as connection:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.execute(size).fetchone()[0])


def query(url: str, sql: str, timeout: float = 120) -> Any:
    async def ask() -> Any:
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(sql, timeout=timeout)
        finally:
            await connection.close()

    return asyncio.run(ask())
