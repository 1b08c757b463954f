"""Memory and throughput under a flood of short runs, against the best with a small backlog."""

import random
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.compare.sites import Site
from plait import Client

from .crowds import results, start_all, until_quiet
from .figures import Figure, ratio
from .graphs import chain
from .rig import Mode, Rig
from .roles import serve
from .work import MANY, require

SHORT = replace(MANY, steps=2)
READ_BACK = 1000  # every run's status is checked, and the state of this many


def measure(rig: Rig) -> Iterator[Figure]:
    small = [rig.size(200), rig.size(2000)] * rig.rounds
    yield from rig.measure(Mode.DISTRIBUTED, flood, small, rig.size(100_000))


async def flood(site: Site, small: list[int], runs: int) -> list[Figure]:
    async with serve(site) as service:
        best = max([(await burst(service.client, size))[0] for size in small])
        rate, backlog = await burst(service.client, runs)
        return [
            Figure("backlog at the last start", backlog, "runs", f"of {runs:,}"),
            ratio("throughput against the best", best, rate, "steps/s", at_least=0.8),
            *(
                Figure(f"peak memory, {role.name}", role.peak, "MB", at_most=250)
                for role in service.roles
            ),
        ]


async def burst(client: Client, count: int) -> tuple[float, int]:
    """Steps a second and the backlog, by the log's clock, so that polling adds nothing."""
    state = {"steps": SHORT.steps, "size": SHORT.size, "items": []}
    runs = await start_all(client, chain, state, count)
    await until_quiet(client)
    listed = await client.runs(limit=count)
    completed = {info.id for info in listed if info.status == "completed"}
    require(completed == {run.id for run in runs}, f"{len(completed)} of {count} runs completed.")
    sample = random.sample(runs, min(count, READ_BACK))
    replace(SHORT, runs=len(sample)).check([state["items"] for state in await results(sample)])
    first, last = listed[-1].created, listed[0].created
    seconds = (max(info.updated for info in listed) - first).total_seconds()
    return count * SHORT.steps / seconds, sum(info.updated > last for info in listed)
