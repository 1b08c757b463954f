"""Lets a body use the worker's event loop, whether it runs on that loop or on a thread."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def bridged(work: Coroutine[Any, Any, Any], home: asyncio.AbstractEventLoop) -> Any:
    """Its result on a plain thread, and an awaitable on any event loop."""
    if (loop := running_loop()) is home:
        return work
    future = asyncio.run_coroutine_threadsafe(work, home)
    return asyncio.wrap_future(future) if loop else future.result()


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
