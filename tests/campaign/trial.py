"""One phase's world: a namespace, a bank, a fleet, and a client that keeps starting runs."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from plait import Client, Unavailable
from plait.client.session import session_of
from tests.campaign.bank import Bank
from tests.campaign.fleet import Fleet, Member
from tests.support.backends import Backend
from tests.support.tables import Table
from tests.support.waiting import until

RATE = 4  # runs a second
MOST_OPEN = 60
PATIENCE = 90.0  # a run that is unfinished this long after a fault is stuck


class Fault(NamedTuple):
    ended: float
    killed: Member | None = None


class Stuck(Exception):
    """Ends a phase's faults early. The verdict counts the runs."""


@asynccontextmanager
async def meanwhile(chore: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Do a chore again and again, for the length of the block."""

    async def repeat() -> None:
        while not over.is_set():
            await asyncio.sleep(0.1)
            await chore()

    over, task = asyncio.Event(), asyncio.create_task(repeat())
    try:
        yield
    finally:
        over.set()
        await task


class Trial:
    def __init__(self, backend: Backend, fleet: Fleet, bank: Bank, table: Table) -> None:
        self.backend, self.fleet, self.bank, self.table = backend, fleet, bank, table
        self.accepted: list[str] = []  # the runs that have to complete
        self.faults: list[Fault] = []
        self.findings: list[str] = []
        self.notes: list[str] = []
        self._numbers = itertools.count()
        self._opened = AsyncExitStack()

    async def open(self, roles: Sequence[str]) -> None:
        """Start these workers, a client, and the load."""
        for role in roles:
            self.fleet.add(role)
        await self.fleet.ready()
        self.client = await self._opened.enter_async_context(Client(**self.backend.settings))
        self.log = session_of(self.client).store
        self._completed: set[str] = set()
        self.loading = True
        self.loader = asyncio.create_task(self._load())
        self._opened.push_async_callback(self.stop_load)

    async def stop_load(self) -> None:
        self.loader.cancel()
        await asyncio.wait([self.loader])

    async def aclose(self) -> None:
        """Stop the load and the client."""
        await self._opened.aclose()

    def expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.findings.append(otherwise)

    async def _load(self) -> None:
        for number in self._numbers:
            while self.loading and await self._is_crowded():
                await asyncio.sleep(1 / RATE)
            if not self.loading:
                return
            while (id := f"order-{number}") not in self.accepted:
                with suppress(Unavailable):  # the same id makes it safe to repeat
                    await self.client.start("orders", {}, id=id)
                    self.accepted.append(id)
                await asyncio.sleep(1 / RATE)

    async def finish(self) -> None:
        """Start no more runs, and wait for all, also one whose start is under way."""
        self.loading = False
        await self.loader
        await self.catch_up()

    async def mended(self) -> None:
        """A fault has just ended. Wait for the runs that it met, so that faults do not overlap."""
        self.faults.append(Fault(time.time()))
        await self.catch_up()

    async def catch_up(self) -> None:
        runs, give_up = set(self.accepted), time.monotonic() + PATIENCE
        while runs & await self.unfinished():
            await self.fleet.ready()
            if time.monotonic() > give_up:
                raise Stuck
            await asyncio.sleep(0.2)

    async def next_payer(self) -> Member:
        """Wait until a worker is just about to pay."""
        seen = len(self.bank.lines("paying"))
        pids = await until(lambda: self.bank.lines("paying")[seen:], timeout=PATIENCE)
        return next(member for member in self.fleet.members if member.pid == int(pids[-1]))

    async def _is_crowded(self) -> bool:
        unseen = len(self.accepted) - len(self._completed)
        return unseen >= MOST_OPEN and len(await self.unfinished()) >= MOST_OPEN

    async def unfinished(self) -> set[str]:
        with suppress(Unavailable):
            rows = await self.log.runs(set(self.accepted) - self._completed)
            self._completed |= {id for id, row in rows.items() if row.status == "completed"}
        return set(self.accepted) - self._completed
