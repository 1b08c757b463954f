"""What idle followers cost, how soon a token reaches one, and which queues old versions leave."""

import asyncio
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median, quantiles
from typing import Any

from benchmarks.compare.sites import Site
from plait import END, START, Client, Graph, Run, Runtime
from plait.client.session import session_of
from tests.support.backends import queues

from .crowds import start_all, until_quiet
from .figures import Figure
from .graphs import TOKENS, Parked, speech, wake
from .rig import Mode, Rig
from .roles import Role
from .work import require

SPEECHES = 10
LEASE = 2.0  # a fifth of the default, and so is the time that an unused queue is given


def measure(rig: Rig) -> Iterator[Figure]:
    seconds = min(10.0, max(1.0, 100 * rig.scale))
    for mode in Mode.SQLITE, Mode.DISTRIBUTED:
        yield from rig.measure(mode, follow, mode, rig.size(1000), rig.size(SPEECHES), seconds)
    yield rig.measure(Mode.DISTRIBUTED, retire, rig.size(30))


async def follow(site: Site, mode: Mode, count: int, speeches: int, seconds: float) -> list[Figure]:
    """The followers are in this process, and the steps run in others."""
    with ExitStack() as stack:
        for name in "router", "wait", "model":
            stack.callback(Role(name, site).stop, signal.SIGKILL)
        async with Client() as client, asyncio.TaskGroup() as tasks:
            runs, begun, waits = await start_all(client, speech, {}, count), set(), []
            await until_quiet(client)
            followers = [tasks.create_task(listen(run, begun, waits)) for run in runs]
            while len(begun) < count:
                await asyncio.sleep(0.1)
            await asyncio.sleep(seconds / 5)  # for the last of them to come to rest
            rate = await queries_in(client, seconds) / seconds
            for run, follower in zip(runs[:speeches], followers, strict=False):
                await run.signal("cue", "go")
                await follower
            for follower in followers:
                follower.cancel()
    require(len(waits) == speeches * TOKENS, f"{len(waits)} of {speeches * TOKENS} tokens came.")
    detail = f"of {len(waits)}; median {median(waits):.0f} ms, slowest {max(waits):.0f} ms"
    late = quantiles(waits, n=100, method="inclusive")[-1]
    return [
        Figure(f"{count:,} idle followers, {mode}", rate, "query/s", at_most=50),
        Figure(f"a token among them, 99th percentile, {mode}", late, "ms", detail, at_most=100),
    ]


async def listen(run: Run[Any], begun: set[str], waits: list[float]) -> None:
    async for item in run.follow():
        begun.add(run.id)
        if item.type == "chunk":
            waits.append(1000 * (time.time() - item.value))


async def queries_in(client: Client, seconds: float) -> int:
    database, asked = session_of(client).store.database, []
    fetch = database.fetch

    async def counted(name: str, *args: Any, where: str = "") -> Any:
        asked.append(name)
        return await fetch(name, *args, where=where)

    database.fetch = counted
    await asyncio.sleep(seconds)
    database.fetch = fetch
    return len(asked)


def version(number: int) -> Graph[Parked]:
    graph = Graph("retired", Parked, version=str(number))
    steps = graph.model(wake, name="think"), graph.wait("cue", into="answer"), graph.tool(wake)
    graph.chain(START, *steps, END)
    return graph


async def retire(site: Site, versions: int) -> Figure:
    """Each version leaves a parked run behind, and then only the last is served."""

    def count() -> int:
        return len(queues(site.broker, site.namespace))

    graphs, needed = [version(number) for number in range(versions)], 5
    async with Runtime(*graphs) as runtime:
        for graph in graphs:
            await (await runtime.start(graph, {})).settled()
        before = await asyncio.to_thread(count)
    async with Runtime(graphs[-1], lease=LEASE):
        began = time.monotonic()
        while (left := await asyncio.to_thread(count)) > needed and time.monotonic() < began + 120:
            await asyncio.sleep(0.5)
    detail = f"of {before}, after {time.monotonic() - began:.0f} s with a lease of {LEASE:g} s"
    return Figure(f"queues left by {versions} versions", left, "", detail, at_most=needed)
