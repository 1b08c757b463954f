"""Flows that this process has run, kept suspended so that each is fed only its new results.

Whoever takes a step of a flow, or of one of its calls, gets the flow's code from here. That is done
before any claim, so a process that dies of it leaves no tool in doubt.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, NamedTuple

from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Job
from plait.engine.routing import RoutingCode
from plait.graph.flows.execution import Execution
from plait.graph.flows.returns import Returns
from plait.graph.nodes import NodeSpec, WorkSpec
from plait.graph.program import Program
from plait.graph.watch import announce
from plait.hooks import Changes
from plait.machine.fold import Fold
from plait.machine.journal import Journal
from plait.machine.rules import Misfit
from plait.protocol.messages import Command, View
from plait.protocol.names import UNDO, flow_of
from plait.tasks import Tasks

MAX_FLOWS: Final = 2048
MAX_PARKED: Final = 64  # that await only people and timers
MAX_BYTES: Final = 64 << 20  # of their journals
MAX_IDLE: Final = 120.0


@dataclass(eq=False, slots=True)
class Suspended:
    """It stays open while it has users, since a call's body may be a closure over its values."""

    basis: tuple[object, ...]  # what it was begun from; a change to that calls for a new execution
    execution: Execution | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    used: float = 0.0
    size: int = 0
    dropped: bool = False

    def can_follow(self, basis: tuple[object, ...], journal: Journal) -> bool:
        return basis == self.basis and (not self.execution or self.execution.follows(journal))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            if self.dropped:
                self.drop()

    def drop(self) -> None:
        self.dropped = True
        if self.execution and not self.users:
            self.execution.close()


class CaughtUp(NamedTuple):
    """A flow, and its run as far as the flow has been fed it. Good until the next `await`."""

    suspended: Suspended
    execution: Execution
    fold: Fold
    view: View  # of the command's step

    def call(self, step: str) -> tuple[NodeSpec, Returns | None]:
        """The node that a call stands for, and the type of its result. An undo has none."""
        asked = self.execution.asked(called := step.removesuffix(UNDO))
        if asked and called == step:
            return asked.node, asked.returns
        if asked and isinstance(asked.node, WorkSpec) and asked.node.undo:
            return asked.node.undo, None
        raise Misfit(f"the call at step {called} has lost its undo")


class Flows:
    def __init__(self, connection: Connection, routing: RoutingCode, deps: Any) -> None:
        self._connection, self._routing, self._deps = connection, routing, deps
        self._flows: dict[tuple[str, str], Suspended] = {}  # the least recently used first
        self._parked: dict[tuple[str, str], None] = {}
        self._bytes = 0
        self.tasks = Tasks()

    async def stop(self) -> None:
        await self.tasks.cancel()
        for key in list(self._flows):
            self._drop(key)

    @asynccontextmanager
    async def caught_up(self, program: Program, job: Job) -> AsyncIterator[CaughtUp | None]:
        """None if the command's turn is past. Raises `Misfit` if the flow has diverged."""
        command = job.command
        fold = await self._connection.cache.fold(command.run, command.seq)
        key = (command.run, flow_of(command.step) or command.step)
        if not is_current(fold, command, program):
            yield None
            return
        flow = self._find(key, fold)
        with flow.in_use():
            async with flow.lock:
                # Another user may have fed it from a later reading of the log.
                fold = self._connection.cache.peek(command.run, fold.run.seq) or fold
                try:
                    fed = await self._feed(flow, program, fold, job)
                except Misfit:
                    self._drop(key)
                    raise
            if fed and is_current(fold, command, program) and flow.basis == _basis(fold, key[1]):
                view = fold.view(fold.steps[command.step])
                assert view  # a checkpoint has the journal, with all that its calls see
                yield CaughtUp(flow, fed, fold, view)
            else:
                yield None

    def held(self, command: Command) -> CaughtUp | None:
        """For a call that its flow has just asked for, and that is about to be logged."""
        flow = self._flows.get((command.run, flow_of(command.step)))
        fold = self._connection.cache.peek(command.run, command.seq)
        if flow and flow.execution and fold and command.view:
            return CaughtUp(flow, flow.execution, fold, command.view)
        return None

    def on_commit(self, changes: Changes) -> None:
        """Let go early of what has ended or parked. Other processes do so when it has been idle."""
        resting = {run.id: run for run in changes.runs if run.status != "running"}
        if resting and self._flows:
            for key in [key for key in self._flows if key[0] in resting]:
                if resting[key[0]].end:
                    self._drop(key)
                else:
                    self._parked[key] = None
            while len(self._parked) > MAX_PARKED:
                self._drop(next(iter(self._parked)))

    def forget(self, run: str, step: str) -> None:
        self._drop((run, step))

    async def _feed(
        self, flow: Suspended, program: Program, fold: Fold, job: Job
    ) -> Execution | None:
        run, step = fold.run.id, flow_of(job.command.step) or job.command.step
        if not ((journal := fold.flows.get(step)) and flow.can_follow(_basis(fold, step), journal)):
            return None
        code = f"the flow {journal.node!r}"

        def watched(work: Callable[[], None]) -> None:
            self._routing.run(run, partial(_announced, code, work))

        def begin() -> Any:
            announce(code)
            if flow.basis != _basis(fold, step):  # a trial waits first, and the fold moves on
                return None
            flow.execution = flow.execution or Execution(program, fold, step, self._deps, watched)
            return flow.execution.catch_up(journal)

        await self._routing.for_step(job, begin)
        if not flow.dropped:
            self._bytes, flow.size = self._bytes + journal.size - flow.size, journal.size
        return flow.execution

    def _find(self, key: tuple[str, str], fold: Fold) -> Suspended:
        basis = _basis(fold, key[1])
        if (old := self._flows.get(key)) and not old.can_follow(basis, fold.flows[key[1]]):
            self._drop(key)
        flow = self._flows[key] = self._flows.pop(key, Suspended(basis))
        flow.used = self._connection.store.now()
        if not self.tasks:
            self.tasks.spawn(self._drop_idle())
        self._parked.pop(key, None)
        while len(self._flows) > (4 if self._bytes > MAX_BYTES else MAX_FLOWS):
            self._drop(next(iter(self._flows)))
        return flow

    def _drop(self, key: tuple[str, str]) -> None:
        self._parked.pop(key, None)
        if flow := self._flows.pop(key, None):
            self._bytes -= flow.size
            flow.drop()

    async def _drop_idle(self) -> None:
        while self._flows:
            await asyncio.sleep(MAX_IDLE / 4)
            before = self._connection.store.now() - MAX_IDLE
            for key, flow in list(self._flows.items()):
                if flow.used < before and not flow.users:
                    self._drop(key)


def _announced(code: str, work: Callable[[], None]) -> None:
    announce(code)
    work()


def _basis(fold: Fold, step: str) -> tuple[object, ...]:
    journal = fold.flows.get(step)
    return fold.run.nonce, fold.run.edited, journal and journal.retries


def is_current(fold: Fold, command: Command, program: Program) -> bool:
    step = fold.steps.get(command.step)
    due = step is not None and step.turn == command.turn and step.phase == "ready"
    return due and fold.run.version == program.version
