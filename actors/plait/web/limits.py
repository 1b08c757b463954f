"""Limits on how often, how much and how deep."""

import asyncio
import json
import math
import time
from collections.abc import Callable
from typing import Any, Final

from fastapi import HTTPException, Request

from plait.protocol.values import MAX_DEPTH

_KEYS: Final = 10_000
_DIGITS: Final = 4300
_PATIENCE: Final = 30


class Rate:
    """A bucket for each key, which holds `burst` requests and fills at `per_second`."""

    def __init__(
        self,
        what: str,
        per_second: float,
        burst: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._what, self._per_second, self._burst, self._clock = what, per_second, burst, clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._buckets

    def check(self, key: str) -> None:
        if (left := self._left(key)) < 1:
            pause = math.ceil((1 - left) / self._per_second)
            message = f"Too many {self._what}. Try again in {pause} s."
            raise HTTPException(429, message, {"Retry-After": str(pause)})

    def spend(self, key: str) -> None:
        left = self._left(key)
        self._buckets.pop(key, None)
        self._buckets[key] = max(0, left - 1), self._clock()
        if len(self._buckets) > _KEYS:
            del self._buckets[next(iter(self._buckets))]

    def _left(self, key: str) -> float:
        now = self._clock()
        left, then = self._buckets.get(key, (self._burst, now))
        return min(self._burst, left + (now - then) * self._per_second)


async def read_body(request: Request, most: int) -> bytes:
    message = f"The body is over the limit of {most} bytes. Pass a reference to large data."
    too_large = HTTPException(413, message, {"Connection": "close"})
    if float(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            async for part in request.stream():
                body += part
                if len(body) > most:
                    raise too_large
    except TimeoutError:
        message = f"The body did not arrive within {_PATIENCE} s. Send it again."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


def check_json(body: bytes) -> None:
    """Refuse what a lenient parser would misread, or a recursive one would choke on."""
    too_deep = HTTPException(400, f"The body is nested deeper than the limit of {MAX_DEPTH}.")
    hooks: dict[str, Any] = {"parse_int": _whole, "parse_float": _finite, "parse_constant": _finite}
    try:
        level = [json.loads(body, object_pairs_hook=_values, **hooks)]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    for _ in range(MAX_DEPTH + 3):  # a value lies at most two levels inside a request
        level = [inner for each in level if isinstance(each, list) for inner in each]
    if level:
        raise too_deep


def _values(pairs: list[tuple[str, Any]]) -> list[Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has one name twice")
    return [value for _, value in pairs]


def _whole(text: str) -> None:
    if len(text) > _DIGITS:
        raise ValueError(f"a number has over {_DIGITS} digits")


def _finite(text: str) -> None:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
