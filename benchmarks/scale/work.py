"""The kinds of work that come in sizes. Each checks its results, and returns its seconds."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from benchmarks.compare.measure import Failed
from benchmarks.compare.on_plait import perform
from benchmarks.compare.workloads import WORKLOADS, Workload, text
from plait import Client, Event

from .graphs import chat

MANY = WORKLOADS["many"]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failed(problem)


async def timed(client: Client, workload: Workload) -> float:
    began = time.perf_counter()
    results = await perform(client, workload)
    seconds = time.perf_counter() - began
    workload.check(results)
    return seconds


async def long_run(client: Client, steps: int) -> float:
    return await timed(client, replace(WORKLOADS["long"], steps=steps))


async def wide_map(client: Client, items: int) -> float:
    return await timed(client, replace(WORKLOADS["map"], steps=items))


async def many_runs(client: Client, runs: int) -> float:
    return await timed(client, replace(MANY, runs=runs))


async def conversation(client: Client, messages: int) -> float:
    """An agent that keeps its whole history, and a user who follows it and answers each reply."""
    said = [text(200) for _ in range(messages // 2)]
    unsaid = iter(said)
    began = time.perf_counter()
    run = await client.start(chat, {"prompt": next(unsaid)})
    async for event in run.follow():
        if isinstance(event, Event) and (event.type, event.node) == ("question", "message"):
            if (message := next(unsaid, None)) is None:
                break
            await run.signal("message", message)
    seconds = time.perf_counter() - began
    held = [message["content"] for message in (await run.snapshot()).state["messages"]]
    expected = [each for message in said for each in (message, message[::-1])]
    require(held == expected, "The state does not hold the conversation.")
    return seconds


@dataclass(frozen=True)
class Work:
    unit: str
    base: int
    do: Callable[[Client, int], Awaitable[float]]

    def tenfold(self, size: int) -> str:
        return f"{size:,} -> {10 * size:,} {self.unit}"


WORKS = (
    Work("steps", 1000, long_run),
    Work("map items", 1000, wide_map),
    Work("runs at once", 200, many_runs),
    Work("messages", 200, conversation),
)
