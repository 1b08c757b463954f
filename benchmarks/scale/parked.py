"""What parked runs cost the roles, and how soon answers and timers wake them."""

import asyncio
import random
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.compare.sites import Site
from plait import Client

from .crowds import results, start_all, until_quiet
from .figures import Figure, ratio
from .graphs import question, timer
from .rig import Mode, Rig
from .roles import Service, cpu_seconds, megabytes, serve
from .work import require

ANSWERS = 100


def measure(rig: Rig) -> Iterator[Figure]:
    runs, idle = rig.size(100_000), min(10.0, max(1.0, 100 * rig.scale))
    with rig.site(Mode.DISTRIBUTED) as site:
        before = rig.run(site, start_up, rig.rounds)
        empty, figures, rate = rig.run(site, park, runs, idle)
        yield from figures
        after = rig.run(site, start_up, rig.rounds)
        yield ratio(f"start-up, none -> {runs:,} parked", before, after, "s", at_most=1.1)
        yield from rig.run(site, restart, empty, idle, rig.size(10_000), rate)


async def start_up(site: Site, rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        async with serve(site) as service:
            seconds.append(service.start_up)
    return median(seconds)


async def park(site: Site, runs: int, idle: float) -> tuple[list[float], list[Figure], float]:
    """Each role's empty memory, the figures of the roles that did the parking, and their rate."""
    async with serve(site) as service:
        empty = [megabytes(role.process) for role in service.roles]
        began = time.perf_counter()
        await start_all(service.client, question, {}, runs)
        await until_quiet(service.client)
        rate = runs / (time.perf_counter() - began)
        waiting = len(await service.client.runs(status="waiting"))
        require(waiting == runs, f"{waiting} of {runs} runs are parked.")
        figures = await at_rest(service, f"after parking {runs:,}", empty, idle)
        return empty, [Figure("parking", rate, "runs/s"), *figures], rate


async def restart(
    site: Site, empty: list[float], idle: float, timers: int, rate: float
) -> list[Figure]:
    async with serve(site) as service:
        figures = await at_rest(service, "restarted", empty, idle)
        return [*figures, await answer(service.client), *await ring(service.client, timers, rate)]


async def at_rest(service: Service, when: str, empty: list[float], idle: float) -> list[Figure]:
    await asyncio.sleep(idle / 5)  # for the last acknowledgements
    before = [cpu_seconds(role.process) for role in service.roles]
    await asyncio.sleep(idle)
    memory, cpu = [], []
    for role, base, used in zip(service.roles, empty, before, strict=True):
        name, share = f"{role.name} {when}", (cpu_seconds(role.process) - used) / idle
        memory.append(ratio(f"memory, {name}", base, megabytes(role.process), "MB", at_most=1.1))
        cpu.append(Figure(f"idle CPU, {name}", 100 * share, "%", f"over {idle:g} s", at_most=1))
    return memory + cpu


async def answer(client: Client) -> Figure:
    """From before the call of `signal` to the next body, for runs that no role has in its cache."""
    parked, waits = await client.runs(status="waiting"), []
    for info in random.sample(parked, min(ANSWERS, max(1, len(parked) // 10))):
        run, sent = client.run(info.id), time.time()
        await run.signal("approval", info.id)
        state = dict(await run.result())
        require(state["answer"] == info.id and state["woke"] > sent, "An answer went astray.")
        waits.append(1000 * (state["woke"] - sent))
    detail = f"of {len(waits)}; the slowest took {max(waits):.0f} ms"
    return Figure("answer to next step, median", median(waits), "ms", detail, at_most=50)


async def ring(client: Client, timers: int, rate: float) -> list[Figure]:
    due = time.time() + 2 + 2 * timers / rate
    runs = await start_all(client, timer, {"due": due}, timers)
    await until_quiet(client)
    require(time.time() < due, "The timers were due before all of them were set.")
    await asyncio.sleep(due - time.time())
    late = [state.woke - due for state in await results(runs)]
    fired = sum(seconds >= 0 for seconds in late)
    require(fired == timers, f"{timers - fired} timers fired early.")
    return [
        Figure("timers due at once that fired", fired, "", at_least=timers),
        Figure("the last of them, after", max(late), "s", f"the first after {min(late):.2f} s"),
    ]
