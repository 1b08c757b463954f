"""A process's lease on its claims, renewed from a thread that no blocking body can stop."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from plait.dispatch.connection import Connection
from plait.protocol.errors import PlaitError
from plait.protocol.names import short_digest
from plait.protocol.values import pack
from plait.store.database import Database, execute
from plait.tasks import report


class Lease:
    def __init__(
        self,
        connection: Connection,
        queues: list[str],
        clock: Callable[[], float],
        concurrency: int = 0,
    ) -> None:
        self._connection, self.length, self.clock = connection, connection.settings.lease, clock
        work = {"queues": queues, "concurrency": concurrency}
        self._about = pack({**work, "machine": machine(), "pid": os.getpid()})
        self._span = (0.0, 0.0)  # from when until when it has held without a break

    def held_since(self, moment: float) -> bool:
        """If it has, no claim made since then can have been given up as lost."""
        since, until = self._span
        return since <= moment and self.clock() < until

    def left(self) -> float:
        return self._span[1] - self.clock()

    def lasts(self, seconds: float) -> bool:
        return seconds < self.left()

    async def valid(self) -> float:
        """Wait until it holds, and return that moment."""
        while not self.held_since(now := self.clock()):
            await asyncio.sleep(self.length / 20)
        return now

    async def renew(self, database: Database) -> None:
        asked = self.clock()
        await execute(
            database, "renew_lease", self._connection.store.actor, self.length, self._about
        )
        since, until = self._span
        now = self.clock()
        self._span = (since if now < until else now, max(until, asked + self.length))

    async def retire(self, database: Database) -> None:
        """What this process still holds can be taken up at once."""
        self._span = (0.0, 0.0)
        await execute(database, "retire_worker", self._connection.store.actor)


class Heartbeat:
    def __init__(
        self,
        connection: Connection,
        queues: list[str],
        bodies_alive: Callable[[], object],
        concurrency: int = 0,
    ) -> None:
        self.lease = Lease(connection, queues, time.monotonic, concurrency)
        self._database, self._bodies_alive = connection.store.database, bodies_alive
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._beat()), name="plait-heartbeat", daemon=True
        )

    async def start(self) -> None:
        await self.lease.renew(self._database)
        self._thread.start()

    async def stop(self) -> None:
        """A thread cannot be stopped, so the lease lasts for as long as a body still runs."""
        self._stopping.set()
        if self._thread.is_alive() and not self._bodies_alive():
            await asyncio.to_thread(self._thread.join, 2.0)

    async def _beat(self) -> None:
        database, interval = self._database.twin(), self.lease.length / 5
        opened = False
        while not self._stopping.wait(interval) or self._bodies_alive():
            if self._stopping.is_set():
                time.sleep(min(interval, 0.5))
            try:
                async with asyncio.timeout(max(1.0, self.lease.length / 3)):
                    opened = opened or await _open(database)
                    await self.lease.renew(database)
            except (PlaitError, TimeoutError, RuntimeError):
                pass  # an outage, or the interpreter is exiting
            except Exception as error:  # were the thread to end, no body would start again
                report(error)
        with suppress(PlaitError, RuntimeError):
            try:
                opened = opened or await _open(database)
                await self.lease.retire(database)
            finally:
                await database.close()


async def _open(database: Database) -> bool:
    await database.open()
    return True


def machine() -> str:
    """Processes that agree on this mean the same process by the same id."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [os.readlink("/proc/self/ns/pid")]
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
    return short_digest(*parts)


def is_dead(about: dict[str, Any], this_machine: str) -> bool:
    if about.get("machine") != this_machine or about["pid"] == os.getpid():
        return False
    import psutil

    try:
        return psutil.Process(about["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.Error:
        return False
