"""Stopping in good order on SIGTERM or Ctrl-C."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from plait.cli.terminal import say
from plait.health import Health


@contextmanager
def stop_signal() -> Iterator[asyncio.Event]:
    """The first SIGTERM or Ctrl-C asks for an orderly stop. The second kills, which is safe too."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    numbers = (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    before = [signal.signal(number, handle) for number in numbers]
    with suppress(NotImplementedError):  # this also wakes the loop if another thread is signalled
        for number in numbers:
            loop.add_signal_handler(number, handle)
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            with suppress(NotImplementedError):
                loop.remove_signal_handler(number)
            signal.signal(number, handler)


async def unless_stopped(work: Coroutine[Any, Any, None], stop: asyncio.Event) -> bool:
    """Do the work, or cancel it if `stop` comes first. Returns whether it was done."""
    working = asyncio.create_task(work)
    tasks: list[asyncio.Task[Any]] = [working, asyncio.create_task(stop.wait())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return not working.cancelled() and working.result() is None


async def until_stopped(work: Coroutine[Any, Any, None], stop: asyncio.Event) -> None:
    await unless_stopped(work, stop)
    if stop.is_set():
        say(("Stopping once the steps under way have finished. Nothing is lost.", "warn"), err=True)


async def serve_until_stopped(health: Health, stop: asyncio.Event) -> None:
    """Raises if an actor dies first, so that the process drains and ends with an error."""
    health.on_death(stop.set)
    await stop.wait()
    health.require_alive()
