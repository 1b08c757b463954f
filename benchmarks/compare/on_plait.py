"""Measure Plait: embedded or, with PLAIT_BROKER set, as a client of separate workers."""

import asyncio
import os

from plait import Client, Runtime

from .graphs import chain, fan
from .job import Job, Results
from .workloads import Workload


async def main(job: Job) -> None:
    embedded = "PLAIT_BROKER" not in os.environ
    client = Runtime(chain, fan, concurrency=job.concurrency) if embedded else Client()

    async def one(workload: Workload) -> list[str]:
        graph = fan if workload.shape == "map" else chain
        state = {"steps": workload.steps, "size": workload.size, "items": []}
        run = await client.start(graph, state)
        return (await run.result())["items"]

    async def perform(workload: Workload) -> Results:
        return await asyncio.gather(*(one(workload) for _ in range(workload.runs)))

    async with client:
        await job.time(perform)


if __name__ == "__main__":
    asyncio.run(main(Job.load()))
