"""Pydantic AI's own suite for durable engines."""

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from plait import Runtime
from plait.adapters import adopt
from plait.adapters.pydantic_ai.durability import Durability
from plait.machine.fold import Fold


class Engine:
    """It recovers a run by forking its log, in a runtime that has never seen it."""

    name = "Plait"

    def __init__(self, log):
        self._log = log

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self._graph = adopt(agent, steps={"model": {"backoff": 0}})
        async with self._runtime() as runtime:
            return await _ended(await runtime.start(self._graph, {"input": prompt}))

    async def recover(self, run, *, after=None):
        async with self._runtime() as runtime:
            first = runtime.run(run.id)
            kept = _units(run.id, await first.events())[:after]
            return await _ended(await first.fork(at=kept[-1][0]))

    def _runtime(self):
        return Runtime(self._graph, log=self._log, broker="memory://")


async def _ended(run):
    snapshot = await run.settled(20)
    assert snapshot.status == "completed", snapshot.traceback or snapshot
    units = [name for _, name in _units(run.id, await run.events())]
    return EngineRun(run.id, snapshot.state["output"], units)


def _units(id, events):
    """Each call that has succeeded, after the number of the event that says so."""
    fold, units = Fold(id), []
    for event in events:
        fold.apply(event)
        if event.type == "outcome" and "result" in event.payload:
            units.append((event.seq, event.node or fold.steps[event.step].node))
    return units


class TestPlait(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path):
        return Engine(f"sqlite:///{tmp_path / 'plait.db'}")
