"""Server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Final

Send = Callable[[str], Awaitable[None]]

_HEARTBEAT: Final = 15


async def kept_alive(feed: Callable[[Send], Coroutine[Any, Any, None]]) -> AsyncIterator[str]:
    """What `feed` sends, with a comment in each long silence so that no proxy hangs up."""
    ready = asyncio.Queue[str | None](1)  # so a slow reader holds up only its own feed

    async def run() -> Exception | None:
        failure = None
        try:
            await feed(ready.put)
        except Exception as error:
            failure = error
        await ready.put(None)
        return failure

    feeding = asyncio.create_task(run())
    try:
        while True:
            try:
                async with asyncio.timeout(_HEARTBEAT):
                    line = await ready.get()
            except TimeoutError:
                line = ": alive\n\n"
            if line is None:
                break
            yield line
        if failure := await feeding:
            raise failure
    finally:
        feeding.cancel()
