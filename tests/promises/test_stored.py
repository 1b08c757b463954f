"""What a release stored opens whole, verifies and carries on. A later format is refused."""

import asyncio
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from plait import Client, Conflict, Runtime, UnreadableLog
from plait.dispatch.sweeper import Sweeper
from plait.machine.snapshot import as_json
from plait.protocol.values import pack, unpack
from tests.promises.format1 import app
from tests.promises.stored import LOGS, includes, open_stored, publish_messages
from tests.support.messages import dead_bodies
from tests.support.shell import Shell

STORED = Path(__file__).with_name("format1")
OPEN = ("parked", "forked", "paused", "sleeping", "in-doubt", "failed", "queued", "unrouted")


@pytest.fixture(params=LOGS)
def stored(request):
    return open_stored(STORED, request)


async def test_it_opens_whole(stored):
    async with Client(**stored.settings) as client:
        assert {run.id for run in await client.runs()} == stored.expected["snapshots"].keys()
        for id, then in stored.expected["snapshots"].items():
            run = client.run(id)
            if id == "sleeping":  # its timer has come due since
                then = {**then, "status": "running"}
            assert includes(as_json(await run.snapshot()), then), id
            assert [e.hash.hex() for e in await run.events()] == stored.expected["hashes"][id]
        assert [run.id for run in await client.runs(labels={"case": "parked"})] == ["parked"]
        assert "in-doubt" in [run.id for run in await client.runs(status="in_doubt")]
        with pytest.raises(Conflict, match="erased"):
            await client.run("erased").result()


KILLED_UPGRADE = """
import os, signal, sys
from plait.cli import main
from plait.store import upgrade

def query(name, args=(), real=upgrade.Query):
    if name == "note_migration" and args == [len(upgrade.migrations())]:
        os.kill(os.getpid(), signal.SIGKILL)  # the scripts have run, and one is not yet noted
    return real(name, args)

upgrade.Query, sys.argv = query, ["plait", "db", "upgrade"]
main()
"""


@pytest.mark.parametrize("stored", ["sqlite", "postgres"], indirect=True)
def test_an_upgrade_that_is_killed_can_be_run_again(stored):
    (stored.folder / "killed.py").write_text(KILLED_UPGRADE)
    stored.shell("killed", exits=-signal.SIGKILL)
    stored.shell("plait db upgrade")
    stored.shell("plait doctor")


def test_it_verifies(stored):
    stored.shell("plait doctor")
    for run in ("finished", "parked", "forked", "in-doubt"):
        stored.shell(f"plait verify {run} --key signing.pub")


async def test_it_carries_on_and_pays_nobody_twice(stored):
    bank, before = app.Bank(), [tuple(each) for each in stored.expected["paid"]]
    async with Runtime(app.graph, app.clerk, **stored.settings, deps=bank) as runtime:
        await runtime.run("agent").signal("approval", True)
        talk = (await runtime.run("agent").result(timeout=60)).messages
        assert [each["content"] for each in talk] == ["Credit me.", "", "Credited 5.", "Done."]
        await runtime.run("finished").signal("approval", True, id="click", roles=["finance"])
        [doubt] = (await runtime.run("in-doubt").snapshot()).doubts
        assert doubt.key in dict(before).values()
        await runtime.run("in-doubt").resolve(happened=True, patch={"receipt": doubt.key})
        await runtime.run("failed").retry()
        await runtime.run("paused").resume()
        for id in ("parked", "forked", "paused", "queued", "unrouted"):
            await runtime.run(id).settled(timeout=60)
            await runtime.run(id).signal("approval", True, roles=["finance"])
        states = {id: await runtime.run(id).result(timeout=60) for id in ("finished", *OPEN)}
    for id, state in states.items():
        keys = [key for run, key in before + bank.paid if run.startswith(f"{id}::")]
        assert (keys, str(state.total), state.notes) == ([state.receipt], "19.90", state.items)
    await asyncio.to_thread(stored.shell, "plait doctor")


@pytest.mark.parametrize("stored", ["postgres"], indirect=True)
async def test_its_messages_move_their_runs(stored, monkeypatch):
    # It would find the work without them.
    monkeypatch.setattr(Sweeper, "_turn", lambda _: asyncio.Event().wait())
    async with Runtime(app.graph, **stored.settings, deps=(bank := app.Bank())) as runtime:
        broker = await publish_messages(runtime, stored)
        for id in ("queued", "unrouted"):
            assert (await runtime.run(id).settled(timeout=60)).status == "waiting"
        assert await dead_bodies(broker) == []
    assert bank.paid == []


def test_its_export_verifies_and_imports(tmp_path):
    shell = Shell(shutil.copytree(STORED, tmp_path / "stored"))
    shell("plait verify export.jsonl --key signing.pub")
    shell("plait import export.jsonl")
    then = json.loads((STORED / "sqlite.json").read_text())["snapshots"]["finished"]
    assert shell.json("plait show finished")["state"] == then["state"]


@pytest.mark.parametrize("stored", ["sqlite"], indirect=True)
def test_a_log_of_a_later_format_is_refused_untouched(stored):
    file = stored.folder / "sqlite.db"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("INSERT INTO plait_stored_migrations VALUES (99)")
    before = file.read_bytes()
    for line in ("ls", "run app.py --id parked", "worker app.py", "cancel parked", "db upgrade"):
        assert "Upgrade Plait" in stored.shell(f"plait {line}", exits=2).stderr
    assert file.read_bytes() == before


@pytest.mark.parametrize("stored", ["sqlite"], indirect=True)
async def test_a_run_of_a_later_format_is_left_alone_and_the_others_go_on(stored):
    row = "FROM plait_stored_events WHERE run = 'unrouted'"
    with closing(sqlite3.connect(stored.folder / "sqlite.db", isolation_level=None)) as database:
        [(envelope,)] = database.execute(f"SELECT envelope {row}")
        newer = pack([2, *unpack(envelope)[1:]])
        database.execute(
            "UPDATE plait_stored_events SET envelope = ? WHERE run = 'unrouted'", [newer]
        )
        async with Runtime(app.graph, **stored.settings, deps=app.Bank()) as runtime:
            await runtime.run("queued").settled(timeout=60)
            with pytest.raises(UnreadableLog, match="Upgrade Plait"):
                await runtime.run("unrouted").snapshot()
        assert list(database.execute(f"SELECT envelope {row}")) == [(newer,)]
