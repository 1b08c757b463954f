"""The time for ten times the work, over the time for the work."""

from collections.abc import Iterator
from statistics import median

from benchmarks.compare.sites import Site
from plait import Client

from .figures import Figure, ratio
from .rig import Mode, Rig
from .roles import serve
from .work import WORKS, Work

STEADY = 5  # seconds; what takes longer is not repeated, since a hiccup hardly shows in it


def measure(rig: Rig) -> Iterator[Figure]:
    for mode in (Mode.SQLITE, Mode.DISTRIBUTED):
        for work in WORKS:
            size = rig.size(work.base)
            small, large = rig.measure(mode, both_sizes, work, size, rig.rounds)
            yield ratio(f"{mode}, {work.tenfold(size)}", small, large, "s", at_most=15)


async def both_sizes(site: Site, work: Work, size: int, rounds: int) -> tuple[float, float]:
    async with serve(site) as service:
        return await time_both(service.client, work, size, rounds)


async def time_both(client: Client, work: Work, size: int, rounds: int) -> tuple[float, float]:
    small: list[float] = []
    while len(small) < rounds and sum(small) < STEADY:
        small.append(await work.do(client, size))
    return median(small), await work.do(client, 10 * size)
