"""The time for ten times the work, over the time for the work."""

from collections.abc import Iterator
from statistics import median

from benchmarks.compare.sites import Site

from .figures import Figure, ratio
from .rig import Mode, Rig
from .roles import serve
from .work import WORKS, Work


def measure(rig: Rig) -> Iterator[Figure]:
    for mode in (Mode.SQLITE, Mode.DISTRIBUTED):
        for work in WORKS:
            size = rig.size(work.base)
            small, large = rig.measure(mode, both_sizes, work, size, rig.rounds)
            yield ratio(f"{mode}, {work.tenfold(size)}", small, large, "s", at_most=15)


async def both_sizes(site: Site, work: Work, size: int, rounds: int) -> tuple[float, float]:
    async with serve(site) as service:
        # Only the small size is brief enough for a hiccup to matter.
        small = median([await work.do(service.client, size) for _ in range(rounds)])
        return small, await work.do(service.client, 10 * size)
