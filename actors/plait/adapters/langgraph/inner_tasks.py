"""The `@task`s that a step's own code calls. A step makes no steps, so they run inside it."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Interrupt

from plait.adapters.langgraph import private


async def as_graph(
    code: Callable[[RunnableConfig], Awaitable[Any]], place: str, outer: RunnableConfig, **how: Any
) -> Any:
    """LangGraph then sees to its checkpoint, its interrupts, its retries and its timeout."""

    async def task(_: bool, config: RunnableConfig) -> Any:
        return await code(config)

    config: Any = {**outer, "configurable": outer["configurable"] | private.beneath(outer, place)}
    return await entrypoint(**how)(task).ainvoke(True, config)


class InnerTasks:
    def __init__(self, config: RunnableConfig) -> None:
        self._config, self._loop, self._places = config, asyncio.get_running_loop(), count()
        self._started: list[Future[Any]] = []

    def call(self, function: Any, input: Any, **options: Any) -> Any:
        runnable = private.get_runnable_for_task(function)
        how = {name: options[name] for name in ("retry_policy", "timeout")}
        place = f"task {next(self._places)}"
        work = as_graph(lambda config: runnable.ainvoke(input, config), place, self._config, **how)
        self._started.append(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        try:
            return asyncio.wrap_future(future, loop=asyncio.get_running_loop())
        except RuntimeError:  # the caller is not async
            return future

    async def interrupts(self) -> list[Interrupt]:
        """Once all have ended, which the code need not have waited for."""
        ends = await asyncio.gather(
            *map(asyncio.wrap_future, self._started), return_exceptions=True
        )
        return [each for end in ends if isinstance(end, GraphInterrupt) for each in end.args[0]]

    def cancel(self) -> None:
        for each in self._started:
            each.cancel()
