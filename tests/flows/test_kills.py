"""Real workers die under a flow, and nobody resumes anything."""

import os
from pathlib import Path

import pytest

from plait import Client
from tests.engine.ledger import lines
from tests.engine.test_lethal_code import stall_of, supervise
from tests.support.processes import Workers
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def workers(backend, tmp_path, monkeypatch):
    # The app imports from the tests.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    app = Path(__file__).with_name("killed_app.py")
    with Workers(app, tmp_path, backend.env | {"PLAIT_LEASE": "2"}) as workers:
        yield workers


@pytest.fixture
async def client(backend):
    async with Client(**backend.settings) as client:
        yield client


@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_a_tool_that_is_cut_off_is_in_doubt_and_pays_once(client, workers, tmp_path):
    first, payer = workers.spawn("router", "wait", "model"), workers.spawn("tool")
    await first.ready()
    run = await client.start("claims", {"gated": True}, id="r")
    await until(lambda: lines(tmp_path), timeout=60)
    first.kill()
    payer.kill()
    (tmp_path / "gate").touch()
    workers.spawn()
    [doubt] = (await run.settled(60)).doubts
    assert (doubt.name, doubt.arguments) == ("pay", {"amount": 40, "hangs": True})
    await run.resolve(happened=True, result="R-1")
    assert [wait.question for wait in (await run.settled(60)).waits] == ["R-1"]
    assert lines(tmp_path) == lines(tmp_path, "assessed") == ["r"]


@pytest.mark.parametrize(
    ("backend", "harm"), [("distributed", "kill"), ("embedded", "block")], indirect=["backend"]
)
async def test_a_flow_that_harms_its_process_is_named_and_set_apart(
    client, workers, tmp_path, harm
):
    workers.env["PLAIT_LEASE"] = "1" if harm == "block" else "2"
    await workers.fork().ready()
    deadly = await client.start("claims", {"harm": harm}, id="deadly")
    assert await supervise(workers, "", lambda: stall_of(deadly)) <= 5
    assert "the flow 'settle'" in await stall_of(deadly)
    other = await client.start("claims", {}, id="other")
    assert (await other.settled(60)).status == "waiting"
    (tmp_path / "mended").touch()
    await deadly.retry()

    async def asks():
        return (await deadly.snapshot()).waits

    await until(asks, timeout=60)
    assert lines(tmp_path) == lines(tmp_path, "assessed") == ["deadly", "other"]
