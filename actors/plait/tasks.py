"""An owner for background tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from plait.diagnostics import logger
from plait.health import Health
from plait.protocol.errors import PlaitError

T = TypeVar("T")

_FAILURES: Final = 5  # in a row, before a loop counts as failing
_RECOVERED_AFTER: Final = 5.0  # a turn that lasts this long is waiting for work


@dataclass(frozen=True)
class _Duty:
    """Whom a lasting task answers to, and under what name."""

    health: Health
    name: str

    def failing(self, key: str, error: Exception) -> None:
        self.health.report(key, f"{self.name} keeps failing with {type(error).__name__}")


_duty: ContextVar[_Duty | None] = ContextVar("duty", default=None)


class Tasks:
    """Unlike a TaskGroup, it outlives a task that fails: one bad run must not stop a service."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._kept: list[asyncio.Task[Any]] = []
        self._duty: _Duty | None = None

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def answer_to(self, health: Health, name: str) -> None:
        """From now on, tell `health` if what is kept ends, or is a `forever` that keeps failing."""
        self._duty = _Duty(health, name)

    def keep(self, work: Coroutine[Any, Any, None]) -> None:
        """Spawn what must last until `cancel`."""
        context = copy_context()
        context.run(_duty.set, self._duty)
        self._kept.append(self.spawn(work, context))

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    async def cancel(self, timeout: float | None = None) -> None:
        self._kept.clear()
        for task in self._tasks:
            task.cancel()
        await self.wait(timeout)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report(error)
        if task in self._kept and self._duty:
            logger().error("an actor has died", actor=self._duty.name, cancelled=task.cancelled())
            self._duty.health.die("an actor has died")


def report(error: BaseException) -> None:
    if isinstance(error, PlaitError):
        logger().warning("work was put off", error=str(error))
    else:
        logger().error("a task failed", exc_info=error)


async def forever(turn: Callable[[], Awaitable[object]]) -> None:
    """Take turns until cancelled. After an error, pause, and say so only if it is a new one."""
    pause, last, failures = 0.0, None, 0
    duty, key = _duty.get(), f"loop {id(asyncio.current_task())}"
    while True:
        try:
            if duty and failures >= _FAILURES:
                await _try_again(turn, duty.health, key)
            else:
                await turn()
            pause, last, failures = 0.0, None, 0
        except Exception as error:
            if str(error) != last:
                report(error)
            pause, last = min(1.0, pause * 2 + 0.05), str(error)
            if (failures := failures + 1) >= _FAILURES and duty:
                duty.failing(key, error)
            await asyncio.sleep(pause)


async def _try_again(turn: Callable[[], Awaitable[object]], health: Health, key: str) -> None:
    timer = asyncio.get_running_loop().call_later(_RECOVERED_AFTER, health.clear, key)
    try:
        await turn()
    finally:
        timer.cancel()
    health.clear(key)


async def wait_for(event: asyncio.Event, timeout: float | None) -> bool:
    try:
        async with asyncio.timeout(timeout):
            return await event.wait()
    except TimeoutError:
        return False


async def all_of(work: Iterable[Awaitable[object]]) -> None:
    """Side by side. The first error is raised only once all have ended."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
