"""How cost grows with the size of a map, and with the age of a run.

    python benchmarks/growth.py [--items 10000] [--steps 100000] [--only map|loop|chat]

Each case has a process of its own. CPU time and memory are that process's, without the servers'.
"""

import argparse
import asyncio
import multiprocessing
import os
import resource
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated, Any

from pydantic import BaseModel

from plait import END, START, Context, Graph, Runtime, add, append

Reading = tuple[float, float, float]  # wall seconds, CPU seconds, peak MiB


class State(BaseModel):
    items: list[str] = []
    sizes: Annotated[list[int], append] = []
    count: Annotated[int, add] = 0
    message: str = ""


def read() -> Reading:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        time.perf_counter(),
        time.process_time(),
        peak / 2 ** (20 if sys.platform == "darwin" else 10),
    )


async def mapping(items: int) -> list[Reading]:
    graph = Graph("map", State)

    @graph.compute
    async def measure(state: State, ctx: Context) -> dict[str, Any]:
        return {"sizes": [len(ctx.item)]}

    graph.map(START, over=lambda state: state.items, to=measure, join=END)
    graph.edge(measure, END)
    async with Runtime(graph) as runtime:
        await (await runtime.start(graph, {"items": ["warm"]})).result()
        before = read()
        run = await runtime.start(graph, {"items": [secrets.token_hex(512) for _ in range(items)]})
        assert (await run.result()).sizes == [1024] * items
        return [before, read()]


async def endless(steps: int, chat: bool) -> list[Reading]:
    """A reading after each tenth of the run. A turn of the chat is two steps."""
    graph, readings = Graph("endless", State, max_steps=None), []
    tenth, replied = steps // (20 if chat else 10), asyncio.Queue[None]()

    @graph.compute
    async def tick(state: State) -> dict[str, Any]:
        if state.count % tenth == 0:
            readings.append(read())
        if chat:
            replied.put_nowait(None)
        return {"count": 1}

    first = graph.wait("inbox", into="message", mailbox=True) if chat else tick
    graph.chain(START, *([first, tick] if chat else [tick]))
    graph.edge(tick, END, when=lambda state: state.count > 10 * tenth)
    graph.edge(tick, first)
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph)
        for turn in range(10 * tenth + 1 if chat else 0):
            await run.signal("inbox", f"message {turn}")
            await replied.get()
            await run.settled()
        await run.result()
    return readings


def child(case: Callable[..., Coroutine[Any, Any, list[Reading]]], *args: Any) -> list[Reading]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("PLAIT_LOG", f"sqlite:///{folder}/plait.db")
        os.environ["PLAIT_NAMESPACE"] = f"bench_{secrets.token_hex(4)}"
        return asyncio.run(case(*args))


def apart(*args: Any) -> list[Reading]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(child, *args).result()


def compare(what: str, one: float, other: float, unit: str) -> None:
    ratio = f"x{other / one:.2f}" if one else "too small to compare"
    print(f"  {what:12}{one:9.2f} ->{other:9.2f} {unit:4} {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="How cost grows with a map's size and a run's age."
    )
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--only", choices=["map", "loop", "chat"])
    options = parser.parse_args()
    items, steps = options.items, options.steps
    if items < 10 or steps < 20:
        parser.error("give at least 10 items and 20 steps")
    if options.only in (None, "map"):
        print(f"map: {items // 10:,} against {items:,} items of 1 KB (linear is x10)")
        (a, b), (c, d) = apart(mapping, items // 10), apart(mapping, items)
        for n, (what, unit) in enumerate([("wall", "s"), ("CPU", "s"), ("added peak", "MiB")]):
            compare(what, b[n] - a[n], d[n] - c[n], unit)
    for name in ("loop", "chat"):
        if options.only in (None, name):
            print(f"{name}: the second against the last tenth of {steps:,} steps (flat is x1)")
            _, a, b, *_, c, d = apart(endless, steps, name == "chat")
            for n, what in enumerate(["wall a step", "CPU a step"]):
                compare(what, (b[n] - a[n]) * 1e4 / steps, (d[n] - c[n]) * 1e4 / steps, "ms")
            compare("peak", b[2], d[2], "MiB")


if __name__ == "__main__":
    main()
