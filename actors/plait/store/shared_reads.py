"""One query for all who ask the same thing at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast

from plait.protocol.errors import Unavailable
from plait.tasks import Tasks

T = TypeVar("T")


class SharedReads:
    """Nobody joins a read that has begun, so an answer is never older than its question."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._planned: dict[Hashable, asyncio.Task[Any]] = {}

    async def read(self, key: Hashable, query: Callable[[], Awaitable[T]], delay: float = 0) -> T:
        """The first to ask has others awaited for `delay` seconds. None may change the answer."""
        task = self._planned.get(key)
        if task is None or task.done():
            task = self._planned[key] = self._tasks.spawn(self._perform(key, query, delay))
        await asyncio.wait([task])
        if task.cancelled():
            raise Unavailable("The client or runtime has been closed.")
        if isinstance(answer := task.result(), Exception):
            raise answer
        return cast(T, answer)

    async def _perform(
        self, key: Hashable, query: Callable[[], Awaitable[T]], delay: float
    ) -> T | Exception:
        await asyncio.sleep(delay)
        del self._planned[key]
        try:
            return await query()
        except Exception as error:  # it is for those who asked, and not for the task's owner
            return error
