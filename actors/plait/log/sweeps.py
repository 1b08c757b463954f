"""The sweeper's queries. They move no run on: they only find work, and note that it was sent."""

from collections.abc import Collection
from typing import Any, NamedTuple

from plait.core.names import step_ref
from plait.core.rows import LaneRow, StepRow, read_row
from plait.core.values import unpack
from plait.log import chunks
from plait.log.database import execute
from plait.log.log import Log, step_rows


class Line(NamedTuple):
    name: str
    due: bool  # it has a row whose time has come, and which has not been sent
    overdue: bool  # it has a row that was sent a while ago, and has not been taken


class Holder(NamedTuple):
    """A worker that holds claims. One that has retired has no lease."""

    id: str
    lease: float | None
    about: dict[str, Any]
    now: float
    server_started: float


async def survey(log: Log, lines: Collection[str], overdue_after: float) -> list[Line]:
    found = await log.database.fetch("survey_lines", list(lines), overdue_after)
    if found:
        log.note_time(found[0][1])
    return [Line(name, bool(due), bool(overdue)) for name, _, due, overdue in found]


async def send_steps(
    log: Log, line: str, *, sent: bool, before: float, limit: int
) -> list[tuple[str, StepRow]]:
    found = step_rows(await execute(log.database, "send_steps", line, sent, before, limit))
    return sorted(found, key=lambda each: (each[1].due or 0.0, each[0], each[1].id))


async def send_runs(log: Log, line: str, *, sent: bool, before: float, limit: int) -> list[str]:
    return [run for (run,) in await execute(log.database, "send_runs", line, sent, before, limit)]


async def mark_resent(log: Log, steps: Collection[tuple[str, str]]) -> None:
    await execute(log.database, "mark_resent", [step_ref(*step) for step in steps])


async def crowded_lanes(log: Log) -> dict[str, LaneRow]:
    found = await log.database.fetch("crowded_lanes")
    return {key: read_row(LaneRow, data) if data else LaneRow() for key, data in found}


async def holders(log: Log) -> list[Holder]:
    found = await log.database.fetch("holders")
    return [
        Holder(id, lease, unpack(data) if data else {}, *rest) for id, lease, data, *rest in found
    ]


async def held_by(log: Log, worker: str) -> list[tuple[str, StepRow]]:
    return step_rows(await log.database.fetch("held_by", worker))


async def abandoned(log: Log, refs: Collection[str]) -> set[str]:
    """Those of these steps whose run was cancelled, or whose strand has lost its race."""
    found = await log.database.fetch("read_steps", list(refs))
    return {ref for ref, data in found if read_row(StepRow, data).abandoned}


async def tidy(log: Log) -> None:
    await chunks.forget(log)
    await execute(log.database, "forget_idle_lanes")
    await execute(log.database, "forget_old_workers")
    await execute(log.database, "forget_old_trials")
