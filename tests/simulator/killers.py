"""Code that kills its process: one step's body, or a routing function in one run."""

import asyncio
from collections.abc import Callable
from random import Random

from plait import Context
from tests.simulator.loop import CURRENT, VirtualLoop

MOST_DEATHS = 5
LETHAL = "lethal"  # the tenant whose routing kills


class Killer:
    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self._loop, self._random = loop, random
        self.countdown: int | None = None  # of the bodies that begin before the guilty one
        self.step: tuple[str, str] | None = None  # with its run
        self.victims: list[str] = []
        self.mended = False
        self.on_death: Callable[[], None] = lambda: None

    async def in_body(self, ctx: Context) -> None:
        if self.countdown is not None:
            if self.countdown == 0:
                self.step = (ctx.run_id, ctx.step)
            self.countdown -= 1
        if self.step == (ctx.run_id, ctx.step) and not self.mended:
            await asyncio.sleep(self._random.random() / 5)
            self._strike()
            if CURRENT.get().dead:
                raise asyncio.CancelledError

    def in_routing(self, state: dict) -> None:
        if state.get("tenant") == LETHAL:
            self._strike()

    def _strike(self) -> None:
        """It relents in the end, so that a seed in which it is never found ends too."""
        process = CURRENT.get()
        if process and not process.dead and not self.mended:
            self.victims.append(process.name)
            self.mended = len(self.victims) > MOST_DEATHS
            self._loop.kill(process)
            self.on_death()
