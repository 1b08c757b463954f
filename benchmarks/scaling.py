"""Throughput of 50 ms tools at concurrency 10, as one tool worker becomes eight in mid-load.

    python benchmarks/scaling.py [--workers 8] [--seconds 8]

The router is one process, and is not touched. The servers are those of PLAIT_LOG and PLAIT_BROKER,
or private ones. They must be on this machine, for their clock and their CPU time.
"""

import argparse
import asyncio
import os
import secrets
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import psutil

from plait import END, START, Client, Graph

TOOL, CONCURRENCY = 0.05, 10
RUNS_PER_SLOT = 3  # so that a slot always has a step waiting
SETTLE = 1.5
SERVERS = {"postgres": "PostgreSQL", "beam.smp": "RabbitMQ"}


class State(TypedDict, total=False):
    done: bool


graph = Graph("scaling", State, max_steps=None)


@graph.tool
async def call(state: State) -> None:
    await asyncio.sleep(TOOL)


graph.edge(START, call)
graph.edge(call, END, when=lambda state: state.get("done", False))
graph.edge(call, call)


def cpu_seconds(named: dict[int, str]) -> dict[tuple[str, int], float]:
    used = {}
    for process in psutil.process_iter(["name"]):
        if name := named.get(process.pid) or SERVERS.get(process.info["name"]):
            with suppress(psutil.Error):
                used[name, process.pid] = sum(process.cpu_times()[:2])
    return used


async def watch(named: dict[int, str], seconds: float) -> tuple[float, float, Counter[str]]:
    """A window of steady load: its start, its end, and the cores that each process used."""
    await asyncio.sleep(SETTLE)
    before, began = cpu_seconds(named), time.time()
    psutil.cpu_percent()
    await asyncio.sleep(seconds)
    cores: Counter[str] = Counter()
    after, ended = cpu_seconds(named), time.time()
    for (name, pid), used in after.items():
        cores[name] += (used - before.get((name, pid), 0)) / (ended - began)
    cores["whole machine"] = psutil.cpu_percent() / 100 * psutil.cpu_count()
    return began, ended, cores


async def measure(workers, settings: dict[str, str], most: int, seconds: float) -> None:
    named = {os.getpid(): "client"}

    async def add(role: str, name: str, concurrency: int = CONCURRENCY) -> None:
        named[(await workers.start(role, concurrency=concurrency)).process.pid] = name

    await asyncio.gather(add("router", "router", concurrency=64), add("tool", "tool 1"))
    async with Client(**settings) as client:
        count = most * CONCURRENCY * RUNS_PER_SLOT
        runs = await asyncio.gather(*(client.start(graph) for _ in range(count)))
        windows = [await watch(named, seconds)]
        await asyncio.gather(*(add("tool", f"tool {n}") for n in range(2, most + 1)))
        windows.append(await watch(named, seconds))
        await asyncio.gather(*(run.cancel() for run in runs))
        outcomes = [e for run in runs for e in await run.events() if e.type == "outcome"]
    if failed := sum(event.data["result"] != "success" for event in outcomes):
        sys.exit(f"{failed} attempts did not succeed, so there is no figure.")

    one, many = (sum(a <= e.time < b for e in outcomes) / (b - a) for a, b, _ in windows)
    print(f"{'tool workers':<16}{1:>8}{most:>8}")
    print(f"{'steps/s':<16}{one:>8,.0f}{many:>8,.0f}")
    print(f"{'with no overhead':<16}{CONCURRENCY / TOOL:>8,.0f}{most * CONCURRENCY / TOOL:>8,.0f}")
    print(f"\ncores used, of {psutil.cpu_count()}")
    for name in sorted(windows[1][2], key=str.lower):
        print(f"{name:<16}" + "".join(f"{cores[name]:>8.2f}" for _, _, cores in windows))
    print(f"\n{many / (one * most):.0%} of linear ({many / one:.2f} times one worker's rate)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=8, help="tool workers in the second window")
    parser.add_argument("--seconds", type=float, default=8, help="the length of each window")
    options = parser.parse_args()
    if options.workers < 2 or not 1 <= options.seconds <= 600:
        parser.error("give at least 2 workers, and 1 to 600 seconds")

    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from scripts.servers import POSTGRES, RABBITMQ, provide
    from tests.support.backends import Backend, delete_queues, drop_schema
    from tests.support.processes import Workers

    with provide(POSTGRES) as log, provide(RABBITMQ) as broker, tempfile.TemporaryDirectory() as at:
        backend = Backend("distributed", log, broker, f"bench_{secrets.token_hex(4)}")
        workers = Workers(Path(__file__).resolve(), Path(at), backend.env)
        try:
            asyncio.run(measure(workers, backend.settings, options.workers, options.seconds))
        finally:
            for worker in workers.started:
                worker.kill()
            delete_queues(broker, backend.namespace)
            drop_schema(log, backend.namespace)


if __name__ == "__main__":
    main()
