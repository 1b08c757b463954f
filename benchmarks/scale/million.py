"""Memory and time over a million steps in one embedded runtime: the last tenth against the second.

Half of the steps are in chats that never end and keep a bounded state, and half in short runs, so
that a leak shows whether it is by the step or by the run.
"""

import asyncio
import time
from collections.abc import Iterator
from statistics import median

import psutil

from benchmarks.compare.sites import Site
from plait import Run

from .figures import Figure, ratio
from .graphs import TURN, Counter, endless
from .rig import Mode, Rig
from .roles import megabytes, serve
from .work import MANY, many_runs, require

CHATS = 50


def measure(rig: Rig) -> Iterator[Figure]:
    pairs = max(1, rig.size(1_000_000) // 10 // (TURN + MANY.steps))  # in each tenth
    chats = min(CHATS, pairs)
    turns = pairs // chats
    steps = turns * chats * (TURN + MANY.steps)
    memory, seconds = zip(*rig.measure(Mode.SQLITE, tenths, chats, turns), strict=True)
    yield ratio(f"memory over {10 * steps:,} steps", memory[1], memory[-1], "MB", at_most=1.1)
    yield Figure("highest tenth", max(memory), "MB", " ".join(f"{each:.0f}" for each in memory))
    yield ratio("throughput", steps / seconds[1], steps / seconds[-1], "steps/s")


async def tenths(site: Site, chats: int, turns: int) -> list[tuple[float, float]]:
    """The median memory and the seconds of each tenth."""
    async with serve(site) as service:
        runs = [await service.client.start(endless) for _ in range(chats)]
        readings = []
        for tenth in range(10):
            began, memory = time.perf_counter(), []
            for turn in range(tenth * turns + 1, (tenth + 1) * turns + 1):
                short = many_runs(service.client, chats)
                await asyncio.gather(short, *(speak(run, turn) for run in runs))
                memory.append(megabytes(psutil.Process()))
            readings.append((median(memory), time.perf_counter() - began))
        return readings


async def speak(run: Run[Counter], turn: int) -> None:
    await run.signal("inbox", str(turn))
    state = (await run.settled()).state
    expected = {"message": str(turn), "ticks": turn * (TURN - 1)}
    require(state == expected, f"Expected {expected}; got {state}.")
