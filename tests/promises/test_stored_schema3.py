"""Flows, agents in rounds, files, keyed waits, tenants and marks, as schema 3 stored them."""

import asyncio
import shutil
from pathlib import Path

import pytest

from plait import Client, Runtime
from plait.dispatch.sweeper import Sweeper
from plait.machine.snapshot import as_json
from tests.promises import release
from tests.promises.schema3 import app
from tests.promises.stored import LOGS, includes, open_stored, publish_messages
from tests.support.messages import dead_bodies
from tests.support.shell import Shell

STORED = Path(__file__).with_name("schema3")


@pytest.fixture(params=LOGS)
def stored(request):
    return open_stored(STORED, request)


async def test_it_opens_whole(stored):
    async with Client(**stored.settings) as client:
        assert {run.id for run in await client.runs()} >= stored.expected["snapshots"].keys()
        for id, then in stored.expected["snapshots"].items():
            run = client.run(id)
            assert includes(as_json(await run.snapshot()), then), id
            assert [e.hash.hex() for e in await run.events()] == stored.expected["hashes"][id]
        assert "parked" in [run.id for run in await client.runs(tenant="acme")]
        photo = stored.expected["snapshots"]["finished"]["state"]["photo"]
        assert await client.read(photo) == b"not a real photo"


async def test_it_carries_on_and_pays_nobody_twice(stored):
    bank, before = app.Bank(), [tuple(each) for each in stored.expected["paid"]]
    async with Runtime(app.graph, app.clerk, **stored.settings, deps=bank) as runtime:
        await runtime.run("agent").signal("approval", True)
        assert (await runtime.run("agent").result(60)).answer == "Done."
        await runtime.run("in-doubt").resolve(happened=True, result=dict(before)["in-doubt"])
        for id in ("parked", "marked", "queued", "unrouted"):
            await runtime.run(id).settled(60)
            await runtime.run(id).signal("approval", True)
        [doubt] = (await runtime.run("marked").settled(60)).doubts
        assert "restore" in doubt.cause
        await runtime.run("marked").resolve(happened=False)
        for id in ("scanning", "marked", "queued", "unrouted"):
            await runtime.run(id).signal("scan", "A mug.", key="mug.png")
        for id in ("finished", "in-doubt", "scanning", "parked", "marked", "queued", "unrouted"):
            state = await runtime.run(id).result(60)
            keys = [key for run, key in before + bank.paid if run == id]
            assert (keys, state.scanned) == ([state.receipt], "A mug.")
    for line in ("doctor", "verify finished --key signing.pub"):
        await asyncio.to_thread(stored.shell, f"plait {line}")


@pytest.mark.parametrize("stored", ["postgres"], indirect=True)
async def test_its_messages_move_their_runs(stored, monkeypatch):
    monkeypatch.setattr(Sweeper, "_turn", lambda _: asyncio.Event().wait())  # it needs no messages
    async with Runtime(app.graph, **stored.settings, deps=app.Bank()) as runtime:
        broker = await publish_messages(runtime, stored)
        for id in ("queued", "unrouted"):
            assert (await runtime.run(id).settled(60)).status == "waiting"
        assert await dead_bodies(broker) == []


def test_its_export_verifies_and_imports(tmp_path):
    shell = Shell(shutil.copytree(STORED, tmp_path / "stored"))
    shell("plait verify export.jsonl --key signing.pub")
    shell("plait import export.jsonl")
    assert shell.json("plait show finished")["state"]["scanned"] == "A mug."


@pytest.mark.parametrize("commit", release.RELEASES)
def test_an_earlier_release_refuses_it_and_says_why(commit, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    shell = Shell(folder, release.unpack(tmp_path / "release", commit))
    for line in ("ls --log sqlite:///sqlite.db --namespace stored", "import export.jsonl"):
        assert "Upgrade Plait" in shell(f"plait {line}", exits=2).stderr
