"""Every router starts the runs of its graphs' schedules.

A tick's run has a fixed id and is started before the cursor moves. So routers need no leader, and
one that dies in between leaves nothing to repair.
"""

import asyncio
from collections.abc import Collection
from functools import partial
from typing import Final

from msgspec.structs import replace

from plait.diagnostics import logger, quoted
from plait.dispatch.connection import Connection
from plait.engine.routing import RoutingCode, trial_ref
from plait.graph.outcomes import describe_error
from plait.graph.program import Program
from plait.graph.schedules import LABEL, Schedule
from plait.graph.starts import start_request
from plait.graph.watch import announce, caught
from plait.machine.rows import ENDS
from plait.machine.rules import Misfit
from plait.protocol.errors import InvalidValue
from plait.protocol.requests import StartRequest
from plait.store import schedules
from plait.tasks import Tasks, forever

_RECHECK: Final = 0.5  # while a tick is due but cannot be taken
_LONGEST_REST: Final = 10.0  # the log's clock may jump, or this machine sleep


class Scheduler:
    def __init__(
        self, connection: Connection, programs: Collection[Program], routing: RoutingCode
    ) -> None:
        self._store, self._routing = connection.store, routing
        self._schedules = [(p, each) for p in programs for each in p.declared.schedules]
        self.tasks = Tasks()

    async def load(self) -> None:
        await schedules.save_salt(self._store)
        for _, schedule in self._schedules:
            await schedules.save(self._store, schedule)

    def start(self) -> None:
        for program, schedule in self._schedules:
            self.tasks.keep(forever(partial(self._turn, program, schedule)))

    async def stop(self) -> None:
        await self.tasks.cancel()

    async def _turn(self, program: Program, schedule: Schedule) -> None:
        cursor, now = await schedules.read_cursor(self._store, schedule)
        if not (ticks := schedule.due(cursor, now)):
            coming = next(schedule.ticks(max(cursor, now)), now + _LONGEST_REST)
            return await asyncio.sleep(min(coming - now, _LONGEST_REST))
        # An older version that is served only to finish its runs starts no new ones.
        if (await self._store.shapes.current(program.name))["version"] != program.version:
            return await asyncio.sleep(_RECHECK)
        for tick in ticks:
            if not await self._overlaps(schedule, tick):
                await self._store.append(await self._start(program, schedule, tick))
            elif schedule.missed == "all":
                return await asyncio.sleep(_RECHECK)
            else:
                logger().info("skipped a tick that would overlap", run=schedule.run_id(tick))
            await schedules.advance(self._store, schedule, tick)

    async def _overlaps(self, schedule: Schedule, tick: float) -> bool:
        if schedule.overlap == "allow" or not (
            last := await schedules.last_run(self._store, schedule)
        ):
            return False
        run, status = last
        return status not in ENDS and run != schedule.run_id(tick)

    async def _start(self, program: Program, schedule: Schedule, tick: float) -> StartRequest:
        run, input = schedule.run_id(tick), schedule.input
        nonce, mark = await schedules.origin(self._store, schedule, tick)

        def make() -> StartRequest:
            announce(f"input= of the schedule {schedule.name!r}")
            try:
                given = input(schedule.local(tick)) if callable(input) else input
                share = (schedule.tenant, schedule.priority)
                return start_request(run, program, given, nonce, program.max_value, *share)
            except BaseException as error:
                raise Misfit(describe_error(error), caught(error)) from None

        try:  # there is no run to retry, so code that has killed is tried again each hour
            start = await self._routing.carefully(
                run, trial_ref(run, self._store.now() // 3600), make
            )
        except Misfit as error:
            why = quoted("\n".join(filter(None, [str(error), error.traceback])))
            raise InvalidValue(
                f"Run {run!r} cannot start. Mend its schedule's input=: {why}"
            ) from None
        payload = {**(start.payload or {}), "labels": {LABEL: schedule.name}}
        return replace(start, payload=payload, mark=mark)
