"""The sweeper's queries. They move no run on: they only find work, and note that it was sent."""

from collections.abc import Collection
from typing import Any, NamedTuple

from plait.machine.rows import LaneRow, StepRow, read_row
from plait.protocol.names import step_ref
from plait.protocol.values import unpack
from plait.store import chunks
from plait.store.database import Records, execute
from plait.store.store import Store, step_rows


class LineSurvey(NamedTuple):
    name: str
    due: bool  # it has a row whose time has come, and which has not been sent
    overdue: bool  # it has a row that was sent a while ago, and has not been taken
    held: bool  # it has a row that waits its turn


class Holder(NamedTuple):
    """A worker that holds claims. One that has retired has no lease."""

    id: str
    lease: float | None
    about: dict[str, Any]
    now: float
    server_started: float
    last_lapse: float  # of any process's lease


async def survey(store: Store, lines: Collection[str], overdue_after: float) -> list[LineSurvey]:
    found = await store.database.fetch("survey_lines", list(lines), overdue_after)
    if found:
        store.note_time(found[0][1])
    return [LineSurvey(name, *map(bool, flags)) for name, _, *flags in found]


async def send_steps(
    store: Store, line: str, *, sent: bool, before: float, limit: int
) -> list[tuple[str, StepRow]]:
    found = step_rows(await execute(store.database, "send_steps", line, sent, before, limit))
    return sorted(found, key=lambda each: (each[1].due or 0.0, each[0], each[1].id))


async def send_runs(store: Store, line: str, *, sent: bool, before: float, limit: int) -> list[str]:
    return [run for (run,) in await execute(store.database, "send_runs", line, sent, before, limit)]


async def mark_resent(store: Store, steps: Collection[tuple[str, str]]) -> None:
    await execute(store.database, "mark_resent", [step_ref(*step) for step in steps])


async def crowded_lanes(store: Store) -> dict[str, LaneRow]:
    found = await store.database.fetch("crowded_lanes")
    return {key: read_row(LaneRow, data) if data else LaneRow() for key, data in found}


async def holders(store: Store) -> list[Holder]:
    found = await store.database.fetch("holders")
    return [
        Holder(id, lease, unpack(data) if data else {}, *rest) for id, lease, data, *rest in found
    ]


async def held_by(store: Store, worker: str) -> list[tuple[str, StepRow]]:
    return step_rows(await store.database.fetch("held_by", worker))


async def abandoned(store: Store, refs: Collection[str]) -> set[str]:
    """Those of these steps whose run was cancelled, or whose strand has lost its race."""
    found = await store.database.fetch("read_steps", list(refs))
    return {ref for ref, data in found if read_row(StepRow, data).abandoned}


async def tidy(store: Store) -> None:
    await chunks.forget(store)
    await execute(store.database, "forget_idle_lanes")
    await execute(store.database, "forget_old_workers")
    await execute(store.database, "forget_old_trials")


async def agenda(store: Store) -> Records:
    """All that is under way or will be due, for a clock that skips. It reads every open step."""
    return await store.database.fetch("agenda")
