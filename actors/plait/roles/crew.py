"""The actors of one process, started and stopped together."""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Protocol

from plait.core.errors import InvalidSetting
from plait.graph.describe import role_of
from plait.graph.program import Program
from plait.roles import ROLES
from plait.roles.collector import patient_collector
from plait.roles.consumer import Consumer
from plait.roles.endings import Endings
from plait.roles.exits import contained_exits
from plait.roles.fence import fenced
from plait.roles.inbox import Inbox
from plait.roles.lease import Lease
from plait.roles.meter import Meter
from plait.roles.quarantine import Quarantine
from plait.roles.router import Router
from plait.roles.routing import RoutingCode
from plait.roles.scheduler import Scheduler
from plait.roles.sweeper import Sweeper
from plait.roles.threads import Threads
from plait.roles.tracing import Tracing
from plait.roles.waiter import Waiter
from plait.roles.warden import Warden
from plait.roles.worker import Worker
from plait.wire import Wire
from plait.wire.tasks import all_of

_WAITS_AT_ONCE: Final = 500


class Pulse(Protocol):
    """What keeps a lease renewed."""

    @property
    def lease(self) -> Lease: ...

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


@dataclass(frozen=True)
class Duties:
    """Which queues a process consumes, each with its graph and its role."""

    programs: list[Program]
    queues: dict[str, tuple[Program, str]]

    @classmethod
    def of(
        cls, programs: list[Program], roles: Collection[str] | None, pools: Collection[str] | None
    ) -> "Duties":
        known = sorted({spec.pool for program in programs for spec in program.nodes.values()})
        roles = _chosen(roles, ROLES, "role")
        pools = _chosen(pools, known, "pool")
        queues = {}
        for program in programs:
            if "router" in roles:
                queues[program.queue] = (program, "router")
            for name, spec in program.nodes.items():
                role = role_of(spec)
                if role in roles and (role == "wait" or spec.pool in pools):
                    queues[program.policy(name).queue] = (program, role)
        return cls(programs, queues)


def _chosen(names: Collection[str] | None, known: Collection[str], what: str) -> Collection[str]:
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        if name not in known:
            raise InvalidSetting(f"There is no {what} {name!r}. Choose from: {', '.join(known)}.")
    return known if names is None else names


class Crew:
    def __init__(
        self,
        wire: Wire,
        duties: Duties,
        pulse: Pulse,
        threads: Threads,
        concurrency: int,
        deps: Any,
        meter: Meter | None = None,
        fence: bool = False,
    ) -> None:
        self._fence = fence
        self._wire, self._pulse, self._threads, self.lease = wire, pulse, threads, pulse.lease
        tracing, endings = Tracing.if_on(wire.settings.namespace), Endings()
        endings.listeners += [each.on_end for each in (meter, tracing) if each]
        if endings.listeners:
            wire.log.listeners.append(endings.on_commit)
        if meter:
            wire.log.listeners.append(meter.on_commit)
        routed = {q: program for q, (program, role) in duties.queues.items() if role == "router"}
        self._sweeper = Sweeper(wire, duties.queues, routed)
        quarantine = Quarantine()
        code = self._code = RoutingCode(wire, quarantine)
        routers: dict[str, Router] = {}
        workers: dict[str, Consumer] = {}
        self._worker = Worker(wire, pulse.lease, threads, deps, routers, quarantine, code, tracing)
        waiter = Waiter(wire, {(each.name, each.version): each for each in duties.programs}, code)
        self._consumers: list[Consumer] = []
        for queue, (program, role) in duties.queues.items():
            inbox = Inbox(wire, queue, self._sweeper.on_marker)
            self._sweeper.inboxes[queue] = inbox
            if role == "router":
                routers[queue] = Router(wire, program, inbox, endings, workers, code)
            elif role == "wait":
                handle = partial(waiter.handle, program)
                self._consumers.append(Consumer(wire, inbox, handle, _WAITS_AT_ONCE))
            else:
                handle = partial(self._worker.handle, program)
                workers[queue] = Consumer(wire, inbox, handle, concurrency)
                self._consumers.append(workers[queue])
        self._tuning = ExitStack()
        self._routing: list[Router | Warden | Scheduler] = [*routers.values()]
        self._scheduler = Scheduler(wire, routed.values(), code)
        if routed:
            self._routing.append(self._scheduler)
            self._routing.append(Warden(wire, list(routed.values()), self._sweeper, pulse.lease))
        for actor in (self._sweeper, self._worker, *self._routing, *self._consumers):
            actor.tasks.answer_to(wire.health, f"the {type(actor).__name__.lower()}")
        wire.health.consult(lambda: "no thread can be started" if threads.lacking else None)

    async def start(self) -> None:
        await self._scheduler.load()
        inboxes = self._sweeper.inboxes.values()
        await all_of(inbox.subscription.open() for inbox in inboxes)
        await self._pulse.start()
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
            await asyncio.gather(*(actor.stop() for actor in self._routing))
            await self._code.stop()
            await self._sweeper.stop()
            await self._pulse.stop()
            self._threads.close()
