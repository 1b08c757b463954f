"""Waiting for something to become true, instead of sleeping and hoping."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")
INTERVAL = 0.02


async def until(condition: Callable[[], T | Awaitable[T]], timeout: float = 30) -> T:
    """Poll a plain or async condition, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, _gave_up(condition, value, timeout)
        await asyncio.sleep(INTERVAL)


def wait_for(condition: Callable[[], T], timeout: float = 30) -> T:
    """`until` for tests that are not async."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, _gave_up(condition, value, timeout)
        time.sleep(INTERVAL)
    return value


def _gave_up(condition: object, value: object, timeout: float) -> str:
    return f"{getattr(condition, '__qualname__', condition)} is still {value!r} after {timeout} s"
