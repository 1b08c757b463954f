"""Time an agent alone and adopted, and weigh what is stored. Its model and its tool are instant."""

import argparse
import asyncio
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from benchmarks.compare.stores import stored_bytes
from plait import Runtime
from plait.adapters import adopt

FRAMEWORKS = {
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents",
}


class Sample(NamedTuple):
    seconds: float
    stored: int = 0  # beyond an empty database


Way = Callable[[ModuleType, int, Path], Awaitable[Sample]]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def alone(framework: ModuleType, turns: int, file: Path) -> Sample:
    return Sample(await timed(framework.native(*framework.build(turns))))


async def adopted(framework: ModuleType, turns: int, file: Path) -> Sample:
    agent, input = framework.build(turns)
    graph, log = adopt(agent, name="agent"), f"sqlite:///{file}"
    async with Runtime(graph, log=log, broker="memory://") as runtime:
        empty = stored_bytes(log)

        async def run() -> None:
            await (await runtime.start(graph, {"input": input})).result()

        seconds = await timed(run())
    return Sample(seconds, stored_bytes(log) - empty)


async def checkpointed(framework: ModuleType, turns: int, file: Path) -> Sample:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    agent, input = framework.build(turns)
    async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous = FULL")
        empty, saving = stored_bytes(f"sqlite:///{file}"), agent.copy({"checkpointer": saver})
        thread = {"configurable": {"thread_id": "1"}}
        seconds = await timed(saving.ainvoke(input, thread, durability="sync"))
    return Sample(seconds, stored_bytes(f"sqlite:///{file}") - empty)


def measure(framework: ModuleType, way: Way, turns: int) -> Sample:
    with tempfile.TemporaryDirectory(prefix="plait-") as folder:
        return asyncio.run(way(framework, turns, Path(folder) / "log.db"))


def report(name: str, turns: int, rounds: int) -> None:
    sample = partial(measure, importlib.import_module(f"benchmarks.adopted.on_{name}"))
    ways: dict[str, Way] = {"alone": alone, "adopted": adopted}
    if name == "langgraph":
        ways["on its own checkpointer"] = checkpointed
    small = {label: sample(way, turns // 10) for label, way in ways.items()}  # also a warm-up
    taken = [{label: sample(way, turns) for label, way in ways.items()} for _ in range(rounds)]
    for label in ways:
        ms = statistics.median(each[label].seconds for each in taken) * 1000 / turns
        more = statistics.median(each[label].seconds - each["alone"].seconds for each in taken)
        cells = [f"{FRAMEWORKS[name]}, {label}", f"{ms:.1f}", "", "", ""]
        if stored := taken[-1][label].stored:
            growth = stored / max(small[label].stored, 1)
            cells[2:] = f"{more * 1000 / turns:.1f}", f"{stored / 1e6:.2f}", f"{growth:.1f}"
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adopted", description=__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.turns < 10 or options.rounds < 1:
        parser.error("it needs at least 10 turns and 1 round")
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    print(
        "| | ms a turn | ms more than alone | MB stored | Times what a tenth of the turns store |"
    )
    print("|---|--:|--:|--:|--:|")
    for name in options.frameworks:
        report(name, options.turns, options.rounds)


if __name__ == "__main__":
    main()
