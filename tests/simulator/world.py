"""The outside world, which keeps its own account of every effect."""

import asyncio
from collections import Counter
from random import Random

from plait import NOT_DONE, Context, Fail, Retry
from tests.simulator.loop import CURRENT, VirtualLoop

LONGEST_CALL = 0.4
GRACE = 0.8  # longer than a call and a jump of the log's clock together, as it must be


class World:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self._loop, self._random = loop, random
        self.trouble = 0.0
        self.effects: Counter[str] = Counter()  # by key
        self.undone: Counter[str] = Counter()  # by the key of what was undone
        self.bodies: Counter[tuple[str, int]] = Counter()  # by key and attempt

    async def work(self, ctx: Context) -> None:
        """A body without an effect."""
        self._begin(ctx)
        await asyncio.sleep(self._duration())
        self._maybe_raise(ConnectionError, Retry, Fail)

    async def act(self, ctx: Context, *, honours_key: bool) -> None:
        """The request leaves at once, and lands whatever becomes of its sender."""
        self._begin(ctx)
        if not honours_key or ctx.attempt == 1:  # else it could not say that nothing happened
            self._maybe_raise(ConnectionError, Retry, Fail)
        delay = self._duration()
        self._loop.outside(delay, self._land, ctx.key, ctx.undoes, honours_key)
        self._maybe_raise(ConnectionError)
        await asyncio.sleep(delay + self._duration())

    async def find(self, ctx: Context, patch: dict):
        found = self.effects[ctx.key]
        await asyncio.sleep(self._duration())
        self._maybe_raise(ConnectionError)
        if self._random.random() < self.trouble:
            return None
        return patch if found else NOT_DONE

    def _begin(self, ctx: Context) -> None:
        if CURRENT.get().dead:
            raise asyncio.CancelledError
        self.bodies[ctx.key, ctx.attempt] += 1

    def _land(self, key: str, undoes: str | None, honours_key: bool) -> None:
        if not (honours_key and self.effects[key]):
            self.effects[key] += 1
            if undoes:
                self.undone[undoes] += 1

    def _duration(self) -> float:
        return self._random.random() ** 3 * LONGEST_CALL

    def _maybe_raise(self, *errors: type[Exception]) -> None:
        if self._random.random() < self.trouble:
            raise self._random.choice(errors)("trouble")
