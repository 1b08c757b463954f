"""Running the user's routing code: edges, `ask`, `over`, keys, validators and defaults.

It has no claim, so the log would not show that it had killed its process. Work that comes a second
time is therefore tried under a note, which is removed afterwards. If the note is found again, the
work runs alone, and the note names each function before it runs. After two deaths like that, it is
not run again.
"""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple, TypeVar, cast

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Job
from plait.engine.quarantine import Permit, Quarantine
from plait.graph.program import Program
from plait.graph.watch import watched
from plait.machine.decide import converted
from plait.machine.rules import Misfit
from plait.machine.steps import ALONE_AFTER
from plait.protocol.names import short_digest
from plait.protocol.requests import ConversionRequest, StallRequest
from plait.store.trials import TrialNote, Trials
from plait.tasks import Tasks

T = TypeVar("T")

LETHAL: Final = "kills or blocks its process, so it is not run again"  # until a person retries
_TRIES: Final = 2
_SETTLE: Final = 0.25  # for a note of a process that is alive to go
_NAMED: Final = 50  # changes of function that a trial notes; each costs it a commit and a rerun


class CodeUnderWay(NamedTuple):
    run: str
    code: str
    since: float


class Withheld(Exception):
    """The work got to a function of the user's that it was not allowed to run."""


class _Overtaken(Exception):
    """Another process has taken this try. Were both to die of it, that would count only once."""


def trial_ref(run: str, *place: object) -> str:
    """`place` ends in the run's last order from a person, so that a retry begins anew."""
    return short_digest(run, *map(str, place))


class RoutingCode:
    def __init__(self, connection: Connection, quarantine: Quarantine) -> None:
        self._connection, self._quarantine, self._trials = (
            connection,
            quarantine,
            Trials(connection.store),
        )
        self.under_way: CodeUnderWay | None = None  # read from another thread
        self._allowed: int | None = None
        self._run = ""
        self._tasks = Tasks()

    async def stop(self) -> None:
        await self._tasks.wait(1.0)
        await self._tasks.cancel()

    def run(self, run: str, work: Callable[[], T], allowed: int | None = None) -> T:
        """Raises `Withheld` if it would go into more than `allowed` of the user's functions."""
        self._run, self._allowed = run, allowed
        try:
            return watched(self, work)
        finally:
            self.under_way = None

    async def _finish(self, run: str, work: Callable[[], T], allowed: int | None = None) -> T:
        """A flow's code goes on after `work` has begun it, which is part of the same trial."""
        value = self.run(run, work, allowed)
        return cast(T, await value) if inspect.iscoroutine(value) else value

    def entering(self, code: str) -> None:
        if self._allowed is not None and not (self.under_way and self.under_way.code == code):
            if not self._allowed:
                raise Withheld(code)
            self._allowed -= 1
        self.under_way = CodeUnderWay(self._run, code, time.monotonic())

    def raised(self, error: BaseException, traceback: str) -> None:
        self._connection.causes.note(self._run, traceback, error)

    async def for_step(self, job: Job, work: Callable[[], T]) -> T:
        run, seq, step, turn, *_ = job.command
        if not job.resent:
            return await self._finish(run, work)
        control = (await self._connection.cache.fold(run, seq)).run.control
        return await self.carefully(run, trial_ref(run, step, turn, control), work)

    async def stall(self, program: Program, stall: StallRequest) -> None:
        """Unless the run can be converted to fit."""
        request: ConversionRequest | StallRequest = stall
        if program.declared.rounds:
            fold = await self._connection.cache.fold(stall.run)
            request = self.run(stall.run, lambda: converted(fold, program, stall))
        logged = (await self._connection.store.append(request)).event
        if logged and logged.type == "stall":
            logger().warning("this code does not fit a run", run=stall.run, **request.payload or {})

    async def carefully(self, run: str, ref: str, work: Callable[[], T]) -> T:
        """`ref` names the work across processes. Raises `Misfit` if it is known to kill them."""
        try:
            return await self.under_a_note(run, ref, work)
        except Withheld:
            return await self.alone(run, ref, work)

    async def under_a_note(self, run: str, ref: str, work: Callable[[], T]) -> T:
        """Raises `Withheld` if an earlier note is there, so that the work has to run `alone`."""
        try:
            return await self._finish(run, work, allowed=0)
        except Withheld:
            if await self._trials.open(ref):
                raise
        try:
            return await self._finish(run, work)
        finally:
            self._tasks.spawn(self._trials.close(ref))

    async def alone(self, run: str, ref: str, work: Callable[[], T]) -> T:
        while True:
            await asyncio.sleep(_SETTLE)
            with suppress(_Overtaken):
                return await self._try_alone(run, ref, work)

    async def _try_alone(self, run: str, ref: str, work: Callable[[], T]) -> T:
        note = await self._trials.open(ref)
        if note and 0 < note.tries <= _TRIES:  # whoever wrote it may only be slow
            await asyncio.sleep(self._connection.settings.lease)
            if await self._trials.open(ref) != note:
                raise _Overtaken
        if note and note.tries >= _TRIES:
            await self._trials.take(ref, TrialNote(_TRIES + 1, note.code))  # nobody need wait again
            raise Misfit(
                f"{note.code} {LETHAL}. Mend it, and then retry the run {run!r}; or cancel it"
            )
        permit, ours = Permit(ALONE_AFTER if note else 0, acts=False), True
        try:
            await self._quarantine.enter(permit)
            return await self._step_through(run, ref, work, note or TrialNote())
        except _Overtaken:
            ours = False
            raise
        finally:
            self._quarantine.leave(permit)
            if ours:
                self._tasks.spawn(self._trials.close(ref))

    async def _step_through(self, run: str, ref: str, work: Callable[[], T], note: TrialNote) -> T:
        if note.tries:
            logger().warning("a process ended in this routing code", run=run, code=note.code)
        for allowed in range(_NAMED):
            try:
                return await self._finish(run, work, allowed)
            except Withheld as withheld:
                code = str(withheld) + " or a function after it" * (allowed == _NAMED - 1)
            if allowed:
                await self._trials.write(ref, TrialNote(note.tries + 1, code))
            elif not await self._trials.take(ref, TrialNote(note.tries + 1, code)):
                raise _Overtaken
        return await self._finish(run, work)
