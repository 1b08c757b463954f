"""`schedules`: what starts by the clock, and when."""

import time
from typing import Any

from plait.cli.apps import load_app
from plait.cli.options import Json, Where, argument, command
from plait.cli.terminal import say, say_json, say_table
from plait.graph.graph import programs_of
from plait.graph.schedules import Schedule
from plait.store.schedules import known, last_run

_COLUMNS = ("graph", "name", "cron", "tz", "last_tick", "last_status", "next_tick")


@command
async def schedules(
    where: Where,
    app: str | None = argument(
        "Your code. Default: every schedule that a worker has loaded.", None, metavar="[APP]"
    ),
    json: Json = False,
) -> None:
    """List schedules, with their last and next ticks."""
    programs = programs_of(load_app(app).graphs) if app else []
    found = list({(s.graph, s.name): s for p in programs for s in p.declared.schedules}.values())
    if where.missing_file:
        rows = [_row(each, None, time.time()) for each in found]
    else:
        async with where.session(reading=True) as session:
            log = session.store
            found = found if app else await known(log)
            rows = [_row(each, await last_run(log, each), log.now()) for each in found]
    if json:
        return say_json(rows)
    if not rows:
        return say("No schedules.")
    header = [column.replace("_", " ").upper() for column in _COLUMNS]
    say_table(header, [[row[column] or "-" for column in _COLUMNS] for row in rows])


def _row(schedule: Schedule, last: tuple[str, str] | None, now: float) -> dict[str, Any]:
    run, status = last or (None, None)
    coming = next(schedule.ticks(now), None)
    return {
        "graph": schedule.graph,
        "name": schedule.name,
        "cron": schedule.cron,
        "tz": schedule.tz,
        "last_tick": run and schedule.local(schedule.tick_of(run)).isoformat(),
        "last_run": run,
        "last_status": status,
        "next_tick": coming and schedule.local(coming).isoformat(),
    }
