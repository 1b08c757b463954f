"""Throughput with five million events in the log, against an empty log.

The log is filled by SQL, with copies of real runs' rows under new ids: see `filling`.
"""

from collections.abc import Iterator
from statistics import median

from benchmarks.compare.sites import Site
from benchmarks.compare.stores import stored_bytes

from .figures import Figure, ratio
from .filling import fill
from .rig import Mode, Rig
from .roles import serve
from .work import MANY, many_runs

WAVES = 2


def measure(rig: Rig) -> Iterator[Figure]:
    runs = rig.size(MANY.runs)
    for mode in (Mode.SQLITE, Mode.POSTGRESQL):
        with rig.site(mode) as site:
            rig.run(site, throughput, runs)
            events = fill(site, rig.size(5_000_000))
            yield Figure(f"{mode}, log of {events:,} events", stored_bytes(site.log) / 1e6, "MB")
            empty, full = [], []
            for _ in range(rig.rounds):  # in turns, so that a drift in speed favours neither
                empty.append(rig.measure(mode, throughput, runs))
                full.append(rig.run(site, throughput, runs))
        yield ratio(f"{mode}, throughput", median(empty), median(full), "steps/s", at_least=0.8)


async def throughput(site: Site, runs: int) -> float:
    async with serve(site) as service:
        seconds = [await many_runs(service.client, runs) for _ in range(WAVES)]
        return WAVES * runs * MANY.steps / sum(seconds)
