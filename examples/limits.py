"""Each tenant gets two model calls at a time, so a big backlog does not hold up a small one."""

import asyncio
from typing import TypedDict

from plait import END, START, Graph, Runtime


class Job(TypedDict):
    tenant: str


graph = Graph("summary", Job)


@graph.model(pool="llm")
async def summarise(state: Job):
    await asyncio.sleep(0.1)  # stands for a model call
    print("summarised for", state["tenant"])


graph.chain(START, summarise, END)
graph.limit(summarise, key=lambda s: s["tenant"], concurrency=2)
graph.limit(pool="llm", rate=500, per="1m")


async def main() -> None:
    async with Runtime(graph) as runtime:
        runs = await asyncio.gather(*(runtime.start(graph, {"tenant": "big"}) for _ in range(12)))
        runs.append(await runtime.start(graph, {"tenant": "small"}))
        await asyncio.gather(*(run.result() for run in runs))


if __name__ == "__main__":
    asyncio.run(main())
