"""A service that starts before its servers waits for them."""

import asyncio
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Final

from plait.cli.stopping import unless_stopped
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
    health, time = starting or Health(), asyncio.get_running_loop().time

    async def enter() -> None:
        pause, said, said_at = _FIRST_PAUSE, "", 0.0
        while True:
            try:
                await stack.enter_async_context(client)
                return
            except Unavailable as error:
                if not wait:
                    raise
                if isinstance(error, BrokerRefused):
                    health.report("broker", error.reason)
                else:
                    health.clear("broker")
                if str(error) != said or time() - said_at > _REMIND_EVERY:
                    said, said_at = str(error), time()
                    logger().warning("waiting for a server", reason=said)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    return await unless_stopped(enter(), stop)
