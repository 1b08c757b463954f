"""Plait at work on a site: embedded in this process, or as a `plait worker` for each role."""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import psutil

from benchmarks.compare.measure import Failed
from benchmarks.compare.on_plait import perform
from benchmarks.compare.sites import ROOT, Site
from benchmarks.compare.workloads import WARM_UP
from plait import Client, Runtime
from scripts.servers.daemon import Daemon

from . import graphs

ROLES = ("router", "model", "tool", "wait")
CONCURRENCY = 256  # as in benchmarks.compare


class Role(Daemon):
    def __init__(self, name: str, site: Site, concurrency: int = CONCURRENCY) -> None:
        self.name, self.output, self.peak = name, site.folder / f"{name}.log", 0.0
        self.output.write_text("")
        command = [sys.executable, "-m", "plait", "worker", graphs.__name__, f"--role={name}"]
        command.append(f"--concurrency={concurrency}")
        super().__init__(command, self.output, env=site.env, cwd=ROOT)
        self.process = psutil.Process(self._process.pid)

    @property
    def ready(self) -> bool:
        return '"ready"' in self.output.read_text(errors="replace")


@dataclass(frozen=True)
class Service:
    client: Client
    roles: list[Role]
    start_up: float  # seconds until the last role was ready


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def cpu_seconds(process: psutil.Process) -> float:
    """With its children's, living or ended: PostgreSQL has one for each connection."""
    total = 0.0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


@asynccontextmanager
async def serve(site: Site, concurrency: int = CONCURRENCY) -> AsyncIterator[Service]:
    """Warmed up, so that imports, connections and queues are not in any figure."""
    settings = {"log": site.log, "broker": site.broker or None, "namespace": site.namespace}
    client = (
        Client(**settings)
        if site.broker
        else Runtime(*graphs.ALL, concurrency=concurrency, **settings)
    )
    async with client:
        began = time.perf_counter()
        async with _started(site, concurrency) as roles:
            start_up = time.perf_counter() - began
            for workload in WARM_UP:
                workload.check(await perform(client, workload))
            yield Service(client, roles, start_up)


@asynccontextmanager
async def _started(site: Site, concurrency: int) -> AsyncIterator[list[Role]]:
    with ExitStack() as stack:
        roles = []
        for name in ROLES if site.broker else ():
            roles.append(Role(name, site, concurrency))
            stack.callback(roles[-1].stop, signal.SIGKILL)
        async with asyncio.TaskGroup() as tasks:
            watchers = [tasks.create_task(_watch(role)) for role in roles]
            while not all(role.ready for role in roles):
                await asyncio.sleep(0.01)
            yield roles
            for watcher in watchers:
                watcher.cancel()
        # A killed process's lease would make work for the next roles on this log.
        for role in roles:
            role.process.terminate()
        psutil.wait_procs([role.process for role in roles], timeout=30)


async def _watch(role: Role) -> None:
    while role.alive:
        role.peak = max(role.peak, megabytes(role.process))
        await asyncio.sleep(0.1)
    raise Failed(f"The {role.name} role ended:\n{role.output.read_text(errors='replace')[-3000:]}")
