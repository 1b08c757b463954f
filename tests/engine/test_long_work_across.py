"""Progress, cancels and the tokens of a killed worker cross from one process to another."""

import asyncio
from pathlib import Path

import pytest

from plait.client.session import session_of
from plait.store import chunks
from tests.support.graphs import PATIENCE, reaches, results
from tests.support.processes import Workers
from tests.support.shell import Shell
from tests.support.waiting import until


@pytest.fixture
def workers(backend, tmp_path):
    app = Path(__file__).with_name("long_app.py")
    with Workers(app, tmp_path, backend.env | {"PLAIT_LEASE": "2"}) as workers:
        yield workers


async def test_long_work_in_another_process(workers, client, backend, tmp_path):
    worker = await workers.start()
    run = await client.start("jobs", {}, id="r", labels={"file": "a.mov"})
    await reaches(run, lambda s: len(s.progress) == 2)
    shown = (await asyncio.to_thread(Shell(tmp_path, backend.env), "plait show r")).stdout
    assert "progress: plain" in shown and "a.mov" in shown and "\x1b" not in shown
    await run.cancel()
    await reaches(run, lambda s: not s.progress)
    assert await results(run) == ["success"] * 2

    run = await client.start("talk", {})

    async def is_noted():
        return (await chunks.usage(session_of(client).store, run.id, "1", 1)).get("output_tokens")

    await until(is_noted)
    worker.kill()
    await workers.start()
    await run.result(PATIENCE)
    assert await results(run) == ["lost", "success"]
    used = {"input_tokens": 200, "output_tokens": 22, "cost": 222, "estimated_tokens": 10}
    assert (await run.snapshot()).usage == used
