"""How far each schedule has got."""

from plait.graph.schedules import Schedule
from plait.protocol.names import derived_nonce
from plait.protocol.records import Mark
from plait.store.database import execute
from plait.store.store import Store


async def save_salt(store: Store) -> None:
    """Once for each log, so that the ticks of two logs never share a key."""
    await execute(store.database, "salt_ticks", store.random(16).hex())


async def origin(store: Store, schedule: Schedule, tick: float) -> tuple[bytes, Mark | None]:
    """The nonce of a tick's run, and its mark if it may have run before a restore."""
    [[salt, marked_until, diverged_until]] = await store.database.fetch("read_ticks")
    nonce = bytes.fromhex(derived_nonce(salt, schedule.run_id(tick)))
    if tick <= diverged_until:
        return nonce, "diverged"
    return nonce, "keyed" if tick <= marked_until else None


async def save(store: Store, schedule: Schedule) -> None:
    """One that the log has not seen begins now."""
    await execute(store.database, "save_schedule", *_key(schedule))


async def known(store: Store) -> list[Schedule]:
    """Each with the times that it was last loaded with, and without its other options."""
    found = await store.database.fetch("list_schedules")
    return list({(graph, name): Schedule(graph, name, *at) for graph, name, *at in found}.values())


async def read_cursor(store: Store, schedule: Schedule) -> tuple[float, float]:
    """The time up to which its ticks are dealt with, and the log's time."""
    [[cursor, now]] = await store.database.fetch("read_schedule", *_key(schedule))
    return cursor, now


async def advance(store: Store, schedule: Schedule, to: float) -> None:
    await execute(store.database, "advance_schedule", schedule.graph, schedule.name, to)


async def last_run(store: Store, schedule: Schedule) -> tuple[str, str] | None:
    """Its id and status."""
    ids = (schedule.run_id(0), schedule.prefix + ":")  # ":" follows the digits
    found = await store.database.fetch("last_scheduled_run", *ids, len(ids[0]))
    return (found[0][0], found[0][1]) if found else None


def _key(schedule: Schedule) -> tuple[str, str, str, str]:
    return schedule.graph, schedule.name, schedule.cron, schedule.tz
