"""The log, in SQLite or in PostgreSQL."""

from pathlib import Path

from plait.core.errors import InvalidSetting
from plait.core.urls import redact
from plait.log.database import Database


def make_database(url: str, namespace: str) -> Database:
    if (path := sqlite_path(url)) is not None:
        from plait.log.sqlite import SqliteDatabase

        return SqliteDatabase(path, namespace)
    if url.startswith(("postgresql://", "postgres://")):
        from plait.log.postgres import PostgresDatabase

        return PostgresDatabase(url, namespace)
    raise InvalidSetting(
        f"The log's URL {redact(url)!r} is not understood. Use sqlite:///FILE "
        "(sqlite:////ABSOLUTE/FILE) or postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
    )


def sqlite_path(url: str) -> Path | None:
    name = url.removeprefix("sqlite:///")
    if name == ":memory:":
        raise InvalidSetting("A log in memory would not be durable. Name a file: sqlite:///FILE.")
    return Path(name).expanduser() if name != url and name.isprintable() and name else None
