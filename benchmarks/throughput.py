"""Steps per second for 200 runs of 20 empty steps, alternating model and tool nodes.

    python benchmarks/throughput.py

With PLAIT_BROKER set, the router, model and tool roles are processes of their own.
"""

import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
import time
from typing import TypedDict

from plait import END, START, Client, Graph, Runtime

RUNS, STEPS = 200, 20


class State(TypedDict, total=False):
    nothing: int


async def empty(state: State) -> None:
    return None


graph = Graph("throughput", State)
nodes = [(graph.tool if n % 2 else graph.model)(empty, name=f"n{n}") for n in range(STEPS)]
graph.chain(START, *nodes, END)


async def measure(client: Client, runs: int) -> float:
    began = time.perf_counter()
    started = await asyncio.gather(*(client.start(graph) for _ in range(runs)))
    await asyncio.gather(*(run.result() for run in started))
    took = time.perf_counter() - began
    for run in started:
        assert len((await run.snapshot()).path) == STEPS
    return runs * STEPS / took


async def main(distributed: bool) -> None:
    async with Client() if distributed else Runtime(graph) as client:
        await measure(client, 1)  # every process is up, and every queue declared
        rates = sorted([await measure(client, RUNS) for _ in range(3)])
    mode = "distributed" if distributed else "embedded"
    print(f"{mode}: {rates[1]:,.0f} steps/s (median of 3; {rates[0]:,.0f} to {rates[2]:,.0f})")


if __name__ == "__main__":
    roles = ["router", "model", "tool"] if os.environ.get("PLAIT_BROKER") else []
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("PLAIT_LOG", f"sqlite:///{folder}/plait.db")
        os.environ["PLAIT_NAMESPACE"] = f"bench_{secrets.token_hex(4)}"
        command = [sys.executable, "-m", "plait", "worker", __file__, "--role"]
        workers = [subprocess.Popen([*command, role], stderr=subprocess.DEVNULL) for role in roles]
        try:
            asyncio.run(main(distributed=bool(roles)))
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
