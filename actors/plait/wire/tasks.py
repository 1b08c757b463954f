"""An owner for background tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from plait.core.errors import PlaitError
from plait.diagnostics import logger

T = TypeVar("T")


class Tasks:
    """Unlike a TaskGroup, it outlives a task that fails: one bad run must not stop a service."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._kept: list[asyncio.Task[Any]] = []

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep(self, work: Coroutine[Any, Any, None]) -> None:
        """Spawn what must last until `cancel`."""
        self._kept.append(self.spawn(work))

    @property
    def broken(self) -> bool:
        return any(task.done() for task in self._kept)

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    async def cancel(self, timeout: float | None = None) -> None:
        self._kept = []
        for task in self._tasks:
            task.cancel()
        await self.wait(timeout)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report(error)


def report(error: BaseException) -> None:
    if isinstance(error, PlaitError):
        logger().warning("work was put off", error=str(error))
    else:
        logger().error("a task failed", exc_info=error)


async def forever(turn: Callable[[], Awaitable[object]]) -> None:
    """Take turns until cancelled. After an error, pause, and say so only if it is a new one."""
    pause, last = 0.0, None
    while True:
        try:
            await turn()
            pause, last = 0.0, None
        except Exception as error:
            if str(error) != last:
                report(error)
            pause, last = min(1.0, pause * 2 + 0.05), str(error)
            await asyncio.sleep(pause)


async def wait_for(event: asyncio.Event, timeout: float | None) -> bool:
    try:
        async with asyncio.timeout(timeout):
            return await event.wait()
    except TimeoutError:
        return False
