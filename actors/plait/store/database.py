"""The little that the log needs of SQLite or PostgreSQL.

A transaction is a generator that yields queries and is sent their rows. It is written once, and
each database drives it in its own way.
"""

import re
from collections.abc import Callable, Generator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, Protocol, TypeVar

from plait.store.changes import Writes

T = TypeVar("T")
Records = Sequence[Sequence[Any]]


class Query(NamedTuple):
    name: str
    args: Sequence[Any] = ()


class Each(NamedTuple):
    """One query, run for each of these rows."""

    name: str
    rows: Records


class Script(NamedTuple):
    sql: str


Transaction = Generator[Query | Each | Script | Writes, Records, T]


class Swap(NamedTuple):
    """Writes that hold only if these runs still have these rows, and the log has no key."""

    runs: list[str]
    rows: list[bytes]  # whole, or fields that a newer Plait has added would be written over
    time: float  # of its events, which the log's clock has to have passed
    lag: float  # by no more than this
    writes: Writes


class Result(NamedTuple):
    rows: list[dict[str, Any]]
    changed: int


class ToolTransaction(Protocol):
    """A transaction for a tool's SQL and then its outcome, on a connection of its own."""

    async def begin(self, limit: float | None) -> None:
        """Where the transaction keeps other writers out, it rolls back after `limit` seconds."""

    async def run(self, sql: str, args: Sequence[Any]) -> Result:
        """One statement. Its errors are the driver's own."""

    async def join(self, transaction: Transaction[T]) -> T:
        """Add the log's writes."""

    async def commit(self) -> None:
        """If it raises, the commit may have landed, or may yet."""

    async def aclose(self) -> None:
        """Roll back whatever is not committed."""


class Database(Protocol):
    """Its methods raise `Unavailable` for whatever may pass. A commit may then have landed."""

    @property
    def local(self) -> bool:
        """Whether only processes of this machine can use it."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def twin(self) -> "Database":
        """The same database, unopened, for another thread."""

    def session(self) -> ToolTransaction: ...

    async def fetch(self, name: str, *args: Any, where: str = "") -> Records: ...

    async def transact(self, transaction: Callable[[], Transaction[T]]) -> T: ...

    async def swap(self, swap: Swap) -> float | None:
        """Commit it and give the log's time, or give None if it does not hold."""

    async def scrub(self) -> None:
        """Clear what was deleted out of the files, as far as this database allows."""


async def execute(database: Database, name: str, *args: Any) -> Records:
    def single() -> Transaction[Records]:
        return (yield Query(name, args))

    return await database.transact(single)


def read_queries(*overrides: str) -> dict[str, str]:
    """Those in `sql/queries`, and then those in these files of `sql`, which win."""
    folder = files(__package__).joinpath("sql")
    sources = [*folder.joinpath("queries").iterdir(), *map(folder.joinpath, overrides)]
    return {name: sql for each in sources for name, sql in _named(each.read_text("utf-8")).items()}


def _named(text: str) -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (\w+)$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))
