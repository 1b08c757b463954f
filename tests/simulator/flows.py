"""Random flows. A plan is drawn once, so the code that follows it is deterministic."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from unittest.mock import patch

from plait import CallFailed, Context
from plait.engine import flows
from plait.graph.flows import loop
from plait.store import fold_cache
from tests.simulator.world import GRACE, World

Part = Callable[[Context, str], Awaitable[str]]
"""It is given what the flow has seen so far, which goes into its calls' arguments, and adds to it.

So a flow that is fed its results in another order makes other calls, and its run stalls.
"""


@contextmanager
def flow_settings(random: Random) -> Iterator[None]:
    """Caches that may be tiny, and slices that the real clock does not cut."""
    with (
        patch.object(loop, "_SLICE", float("inf")),
        patch.object(flows, "MAX_FLOWS", random.choice([0, 1, flows.MAX_FLOWS])),
        patch.object(fold_cache, "MAX_RUNS", random.choice([1, *[fold_cache.MAX_RUNS] * 3])),
    ):
        yield


class FlowBuilder:
    def __init__(
        self, random: Random, world: World, name: Callable[[str], str], *, undoes: bool
    ) -> None:
        self._random, self._world, self._name, self._undoes = random, world, name, undoes

    def build(self, name: str, *, detour: bool = False):
        whole = self._detour() if detour else self._sequence(self._random.choice([1, 1, 2]))

        async def flow(state, ctx):
            try:
                await whole(ctx, "")
            except CallFailed:
                raise
            except Exception as error:
                self._world.wrongs.append(f"the flow {name} raised {error!r}")
            return {"notes": [name]}

        return flow

    def _part(self, depth: int) -> Part:
        simple = [self._tool] * 4 + [self._pure, self._pure, self._ask, self._sleep]
        nested = [self._gather] * 3 + [self._race] * 3 + [self._caught, self._timed] * 2
        return self._random.choice(simple + nested * (depth > 0))(depth - 1)

    def _sequence(self, depth: int) -> Part:
        parts = [self._part(depth) for _ in range(self._random.randint(1, 2))]

        async def sequence(ctx, seen):
            for part in parts:
                seen = await part(ctx, seen)
            return seen

        return sequence

    def _gather(self, depth: int) -> Part:
        branches = [
            self._sequence(depth),
            *(self._part(0) for _ in range(self._random.randint(1, 2))),
        ]
        patient = self._random.random() < 0.3

        async def gather(ctx, seen):
            order = []

            async def branch(number):
                await branches[number](ctx, seen)
                order.append(str(number))

            each = map(branch, range(len(branches)))
            for error in await asyncio.gather(*each, return_exceptions=patient):
                if error and not isinstance(error, CallFailed):
                    raise error
            return seen + "".join(order)

        return gather

    def _race(self, depth: int, between: list[Part] | None = None) -> Part:
        branches = between or [self._sequence(depth), self._part(0)]
        cancels, extra = self._random.random() < 0.8, self._sleep(0)

        async def race(ctx, seen):
            tasks = [asyncio.create_task(branch(ctx, seen)) for branch in branches]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            winner = next(task for task in tasks if task.done())
            for task in tasks if cancels else ():
                task.cancel()
            if winner is tasks[0]:  # the calls that follow then have other keys
                await extra(ctx, seen)
            return await winner + str(tasks.index(winner))

        return race

    def _detour(self) -> Part:
        """Only the order of two results that are always the same decides the key of a tool."""
        race = self._race(0, [self._pure(0, "compute"), self._pure(0, "compute")])
        tool = self._tool(0)

        async def detour(ctx, seen):
            return await tool(ctx, await race(ctx, seen))

        return detour

    def _caught(self, depth: int) -> Part:
        risky, instead = self._sequence(depth), self._random.choice([None, self._part(0)])

        async def caught(ctx, seen):
            with suppress(CallFailed):
                return await risky(ctx, seen)
            return await instead(ctx, seen + "!") if instead else seen + "!"

        return caught

    def _timed(self, depth: int) -> Part:
        slow, within = self._sequence(depth), self._random.uniform(0.01, 0.5)

        async def timed(ctx, seen):
            with suppress(TimeoutError):
                async with asyncio.timeout(within):
                    return await slow(ctx, seen)
            return seen + "t"

        return timed

    def _pure(self, depth: int, kind: str | None = None) -> Part:
        async def body(token: str, ctx: Context) -> str:
            await self._world.work(ctx)
            return token

        kinds = [{"kind": "model"}, {"kind": "compute"}, {"kind": "retrieve"}, {"read_only": True}]
        options = {"kind": kind} if kind else self._random.choice(kinds)
        return self._call(self._name("call"), body, options)

    def _tool(self, depth: int) -> Part:
        random, world, name = self._random, self._world, self._name("call")
        options = {"idempotent": random.random() < 0.3}

        async def body(token: str, ctx: Context) -> str:
            await world.act(ctx, name, honours_key=options["idempotent"])
            return token

        async def find(token: str, ctx: Context):
            return await world.find(ctx, name, token)

        async def undo(token: str, result: str, ctx: Context) -> None:
            self._expect(token, result)
            await world.act(ctx, f"{name}.undo", honours_key=False)

        if random.random() < 0.6:
            options |= {"reconcile": find, "grace": GRACE}
        if self._undoes and random.random() < 0.7:
            options["undo"] = undo
        return self._call(name, body, options)

    def _call(self, name: str, body, options: dict) -> Part:
        random = self._random
        options = options | {
            "name": name,
            "id": random.choice([None, None, None, name]),
            "attempts": random.randint(1, 3),
            "backoff": 0.02,
            "timeout": random.choice([None, None, 0.25]),
            "pool": random.choice([None, None, "other"]),
        }

        async def call(ctx, seen):
            token = f"{name} of {ctx.step} after {seen}"
            self._expect(token, await ctx.call(body, {"token": token}, **options))
            return seen

        return call

    def _ask(self, depth: int) -> Part:
        name, timeout = self._name("ask"), self._random.choice([None, 0.1, 0.4])

        async def ask(ctx, seen):
            token = f"{name} of {ctx.step} after {seen}"
            self._expect(token, await ctx.ask(name, token, answer=str, timeout=timeout))
            return seen

        return ask

    def _sleep(self, depth: int) -> Part:
        length, by_asyncio = self._random.uniform(0.01, 0.3), self._random.random() < 0.5

        async def sleep(ctx, seen):
            await (asyncio.sleep if by_asyncio else ctx.sleep)(length)
            return seen

        return sleep

    def _expect(self, token: str, result: object) -> None:
        if result != token:
            self._world.wrongs.append(f"the call {token!r} was given the result {result!r}")
