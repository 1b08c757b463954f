"""What stands between the real roles and the real SQL: a fake network, and a fake broker."""

import asyncio
import sqlite3
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

from plait.dispatch.brokers import MemoryBroker
from plait.engine.lease import Lease
from plait.protocol.errors import Unavailable
from plait.store.sqlite.database import SqliteDatabase, swapping
from plait.store.upgrade import migrate
from plait.tasks import Tasks, forever
from tests.simulator.loop import Process, VirtualLoop

EPOCH = 1_900_000_000.0


class FakeError(Exception):
    """An error that Plait does not list."""


@dataclass
class Weather:
    """How often each thing goes wrong."""

    drop: float = 0.0
    double: float = 0.0
    delay: float = 0.0
    cut: float = 0.0
    bug: float = 0.0


class Store(SqliteDatabase):
    """The real SQL on one connection in memory. It is emptied between seeds, which is quicker."""

    def __init__(self) -> None:
        super().__init__(Path("unused"), "sim", lambda: self.clock())
        self.clock = lambda: EPOCH
        self._lock = nullcontext()
        connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.create_function("clock", 0, self._clock, deterministic=True)
        self._connections = [connection, connection]
        self.transact_now(migrate())

    async def _on(self, thread, work):
        return work()

    def backup(self) -> sqlite3.Connection:
        copy = sqlite3.connect(":memory:")
        self._connections[0].backup(copy)
        return copy

    def restore(self, backup: sqlite3.Connection) -> None:
        with closing(backup):
            backup.backup(self._connections[0])

    def empty(self) -> None:
        connection = self._connections[0]
        tables = (
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%migrations'"
        )
        for (table,) in connection.execute(tables).fetchall():
            if not table.endswith(("keyring", "ticks")):
                connection.execute(f"DELETE FROM {table}")


shared_store = cache(Store)


class Servers:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self.loop, self.random = loop, random
        self.weather, self.skew, self.down_until = Weather(), 0.0, 0.0
        self.refusing_until, self.refused_share = 0.0, 1.0
        self.queues = MemoryBroker()
        self.store = shared_store()
        self.store.empty()
        self.store.clock = lambda: self._began or EPOCH + loop.time() + self.skew
        self.unlocked = asyncio.Event()
        self.unlocked.set()
        self._began: float | None = None

    def chance(self, probability: float) -> bool:
        return probability > 0 and self.random.random() < probability

    def maybe_refuse(self, share: float) -> None:
        if self.loop.time() < self.refusing_until and self.chance(share):
            raise FakeError("refused")

    def latency(self) -> float:
        return self.random.random() * (0.4 if self.chance(self.weather.delay) else 0.004)

    def land_late(self, transaction) -> None:
        """The commit is on its way: it holds its locks, and nobody can see it yet."""
        began = self.store.clock()

        def land() -> None:
            self._began = began
            self.store.transact_now(transaction())
            self._began = None
            self.unlocked.set()

        self.unlocked.clear()
        self.loop.outside(self.random.random() * 0.3, land)

    def arrive_late(self, swap) -> None:
        """It holds no lock while it is on its way, so the next try may overtake it."""

        def arrive() -> None:
            if self.unlocked.is_set():
                self.store.transact_now(swapping(swap))

        self.loop.outside(self.random.random() * 0.3, arrive)

    def wipe_broker(self) -> None:
        for queue in self.queues._queues.values():
            queue.bodies.clear()


class FakeLink:
    """One process's connection to the log."""

    local = False

    def __init__(self, servers: Servers, process: Process) -> None:
        self._servers, self._process = servers, process

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def fetch(self, name, *args, where=""):
        await self._travel()
        return await self._servers.store.fetch(name, *args, where=where)

    async def transact(self, transaction):
        servers = self._servers
        await self._travel()
        while not servers.unlocked.is_set():
            await servers.unlocked.wait()
        servers.maybe_refuse(servers.refused_share)
        if servers.chance(servers.weather.cut):
            servers.land_late(transaction)
            raise Unavailable("cut during the commit")
        result = servers.store.transact_now(transaction())
        await self._travel()
        servers.maybe_refuse(0.3)  # although it has landed
        return result

    async def swap(self, swap):
        servers = self._servers
        if not self._process.dead and servers.chance(servers.weather.cut):
            servers.arrive_late(swap)
            raise Unavailable("cut while it was on its way")
        return await self.transact(lambda: swapping(swap))

    async def _travel(self) -> None:
        servers = self._servers
        await asyncio.sleep(servers.latency())
        down = servers.loop.time() < servers.down_until
        if self._process.dead or down or servers.chance(servers.weather.cut):
            raise Unavailable("cut")


class FakeBroker:
    """One process's connection to queues that drop, double, delay and reorder."""

    shared = True

    def __init__(self, servers: Servers, process: Process) -> None:
        self._servers, self._process = servers, process
        self._subscriptions = []

    async def open(self) -> None: ...

    async def close(self) -> None:
        for subscription in self._subscriptions:
            await subscription.close()

    async def publish(self, queue: str, body: bytes) -> None:
        servers, weather = self._servers, self._servers.weather
        if not self._process.dead and not servers.chance(weather.drop):
            for _ in range(1 + servers.chance(weather.double)):
                servers.loop.outside(servers.latency(), self._arrive, queue, body)
        if servers.chance(weather.cut):
            raise Unavailable("not confirmed")

    def subscribe(self, queue: str):
        self._subscriptions.append(self._servers.queues.subscribe(queue))
        return self._subscriptions[-1]

    async def purge(self, queue: str) -> None:
        servers = self._servers
        await asyncio.sleep(servers.latency())
        if not self._process.dead:
            await servers.queues.purge(queue)
        if servers.chance(servers.weather.cut):
            raise Unavailable("not confirmed")

    async def drop_dead_letters(self, chosen):
        return await self._servers.queues.drop_dead_letters(chosen)

    def _arrive(self, name: str, body: bytes) -> None:
        queue = self._servers.queues._queues[name]
        queue.bodies.append(body)
        queue.changed.set()


class FakeHeartbeat:
    """A task in place of the thread, on a clock that runs fast or slow."""

    def __init__(self, connection, queues: list[str], servers: Servers) -> None:
        rate, offset = servers.random.uniform(0.97, 1.03), servers.random.uniform(1, 1000)
        self.lease = Lease(connection, queues, lambda: offset + rate * servers.loop.time())
        self._database, self._tasks = connection.store.database, Tasks()

    async def start(self) -> None:
        await self.lease.renew(self._database)
        self._tasks.spawn(forever(self._beat))

    async def stop(self) -> None:
        await self._tasks.cancel()
        await self.lease.retire(self._database)

    async def _beat(self) -> None:
        await asyncio.sleep(self.lease.length / 5)
        await self.lease.renew(self._database)
