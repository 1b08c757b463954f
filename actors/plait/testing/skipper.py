"""Moving the clock from one timer to the next, with the work of each done before it moves on."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from plait.dispatch.connection import Connection
from plait.dispatch.sweeper import PAGE
from plait.engine.quarantine import Quarantine
from plait.engine.routing import RoutingCode
from plait.engine.scheduler import Scheduler
from plait.graph.program import Program
from plait.graph.schedules import Schedule
from plait.machine.rows import ENDS, StepRow, read_row
from plait.protocol.durations import describe
from plait.protocol.errors import StillRunning
from plait.protocol.messages import Nudge
from plait.protocol.shares import queue_of
from plait.store import schedules, sweeps
from plait.store.fold_cache import LATEST
from plait.testing.clock import Clock

_POLL: Final = 0.001
_AUTO_POLL: Final = 0.01


@dataclass
class _Agenda:
    busy: set[str] = field(default_factory=set)  # what has to end before the clock moves
    ticking: bool = False
    pause: float = math.inf  # the next end of a backoff, a grace, a sleep or a rate limit
    timer: float = math.inf  # the next of any other kind


class Skipper:
    def __init__(self, connection: Connection, programs: list[Program], clock: Clock) -> None:
        self._connection, self._log, self._programs, self._clock = (
            connection,
            connection.store,
            programs,
            clock,
        )
        self._moving = asyncio.Lock()

    async def skip(self, length: float, during: Collection[str], patience: float) -> None:
        # Only jumps count. The real time that steps take would push a chained timer out of reach.
        async with self._moving:
            goal = self._clock.skipped + length
            while True:
                agenda = await self._settle(during, patience)
                if (left := goal - self._clock.skipped) <= 0:
                    return
                if (moment := min(agenda.pause, agenda.timer)) - self._clock() < left:
                    self._clock.jump(moment)
                else:
                    self._clock.skipped = goal

    async def skip_a_pause(self) -> None:
        """If nothing else comes first: any other timer is the test's to fire or to forestall."""
        async with self._moving:
            agenda = await self._look(())
            if not agenda.busy and agenda.pause < agenda.timer:
                return self._clock.jump(agenda.pause)
        await asyncio.sleep(_AUTO_POLL)

    async def _settle(self, during: Collection[str], patience: float) -> _Agenda:
        time = asyncio.get_running_loop().time
        limit, scheduler = time() + patience, None
        routing = RoutingCode(self._connection, Quarantine())
        try:
            while (agenda := await self._look(during)).busy:
                if time() > limit:
                    raise StillRunning(
                        f"The clock cannot skip: after {describe(patience)} it still waits for "
                        f"{', '.join(sorted(agenda.busy))}. To let time pass while a node runs, "
                        "name it in during=; if it is only slow, raise timeout=."
                    )
                if agenda.ticking and scheduler is None:
                    # The runtime's own is asleep in real time, and two need no leader.
                    scheduler = Scheduler(self._connection, self._programs, routing)
                    scheduler.start()
                await asyncio.sleep(_POLL)
            return agenda
        finally:
            if scheduler is not None:
                await scheduler.stop()
                await routing.stop()

    async def _look(self, during: Collection[str]) -> _Agenda:
        """Find what is under way and what comes next, and send what is due."""
        agenda, due = _Agenda(), set[tuple[str, bool]]()
        for program in self._programs:  # first, since a tick's run starts before its cursor moves
            for schedule in program.declared.schedules:
                await self._look_at_schedule(agenda, program, schedule)
        rows = await sweeps.agenda(self._log)
        lanes, now = await sweeps.crowded_lanes(self._log), self._clock()
        for data, line, sent, wake, holder in rows:
            step = read_row(StepRow, data) if data else None
            name = repr(step.node) if step else "the router"
            if holder or sent:
                if not (holder and step and step.node in during):
                    agenda.busy.add(name)
            elif (lane := lanes.get(line)) and lane.room(now) <= 0:
                frees = (start + lane.period for start in lane.starts)
                agenda.pause = min([agenda.pause, *(at for at in frees if at >= now)])
            elif wake <= now:
                agenda.busy.add(name)
                due.add((line, step is None))
            elif step and (step.phase == "ready" or step.sleeps):
                agenda.pause = min(agenda.pause, wake)
            else:
                agenda.timer = min(agenda.timer, wake)
        for line, routes in due:
            await self._send(line, routes, now)
        return agenda

    async def _look_at_schedule(self, agenda: _Agenda, program: Program, each: Schedule) -> None:
        if (await self._log.shapes.current(program.name))["version"] != program.version:
            return
        cursor, now = await schedules.read_cursor(self._log, each)
        agenda.timer = min(agenda.timer, next(each.ticks(max(cursor, now)), math.inf))
        if ticks := each.due(cursor, now):
            queues = each.missed == "all" and each.overlap != "allow"
            last = await schedules.last_run(self._log, each) if queues else None
            if not last or last[1] in ENDS or last[0] == each.run_id(ticks[0]):
                agenda.busy.add(f"the schedule {each.name!r}")
                agenda.ticking = True

    async def _send(self, line: str, routes: bool, now: float) -> None:
        """As the sweeper would, but without its rest."""
        log, post = self._log, self._connection.publisher
        if line != queue_of(line):
            self._connection.backlog.tend(queue_of(line))
        elif routes:
            for run in await sweeps.send_runs(log, line, sent=False, before=now, limit=PAGE):
                post.send(line, Nudge(run, LATEST))
        else:
            for run, step in await sweeps.send_steps(log, line, sent=False, before=now, limit=PAGE):
                post.send(step.queue, step.command(run, LATEST))
