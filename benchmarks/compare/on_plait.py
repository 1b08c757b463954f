"""Measure Plait: embedded or, with PLAIT_BROKER set, as a client of separate workers."""

import asyncio
import os
from functools import partial

from plait import Client, Runtime

from .graphs import chain, fan
from .job import Job, Results
from .workloads import Workload


async def perform(client: Client, workload: Workload) -> Results:
    async def one() -> list[str]:
        graph = fan if workload.shape == "map" else chain
        state = {"steps": workload.steps, "size": workload.size, "items": []}
        run = await client.start(graph, state)
        return (await run.result())["items"]

    return await asyncio.gather(*(one() for _ in range(workload.runs)))


async def main(job: Job) -> None:
    embedded = "PLAIT_BROKER" not in os.environ
    client = Runtime(chain, fan, concurrency=job.concurrency) if embedded else Client()
    async with client:
        await job.time(partial(perform, client))


if __name__ == "__main__":
    asyncio.run(main(Job.load()))
