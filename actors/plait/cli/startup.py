"""A service that starts before its servers waits for them."""

import asyncio
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers.base import BrokerRefused
from plait.health import Health
from plait.protocol.errors import Unavailable

_FIRST_PAUSE: Final = 0.1
_LONGEST_PAUSE: Final = 2.0
_REMIND_EVERY: Final = 30.0


async def enter_when_up(
    stack: AsyncExitStack,
    client: AbstractAsyncContextManager[object],
    stop: asyncio.Event,
    *,
    wait: bool = True,
    starting: Health | None = None,
) -> bool:
    """Enter a client or runtime on the stack. False if `stop` came first.

    Only `Unavailable` is waited out: a wrong setting is raised at once. A refusal is reported
    to `starting`, since the client has no health of its own until it is open.
    """
    entering = asyncio.create_task(_enter(stack, client, wait, starting or Health()))
    tasks = [entering, asyncio.create_task(stop.wait())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return not entering.cancelled() and entering.result()


async def _enter(
    stack: AsyncExitStack, client: AbstractAsyncContextManager[object], wait: bool, starting: Health
) -> bool:
    time = asyncio.get_running_loop().time
    pause, said, said_at = _FIRST_PAUSE, "", 0.0
    while True:
        try:
            await stack.enter_async_context(client)
            return True
        except Unavailable as error:
            if not wait:
                raise
            if isinstance(error, BrokerRefused):
                starting.report("broker", error.reason)
            else:
                starting.clear("broker")
            if str(error) != said or time() - said_at > _REMIND_EVERY:
                said, said_at = str(error), time()
                logger().warning("waiting for a server", reason=said)
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
