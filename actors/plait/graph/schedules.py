"""Cron schedules as they are declared, and the rule for their ticks. Times are in seconds."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from inspect import signature
from itertools import takewhile
from typing import Any, Final, Literal, get_args
from zoneinfo import ZoneInfo

from plait.graph.functions import is_async
from plait.graph.layout import Declared
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.names import check_run_id, check_tenant
from plait.protocol.shares import DEFAULT_PRIORITY, check_priority
from plait.protocol.values import MAX_VALUE

Missed = Literal["latest", "skip", "all"]
Overlap = Literal["skip", "allow"]

LABEL: Final = "schedule"
ON_TIME: Final = 60.0  # how late a tick may be before it counts as missed
MAX_CATCH_UP: Final = 100
_SOME_TIME: Final = 1.7e9


@dataclass(frozen=True)
class Schedule:
    graph: str
    name: str
    cron: str
    tz: str = "UTC"
    input: Any = None
    missed: Missed = "latest"
    overlap: Overlap = "skip"
    tenant: str | None = None
    priority: int = DEFAULT_PRIORITY

    @property
    def prefix(self) -> str:
        """Of its runs' ids. It has no version, so that two versions cannot both take a tick."""
        escapes = {ord(char): f"%{ord(char):X}" for char in "%@:"}
        return f"{self.graph.translate(escapes)}@{self.name.translate(escapes)}@"

    def run_id(self, tick: float) -> str:
        return f"{self.prefix}{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"

    def tick_of(self, run: str) -> float:
        return datetime.fromisoformat(run.removeprefix(self.prefix)).timestamp()

    def local(self, time: float) -> datetime:
        zone: tzinfo = UTC if self.tz == "UTC" else ZoneInfo(self.tz)
        return datetime.fromtimestamp(time, zone)

    def ticks(self, after: float) -> Iterator[float]:
        from cronsim import CronSim

        for each in CronSim(self.cron, self.local(after)):
            # From within a repeated hour, cronsim can give a time in its first pass.
            if (tick := each.timestamp()) > after:
                yield (after := tick)

    def due(self, cursor: float, now: float) -> list[float]:
        """The ticks to start runs for, oldest first, if all up to `cursor` are dealt with."""
        if self.missed == "skip":
            cursor = max(cursor, now - ON_TIME)
        most, span = MAX_CATCH_UP if self.missed == "all" else 1, ON_TIME
        while True:  # look further and further back, so that a long outage is not walked through
            since = max(cursor, now - span)
            found = deque(takewhile(lambda tick: tick <= now, self.ticks(since)), maxlen=most)
            if len(found) == most or since == cursor:
                return list(found)
            span *= 4


def add_schedule(declared: Declared, schedule: Schedule) -> None:
    if any(each.name == schedule.name for each in declared.schedules):
        raise InvalidGraph(
            f"{declared.name!r} has two schedules named {schedule.name!r}. Rename one with name=."
        )
    if flaw := _time_flaw(schedule) or _option_flaw(schedule) or _input_flaw(schedule, declared):
        raise InvalidGraph(f"The schedule {schedule.name!r} of {declared.name!r} {flaw}")
    declared.schedules.append(schedule)


def _time_flaw(schedule: Schedule) -> str | None:
    from cronsim import CronSimError

    try:
        schedule.local(_SOME_TIME)
    except (KeyError, ValueError, TypeError, OSError):
        return f"has the unknown time zone {schedule.tz!r:.60}. Use a name like 'Europe/Berlin'."
    try:
        if not isinstance(schedule.cron, str):
            raise CronSimError("not text")
        if next(schedule.ticks(_SOME_TIME), None) is None:
            raise CronSimError("it never comes")
    except CronSimError as error:
        return (
            f"cannot use {schedule.cron!r:.60} ({str(error).lower()}). "
            "Write minute, hour, day of month, month and day of week, as in '0 9 * * 1-5'."
        )
    return None


def _option_flaw(schedule: Schedule) -> str | None:
    for option, known in (("missed", get_args(Missed)), ("overlap", get_args(Overlap))):
        if (value := getattr(schedule, option)) not in known:
            return f"has {option}={value!r:.40}. Choose from: {', '.join(known)}."
    try:
        check_tenant(schedule.tenant)
    except InvalidValue as error:
        return f"cannot use its tenant=. {error}"
    try:
        check_priority(schedule.priority)
    except InvalidValue as error:
        return f"cannot use its priority=. {error}"
    try:
        check_run_id(schedule.run_id(_SOME_TIME))
    except InvalidValue:
        return "would give its runs ids that are too long. Shorten its name, or the graph's."
    return None


def _input_flaw(schedule: Schedule, declared: Declared) -> str | None:
    if is_async(schedule.input):
        return "has an async input=. Await in the graph's first node instead."
    if callable(schedule.input):
        try:
            signature(schedule.input).bind(None)
        except (TypeError, ValueError):
            return "has an input= that cannot take the tick. Write input=lambda tick: {…}."
        return None
    try:
        declared.schema.first(schedule.input, MAX_VALUE)
    except InvalidValue as error:
        return f"has an input= that does not fit the state: {error}"
    return None
