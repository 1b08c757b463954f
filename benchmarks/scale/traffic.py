"""Bytes to and from the servers, and bytes stored, for ten times the work over the work.

Every process connects through a counting proxy, so protocol overhead and polling are included.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.compare.sites import Site
from benchmarks.compare.stores import stored_bytes
from benchmarks.compare.workloads import STORAGE_WORKLOAD, WORKLOADS

from .figures import Figure, ratio
from .meter import Meter
from .rig import Mode, Rig
from .roles import serve
from .work import WORKS, Work, long_run

COUNTS = ("to the broker", "to the log", "from the log", "stored")
PAGE = 8192  # tables grow by whole pages, so a tiny run may add none


def measure(rig: Rig) -> Iterator[Figure]:
    long = WORKLOADS[STORAGE_WORKLOAD]
    steps = rig.size(long.steps)
    for mode in (Mode.SQLITE, Mode.POSTGRESQL):
        with rig.site(mode) as site:
            rig.run(site, write, steps)
            name, written = f"{mode}, stored over written", steps * long.size
            yield ratio(name, written / 1e3, stored_bytes(site.log) / 1e3, "kB", at_most=2.5)
    for work in WORKS:
        size = rig.size(work.base // 5)  # bytes vary less than seconds, so less work will do
        small, large = rig.measure(Mode.DISTRIBUTED, both_sizes, work, size)
        for what, one, other in zip(COUNTS, small, large, strict=True):
            yield ratio(f"{work.tenfold(size)}, {what}", one / 1e3, other / 1e3, "kB", at_most=15)


async def write(site: Site, steps: int) -> None:
    async with serve(site) as service:
        await long_run(service.client, steps)


async def both_sizes(site: Site, work: Work, size: int) -> list[list[int]]:
    async with (
        Meter(site.log) as log,
        Meter(site.broker) as broker,
        serve(replace(site, log=log.url, broker=broker.url)) as service,
    ):

        async def count(size: int) -> list[int]:
            stored = await asyncio.to_thread(stored_bytes, site.log)
            broker.sent = log.sent = log.received = 0
            await work.do(service.client, size)
            moved = [broker.sent, log.sent, log.received]
            return [*moved, max(PAGE, await asyncio.to_thread(stored_bytes, site.log) - stored)]

        await work.do(service.client, 2)  # the graph's shape and statements travel only once
        return [await count(size), await count(10 * size)]
