"""How far each schedule has got."""

from plait.core.names import derived_nonce
from plait.core.rows import Mark
from plait.graph.schedules import Schedule
from plait.log.database import execute
from plait.log.log import Log


async def save_salt(log: Log) -> None:
    """Once for each log, so that the ticks of two logs never share a key."""
    await execute(log.database, "salt_ticks", log.random(16).hex())


async def origin(log: Log, schedule: Schedule, tick: float) -> tuple[bytes, Mark | None]:
    """The nonce of a tick's run, and its mark if it may have run before a restore."""
    [[salt, marked_until, diverged_until]] = await log.database.fetch("read_ticks")
    nonce = bytes.fromhex(derived_nonce(salt, schedule.run_id(tick)))
    return (
        nonce,
        "diverged" if tick <= diverged_until else "keyed" if tick <= marked_until else None,
    )


async def save(log: Log, schedule: Schedule) -> None:
    """One that the log has not seen begins now."""
    await execute(log.database, "save_schedule", *_key(schedule))


async def known(log: Log) -> list[Schedule]:
    """Each with the times that it was last loaded with, and without its other options."""
    found = await log.database.fetch("list_schedules")
    return list({(graph, name): Schedule(graph, name, *at) for graph, name, *at in found}.values())


async def read_cursor(log: Log, schedule: Schedule) -> tuple[float, float]:
    """The time up to which its ticks are dealt with, and the log's time."""
    [[cursor, now]] = await log.database.fetch("read_schedule", *_key(schedule))
    return cursor, now


async def advance(log: Log, schedule: Schedule, to: float) -> None:
    await execute(log.database, "advance_schedule", schedule.graph, schedule.name, to)


async def last_run(log: Log, schedule: Schedule) -> tuple[str, str] | None:
    """Its id and status."""
    ids = (schedule.run_id(0), schedule.prefix + ":")  # ":" follows the digits
    found = await log.database.fetch("last_scheduled_run", *ids, len(ids[0]))
    return (found[0][0], found[0][1]) if found else None


def _key(schedule: Schedule) -> tuple[str, str, str, str]:
    return schedule.graph, schedule.name, schedule.cron, schedule.tz
