"""Ten times the work, where it strains the cache of folds or nests children deeply."""

import time
from collections.abc import Iterator

import psutil

from benchmarks.compare.sites import Site
from benchmarks.compare.workloads import text
from plait import Client

from .crowds import start_all, until_quiet
from .figures import Figure, ratio
from .graphs import drafts, nest
from .rig import Mode, Rig
from .roles import megabytes, serve
from .tenfold import time_both
from .work import Work, require

DRAFT = 100_000
LARGE = 1_000_000


async def revise_all(client: Client, count: int, steps: int, **input: object) -> float:
    began = time.perf_counter()
    runs = await start_all(client, drafts, {"steps": steps, **input}, count)
    await until_quiet(client, 0.02)
    seconds = time.perf_counter() - began
    for run in runs:
        state = await run.result()
        require(state.done == steps, "The state does not hold every step.")
        require(len(state.text) == (state.size or LARGE), "The state does not hold the draft.")
    return seconds


async def small_states(client: Client, steps: int) -> float:
    """The events outgrow the cache, and the states do not."""
    return await revise_all(client, 20, steps, size=DRAFT)


async def large_states(client: Client, steps: int) -> float:
    """The states themselves outgrow it, so runs are loaded again and again."""
    return await revise_all(client, 120, steps, text=text(LARGE))


async def deep_children(client: Client, depth: int) -> float:
    began = time.perf_counter()
    state = await (await client.start(nest, {"below": depth})).result()
    seconds = time.perf_counter() - began
    require(state.climbed == depth, "The state does not hold every level.")
    return seconds


WORKS = (
    Work("drafts in 20 runs", 20, small_states),
    Work("steps in 120 large runs", 10, large_states),
    Work("levels of children", 50, deep_children),
)


def measure(rig: Rig) -> Iterator[Figure]:
    for mode in (Mode.SQLITE, Mode.DISTRIBUTED):
        for work in WORKS:
            size = rig.size(work.base)
            small, large, memory = rig.measure(mode, both_sizes, work, size, rig.rounds)
            yield ratio(f"{mode}, {work.tenfold(size)}", small, large, "s", at_most=15)
            yield Figure(f"{mode}, memory after {10 * size:,} {work.unit}", memory, "MB")


async def both_sizes(site: Site, work: Work, size: int, rounds: int) -> tuple[float, float, float]:
    """The two times, and the memory of the largest process that did the work."""
    async with serve(site) as service:
        small, large = await time_both(service.client, work, size, rounds)
        peaks = [role.peak for role in service.roles] or [megabytes(psutil.Process())]
        return small, large, max(peaks)
