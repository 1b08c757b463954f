"""How long one tenant waits behind another's burst, and what taking turns costs.

Waits are counted in the burst's steps, by the times in the log, so polling adds nothing.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.compare.sites import Site
from plait import Client, Event, Run

from .crowds import IN_FLIGHT, until_quiet
from .figures import Figure, ratio
from .graphs import errand
from .rig import Mode, Rig
from .roles import serve
from .work import require

CONCURRENCY = 16
STEPS = 3


def measure(rig: Rig) -> Iterator[Figure]:
    for mode in (Mode.SQLITE, Mode.DISTRIBUTED):
        runs, tenants = rig.size(20_000), rig.size(10_000)
        waited, left = rig.measure(mode, behind_a_burst, runs)
        name = f"{mode}, steps before another tenant is done"
        yield Figure(name, waited, "steps", f"of {left:,} that were left", at_most=500)
        one, many = (rig.measure(mode, throughput, tenants, each) for each in (1, tenants))
        yield ratio(f"{mode}, {tenants:,} tenants against one", one, many, "steps/s")


async def behind_a_burst(site: Site, runs: int) -> tuple[int, int]:
    """The burst's steps that ended during the other tenant's run, and all since its start."""
    async with serve(site, CONCURRENCY) as service:
        burst = await _start(service.client, ["busy"] * runs)
        other = await service.client.start(errand, tenant="other")
        await until_quiet(service.client)
        [info] = await service.client.runs(tenant="other")
        require((await other.result()).ticks == STEPS, "The other tenant's run lost a step.")
        began, ended = info.created.timestamp(), info.updated.timestamp()
        times = [event.time for run in burst for event in await _outcomes(run)]
        return sum(began < time <= ended for time in times), sum(began < time for time in times)


async def throughput(site: Site, runs: int, tenants: int) -> float:
    async with serve(site, CONCURRENCY) as service:
        await _start(service.client, [f"tenant-{each % tenants}" for each in range(runs)])
        await until_quiet(service.client)
        done = await service.client.runs(graph=errand, status="completed", limit=runs)
        require(len(done) == runs, f"{len(done)} of {runs} runs completed.")
        took = max(info.updated for info in done) - done[-1].created
        return runs * STEPS / took.total_seconds()


async def _start(client: Client, tenants: Sequence[str]) -> list[Run[Any]]:
    runs: list[Run[Any]] = []
    for first in range(0, len(tenants), IN_FLIGHT):
        some = tenants[first : first + IN_FLIGHT]
        runs += await asyncio.gather(*(client.start(errand, tenant=each) for each in some))
    return runs


async def _outcomes(run: Run[Any]) -> list[Event]:
    outcomes = [event for event in await run.events() if event.type == "outcome"]
    require(len(outcomes) == STEPS, f"Run {run.id} has {len(outcomes)} outcomes.")
    return outcomes
