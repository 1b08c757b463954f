"""One phase's world: a namespace, a bank, a fleet, and a client that keeps starting runs."""

import asyncio
import itertools
import time
from contextlib import suppress
from typing import NamedTuple

from plait import Client, Unavailable
from tests.campaign.bank import Bank
from tests.campaign.fleet import Fleet, Member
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


class Trial:
    def __init__(self, client: Client, fleet: Fleet, bank: Bank, table: Table) -> None:
        self.client, self.fleet, self.bank, self.table = client, fleet, bank, table
        self.log = client._session.wire.log
        self.accepted: list[str] = []
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self.loading = True
        self._completed: set[str] = set()
        self.loader = asyncio.create_task(self._load())

    async def _load(self) -> None:
        for number in itertools.count():
            while self.loading and await self._is_crowded():
                await asyncio.sleep(1 / RATE)
            if not self.loading:
                return
            while len(self.accepted) == number:
                with suppress(Unavailable):  # the same id makes it safe to repeat
                    run = await self.client.start("orders", {}, id=f"order-{number}")
                    self.accepted.append(run.id)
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
        while runs & await self._open():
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
        return unseen >= MOST_OPEN and len(await self._open()) >= MOST_OPEN

    async def _open(self) -> set[str]:
        with suppress(Unavailable):
            rows = await self.log.runs(set(self.accepted) - self._completed)
            self._completed |= {id for id, row in rows.items() if row.status == "completed"}
        return set(self.accepted) - self._completed
