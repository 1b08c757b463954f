"""Chunks and interruptions cross from one process to another."""

import asyncio
from pathlib import Path

import pytest

from tests.support.graphs import PATIENCE, logged
from tests.support.processes import Workers
from tests.support.shell import Shell
from tests.support.waiting import until

APP = Path(__file__).with_name("streaming_app.py")
FIRST = "Once \x1b[2J"


@pytest.fixture
def workers(backend, tmp_path):
    with Workers(APP, tmp_path, backend.env | {"PLAIT_LEASE": "2"}) as workers:
        yield workers


async def first_chunk(run):
    async with asyncio.timeout(PATIENCE):
        return await anext(item async for item in run.follow() if item.type == "chunk")


async def test_a_cancel_interrupts_a_model_in_another_process(workers, client):
    await workers.start()
    run = await client.start("talk", {})
    assert (await first_chunk(run)).value == FIRST
    await run.cancel()
    [outcome] = await until(lambda: logged(run, "outcome"))
    assert outcome.data["result"] == "interrupted"
    assert outcome.payload == {"streamed": FIRST, "incomplete": True}


async def test_a_killed_model_keeps_its_text_and_starts_afresh(workers, client, backend, tmp_path):
    worker = await workers.start()
    run = await client.start("talk", {}, id="r")
    await first_chunk(run)
    worker.kill()
    shell = Shell(tmp_path, backend.env)
    carried_on = await asyncio.to_thread(shell, f"plait run {APP} --id r")
    lost, _ = await logged(run, "outcome")
    assert lost.data["result"] == "lost"
    assert lost.payload == {"streamed": FIRST, "incomplete": True}

    followed = shell("plait show r --follow")
    for shown in (carried_on.stderr, followed.stderr):
        assert "\x1b" not in shown
        assert [line.strip() for line in shown.splitlines() if line.strip()[:1] in ("┌", "│")] == [
            "┌ talk (step 1), attempt 1",
            "│ Once \\x1b[2J",
            "┌ talk (step 1), attempt 2",
            "│ Once \\x1b[2Jupon",
            "│ a time",
        ]
    assert 'streamed, incomplete: "Once \\u001b[2J"' in followed.stdout
    assert 'model: "fake"' in followed.stdout
    assert "bulky" not in followed.stdout
    assert "bulky" in shell("plait show r --full").stdout
