"""Bringing the tables up to date, by the scripts in `sql/migrations`."""

from importlib.resources import files

from plait.protocol.errors import UnreadableLog
from plait.store.database import Query, Script, Transaction


def migrations() -> list[str]:
    found = files(__package__).joinpath("sql", "migrations").iterdir()
    return [each.read_text("utf-8") for each in sorted(found, key=lambda each: each.name)]


def needs_migration(level: int) -> bool:
    if level > (known := len(migrations())):
        raise UnreadableLog(
            f"The log has schema {level}, and this Plait knows up to {known}. Upgrade Plait."
        )
    return level < known


def migrate() -> Transaction[None]:
    """The caller holds a lock that other processes wait for."""
    yield Query("create_migrations")
    [[level]] = yield Query("migration_level")
    if needs_migration(level):
        for number, sql in enumerate(migrations()[level:], start=level + 1):
            yield Script(sql)
            yield Query("note_migration", [number])
