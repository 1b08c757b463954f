"""What an operator does to an agent's run that the first release left with a doubt."""

import os
import shutil
import subprocess
import sys

import pytest

from plait import Runtime
from plait.agents import conversation
from tests.promises import old_clerk, release
from tests.support.waiting import until


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("old")
    env = os.environ | release.unpack(source)
    command = [sys.executable, old_clerk.__file__, f"sqlite:///{folder}/log.db"]
    subprocess.run(command, env=env, check=True, timeout=120)
    return folder


@pytest.fixture
def log(recorded, tmp_path):
    return f"sqlite:///{shutil.copytree(recorded, tmp_path / 'copy')}/log.db"


async def test_a_cancelled_run_keeps_what_is_known_of_its_calls(log):
    async with Runtime(old_clerk.clerk([]), log=log) as runtime:
        run = runtime.run("cancelled")
        await run.resolve(happened=True, result="Shipped.")

        async def is_converted():
            return any(event.type == "conversion" for event in await run.events())

        await until(is_converted)
        refund, ship = (each["content"] for each in (await conversation(run))[2:])
    assert "before it started" in refund
    assert "Shipped." in ship


async def test_a_migrated_run_can_be_answered_and_resolved(log):
    graph = old_clerk.clerk(effects := [], version="2")
    async with Runtime(graph, log=log) as runtime:
        before = await runtime.run("parked").snapshot()
        run = await runtime.run("parked").migrate(graph)
        await run.resolve(before.doubts[0].id, happened=True, result="Shipped.")
        await run.signal("approval", True, step=before.waits[0].step)
        refund, ship = (each["content"] for each in (await run.result(30)).messages[2:4])
    assert (effects, refund) == (["refund"], "Refunded.")
    assert "Shipped." in ship
