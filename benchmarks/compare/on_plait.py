"""Measure Plait: embedded or, with PLAIT_BROKER set, as a client of separate workers."""

import asyncio
import os
from functools import partial

from plait import Client, Runtime

from .agents import assistant
from .graphs import chain, fan
from .job import Job, Results
from .workloads import Workload, tool_results


async def perform(client: Client, workload: Workload) -> Results:
    async def one() -> list[str]:
        if workload.shape == "agent":
            run = await client.start(assistant, {"prompt": workload.prompt})
            return tool_results([each["content"] for each in (await run.result()).messages])
        graph = fan if workload.shape == "map" else chain
        state = {"steps": workload.steps, "size": workload.size, "items": []}
        run = await client.start(graph, state)
        return (await run.result())["items"]

    return await asyncio.gather(*(one() for _ in range(workload.runs)))


async def main(job: Job) -> None:
    embedded = "PLAIT_BROKER" not in os.environ
    graphs = [assistant] if job.workload.shape == "agent" else [chain, fan]
    client = Runtime(*graphs, concurrency=job.concurrency) if embedded else Client()
    async with client:
        await job.time(partial(perform, client))


if __name__ == "__main__":
    asyncio.run(main(Job.load()))
