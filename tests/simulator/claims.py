"""Steps whose task fails, and a watch for claims that a live process holds and does not work on."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from plait.engine.worker import Worker
from plait.store import sweeps
from plait.store.store import Store
from tests.simulator.fakes import FakeError, Servers
from tests.simulator.loop import Process
from tests.simulator.world import World


@contextmanager
def failing_tasks(servers: Servers, world: World) -> Iterator[None]:
    """As by a bug in Plait: once a step is claimed, or once its body has ended."""

    def failing(method):
        async def instead(worker, turn, *args):
            if servers.chance(servers.weather.bug):
                world.returned.pop((turn.ctx.run_id, turn.ctx.step, turn.ctx.attempt), None)
                raise FakeError("a bug")
            await method(worker, turn, *args)

        return instead

    with patch.multiple(Worker, _attempt=failing(Worker._attempt), _finish=failing(Worker._finish)):
        yield


async def idle_claim(servers: Servers, world: World, processes: list[Process], most: float) -> str:
    """Returns once one has been idle for `most` seconds in which it could have been given up."""
    log, idle_since = Store(servers.store, "watch"), {}
    while True:
        await asyncio.sleep(most / 10)
        now, before, idle_since = servers.loop.time(), idle_since, {}
        if now < max(servers.down_until, servers.refusing_until):
            continue
        for name in [
            each.name for each in processes if not (each.dead or each.frozen or each.exited)
        ]:
            for run, step in await sweeps.held_by(log, name):
                if not world.running[name, run, step.id]:
                    claim = (name, run, step.id, step.turn)
                    idle_since[claim] = before.get(claim, now)
                    if now - idle_since[claim] > most:
                        return f"{name} holds step {step.id} of {run}, and is not working on it"
