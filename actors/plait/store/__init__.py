"""The log, in SQLite or in PostgreSQL."""

import os
import re
import time
from pathlib import Path

from plait.diagnostics import logger
from plait.hooks import Hooks
from plait.protocol.errors import InvalidSetting
from plait.store.database import Database
from plait.urls import redact

# Also as JDBC and SQLAlchemy write it.
_POSTGRES = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?://")
_OPTIONS = re.compile(r"\?\w+=")


def make_database(url: str, namespace: str, hooks: Hooks | None = None) -> Database:
    if (path := sqlite_path(url)) is not None:
        from plait.store.sqlite.database import SqliteDatabase

        if _OPTIONS.search(path.name):
            logger().warning("SQLite's URL takes no options; opening this file", file=str(path))
        hooks = hooks or Hooks()
        return SqliteDatabase(path, namespace, hooks.clock or time.time, hooks.synced)
    if _POSTGRES.match(url):
        from plait.store.postgres.database import PostgresDatabase

        return PostgresDatabase(url, namespace)
    raise InvalidSetting(
        f"The log's URL {redact(url)!r} is not understood. Use sqlite:///FILE "
        "(sqlite:////ABSOLUTE/FILE) or postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
    )


def sqlite_path(url: str) -> Path | None:
    name = url.removeprefix("sqlite:///")
    if name == ":memory:":
        raise InvalidSetting("A log in memory would not be durable. Name a file: sqlite:///FILE.")
    if name == url or not name or not name.isprintable():
        return None
    path = Path(name).expanduser()
    if _OPTIONS.search(path.name) and not os.path.exists(path):
        raise InvalidSetting(
            f"SQLite's URL takes no options, so {redact(url)!r} would make a new log of that whole "
            "name. Remove the ? and what follows. If you do mean that name, make the file first, "
            "empty."
        )
    return path
