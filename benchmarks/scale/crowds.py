"""Start and await very many runs, with a client that stays small and asks little."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from plait import Client, Graph, Run

S = TypeVar("S")
T = TypeVar("T")
IN_FLIGHT = 2000  # twice what one commit takes, so the log is never left waiting


async def start_all(client: Client, graph: Graph[S], input: Any, count: int) -> list[Run[S]]:
    return await _each(range(count), lambda _: client.start(graph, input))


async def results(runs: Sequence[Run[S]]) -> list[S]:
    return await _each(runs, Run.result)


async def until_quiet(client: Client, pause: float = 0.25) -> None:
    """Until every run has parked or ended."""
    while await client.runs(status="running", limit=1):
        await asyncio.sleep(pause)


async def _each(items: Sequence[S], do: Callable[[S], Awaitable[T]]) -> list[T]:
    """The answers, in no particular order."""
    left = iter(items)

    async def lane() -> list[T]:
        return [await do(item) for item in left]

    lanes = await asyncio.gather(*(lane() for _ in range(min(IN_FLIGHT, len(items)))))
    return [answer for answers in lanes for answer in answers]
