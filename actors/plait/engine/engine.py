"""The actors of one process, started and stopped together."""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Protocol

from plait.dispatch.brokers.base import LastingQueues, TooManyQueues
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Consumer
from plait.dispatch.inbox import Inbox
from plait.dispatch.sweeper import Sweeper
from plait.engine import ROLES
from plait.engine.decider import Decider
from plait.engine.exits import contained_exits
from plait.engine.fence import fenced
from plait.engine.flows import Flows
from plait.engine.garbage import patient_collector
from plait.engine.lease import Lease
from plait.engine.quarantine import Quarantine
from plait.engine.reaper import Reaper
from plait.engine.router import Router
from plait.engine.routing import RoutingCode
from plait.engine.scheduler import Scheduler
from plait.engine.steps import StepService
from plait.engine.threads import Threads
from plait.engine.tracing import Tracing
from plait.engine.unused_queues import UnusedQueues
from plait.engine.waiter import Waiter
from plait.engine.worker import Worker
from plait.graph.program import Program
from plait.protocol.errors import InvalidSetting
from plait.protocol.shape import queues_of
from plait.tasks import all_of

_WAITS_AT_ONCE: Final = 500


class LeaseKeeper(Protocol):
    """What keeps a lease renewed."""

    @property
    def lease(self) -> Lease: ...

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


@dataclass(frozen=True)
class Assignment:
    """Which queues a process consumes, each with its graph and its role."""

    programs: list[Program]
    queues: dict[str, tuple[Program, str]]

    @classmethod
    def of(
        cls, programs: list[Program], roles: Collection[str] | None, pools: Collection[str] | None
    ) -> "Assignment":
        places = [(program, queues_of(program.shape)) for program in programs]
        known = sorted({pool for _, each in places for _, pool in each.values()})
        roles = _chosen(roles, ROLES, "role")
        pools = _chosen(pools, known, "pool")
        queues = {}
        for program, own in places:
            if "router" in roles:
                queues[program.queue] = (program, "router")
            for queue, (role, pool) in own.items():
                if role in roles and (role == "wait" or pool in pools):
                    queues[queue] = (program, role)
        return cls(programs, queues)


def _chosen(names: Collection[str] | None, known: Collection[str], what: str) -> Collection[str]:
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        if name not in known:
            raise InvalidSetting(f"There is no {what} {name!r}. Choose from: {', '.join(known)}.")
    return known if names is None else names


class Engine:
    def __init__(
        self,
        connection: Connection,
        assignment: Assignment,
        keeper: LeaseKeeper,
        threads: Threads,
        concurrency: int,
        deps: Any,
        fence: bool = False,
    ) -> None:
        self._fence, self._keeper, self._threads, self.lease = fence, keeper, threads, keeper.lease
        self._connection = connection
        if tracing := Tracing.if_on(connection.settings.namespace):
            connection.store.hooks.after_commit.append(tracing.on_commit)
        routed = {
            q: program for q, (program, role) in assignment.queues.items() if role == "router"
        }
        self._sweeper = Sweeper(connection, assignment.queues, routed, concurrency)
        quarantine = Quarantine()
        code = self._code = RoutingCode(connection, quarantine)
        steps = self._steps = StepService(connection, keeper.lease)
        flows = self._flows = Flows(connection, code, deps)
        connection.store.hooks.after_commit.append(flows.on_commit)
        self._worker = Worker(
            connection, steps, keeper.lease, threads, deps, quarantine, code, flows, tracing
        )
        self._routing: list[Router | Reaper | Scheduler] = []
        programs = {(each.name, each.version): each for each in assignment.programs}
        waiter = Waiter(connection, programs, code, flows, steps)
        self._consumers: list[Consumer] = []
        for queue, (program, role) in assignment.queues.items():
            inbox = Inbox(connection, queue, self._sweeper.on_marker)
            self._sweeper.inboxes[queue] = inbox
            if role == "router":
                decider = steps.deciders[queue] = Decider(connection, program, code)
                self._routing.append(Router(connection, decider, inbox, steps, code))
            elif role == "wait":
                handle = partial(waiter.handle, program)
                self._consumers.append(Consumer(connection, inbox, handle, _WAITS_AT_ONCE))
            else:
                handle = partial(self._worker.handle, program)
                self._consumers.append(consumer := Consumer(connection, inbox, handle, concurrency))
                steps.executors[queue] = partial(self._worker.reserve, program, consumer)
        self._tuning = ExitStack()
        scheduled = routed.values() if connection.store.hooks.schedules else ()
        self._scheduler = Scheduler(connection, scheduled, code)
        if routed:
            self._routing.append(self._scheduler)
            self._routing.append(
                Reaper(connection, list(routed.values()), self._sweeper, keeper.lease)
            )
        for actor in (self._sweeper, self._worker, *self._routing, *self._consumers):
            actor.tasks.answer_to(connection.health, f"the {type(actor).__name__.lower()}")
        connection.health.consult(lambda: "no thread can be started" if threads.lacking else None)

    async def start(self) -> None:
        await self._scheduler.load()
        await self._subscribe()
        await self._keeper.start()
        self._tuning.enter_context(patient_collector())
        self._tuning.enter_context(contained_exits())
        if self._fence:
            self._tuning.enter_context(fenced(self.lease, self._code))
        self._worker.start()
        self._sweeper.start()
        for actor in self._routing:
            actor.start()
        for consumer in self._consumers:
            consumer.start()

    async def _subscribe(self) -> None:
        connection, inboxes = self._connection, self._sweeper.inboxes
        try:
            await all_of(inbox.subscription.open() for inbox in inboxes.values())
        except TooManyQueues:  # there may be no router up that would ever make room
            if not isinstance(broker := connection.broker, LastingQueues):
                raise
            await UnusedQueues(connection.store, broker, self.lease.length).make_room(inboxes)
            await all_of(inbox.subscription.open() for inbox in inboxes.values())

    async def stop(self, drain: float) -> None:
        """Claim nothing more, let the steps under way finish, and only then give up the lease."""
        self._worker.draining = True
        try:
            await self._scheduler.stop()
            await asyncio.gather(*(consumer.stop() for consumer in self._consumers))
            with suppress(TimeoutError):
                async with asyncio.timeout(drain):
                    for consumer in self._consumers:
                        await consumer.steps.wait()
                    await self._worker.timed.wait()  # a late result can still settle its doubt
        finally:
            self._tuning.close()
            steps = [*(consumer.steps for consumer in self._consumers), self._worker.timed]
            await asyncio.gather(*(tasks.cancel(timeout=1.0) for tasks in steps))
            await self._worker.stop()
            await self._flows.stop()
            await self._steps.stop()
            await asyncio.gather(*(actor.stop() for actor in self._routing))
            await self._code.stop()
            await self._sweeper.stop()
            await self._keeper.stop()
            self._threads.close()
