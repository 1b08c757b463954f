"""HTTP connections, shared by the calls on one event loop. They hold no key and no cookie."""

import asyncio
from collections.abc import AsyncGenerator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Final

from plait.extras import require

_IDLE: Final = 30  # seconds; long enough to outlast most tool calls
_pools: dict[tuple[asyncio.AbstractEventLoop, str], tuple[Any, AsyncGenerator[None, None]]] = {}


async def shared_pool(sdk: str) -> Any:
    key = asyncio.get_running_loop(), sdk
    if key not in _pools:
        made = await asyncio.to_thread(_new_pool, sdk)  # it loads the SDK and the certificates
        if key not in _pools:
            for abandoned in [each for each in list(_pools) if each[0].is_closed()]:
                _pools.pop(abandoned, None)
            _pools[key] = made, (owner := _own(key, made))
            await anext(owner)
    return _pools[key][0]


async def _own(key: tuple[asyncio.AbstractEventLoop, str], pool: Any) -> AsyncGenerator[None, None]:
    """The loop owns the pool: as it ends, it closes each generator that is still open."""
    try:
        yield
    finally:
        _pools.pop(key, None)
        await pool.aclose()


def _new_pool(sdk: str) -> Any:
    return require(sdk, sdk).DefaultAsyncHttpxClient(
        limits=require("httpx2", sdk).Limits(max_keepalive_connections=100, keepalive_expiry=_IDLE),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )
