"""The outside world, which keeps its own account of every effect and of every running body."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from plait import NOT_DONE, Context, Fail, Retry
from plait.protocol.names import root_of
from tests.simulator.killers import Killer
from tests.simulator.loop import CURRENT, Process, VirtualLoop

LONGEST_CALL = 0.4
GRACE = 0.8  # longer than a call and a jump of the log's clock together, as it must be


class Call(NamedTuple):
    """Each tool has its own service, which knows nothing of the keys that the others were sent."""

    node: str
    key: str


class World:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self._loop, self._random = loop, random
        self.trouble = 0.0
        self.killer = Killer(loop, random)
        self.effects: Counter[Call] = Counter()
        self.undone: Counter[Call] = Counter()
        self.bodies: Counter[tuple[str, int]] = Counter()  # by key and attempt
        self.running: Counter[tuple[str, str, str]] = Counter()  # by process, run and step
        self.returned: dict[tuple[str, str, int], Process] = {}  # tools, by run, step and attempt
        self.repeating: set[str] = set()  # nodes in a loop or a map
        self.deeds: dict[tuple[str, str], list[Call]] = {}  # of the other nodes, by run and node
        self.forgotten: set[Call] = set()  # made before a restore, so the log may not have them
        self.wrongs: list[str] = []  # what flows have seen that they never should

    async def work(self, ctx: Context) -> None:
        """A body without an effect."""
        with self._attempt(ctx):
            await self.killer.in_body(ctx)
            await asyncio.sleep(self._duration())
            self._maybe_raise(ConnectionError, Retry, Fail)

    async def guess(self, ctx: Context) -> bool:
        """A model, which need not say the same twice."""
        await self.work(ctx)
        return self._random.random() < 0.5

    async def act(self, ctx: Context, node: str, *, honours_key: bool) -> None:
        """The request leaves at once, and lands whatever becomes of its sender."""
        with self._attempt(ctx):
            if not honours_key or ctx.attempt == 1:  # else it could not say that nothing happened
                self._maybe_raise(ConnectionError, Retry, Fail)
            await self.killer.in_body(ctx)
            delay = self._duration()
            self._loop.outside(delay, self._land, ctx, node, honours_key)
            self._maybe_raise(ConnectionError)
            await asyncio.sleep(delay + self._duration())
            self.returned[ctx.run_id, ctx.step, ctx.attempt] = CURRENT.get()

    async def find(self, ctx: Context, node: str, result: object):
        found = self.effects[Call(node, ctx.key)]
        with self._running(ctx):
            await asyncio.sleep(self._duration())
        self._maybe_raise(ConnectionError)
        if self._random.random() < self.trouble:
            return None
        return result if found else NOT_DONE

    def look_up(self, run: str, call: Call) -> bool:
        """As a person would, who also finds what was done under another key before a restore."""
        if self.forgotten.intersection(self.deeds.get((root_of(run), call.node), ())):
            self.effects[call] = self.effects[call] or 1
        return bool(self.effects[call])

    def outlive_the_log(self) -> None:
        self.forgotten = set(self.effects)
        self.bodies.clear()
        self.returned.clear()

    @contextmanager
    def _attempt(self, ctx: Context) -> Iterator[None]:
        if CURRENT.get().dead:
            raise asyncio.CancelledError
        self.bodies[ctx.key, ctx.attempt] += 1
        with self._running(ctx):
            yield

    @contextmanager
    def _running(self, ctx: Context) -> Iterator[None]:
        body = (CURRENT.get().name, ctx.run_id, ctx.step)
        self.running[body] += 1
        try:
            yield
        finally:
            self.running[body] -= 1

    def _land(self, ctx: Context, node: str, honours_key: bool) -> None:
        call, tool = Call(node, ctx.key), node.removesuffix(".undo")
        if not (honours_key and self.effects[call]):
            self.effects[call] += 1
            if ctx.undoes:
                self.undone[Call(tool, ctx.undoes)] += 1
            if tool not in self.repeating:
                self.deeds.setdefault((root_of(ctx.run_id), node), []).append(call)

    def _duration(self) -> float:
        return self._random.random() ** 3 * LONGEST_CALL

    def _maybe_raise(self, *errors: type[Exception]) -> None:
        if self._random.random() < self.trouble:
            raise self._random.choice(errors)("trouble")
