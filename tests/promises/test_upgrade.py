"""Each release, taken from history, stores runs that this code then finishes with no repeat."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from plait import Client, Runtime
from tests.promises import old_shop, release
from tests.support.shell import Shell
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
KEYS = {"signing_key": "signing.pem", "encryption_key": "encryption.keys"}


@pytest.fixture(scope="module", params=release.RELEASES)
def old(request, tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp("release"), request.param)


@contextmanager
def process(shell: Shell, *arguments):
    env = os.environ | shell.env
    with subprocess.Popen([sys.executable, *arguments], env=env, stdout=subprocess.PIPE) as started:
        try:
            yield started
        finally:
            started.kill()


async def test_runs_in_every_state_are_finished(old, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {f"PLAIT_{name.upper()}": file for name, file in KEYS.items()}
    then, now = Shell(tmp_path, backend.env | keys | old), Shell(tmp_path, backend.env | keys)
    for line in ("keygen -o signing", "encryption new encryption.keys"):
        Shell(tmp_path, old)(f"plait {line}")
    with process(then, old_shop.__file__) as worker:
        assert worker.stdout.readline() == b"ready\n"
    then("plait export finished -o export.jsonl")

    now("plait db upgrade")
    assert "Upgrade Plait" in then("plait ls", exits=2).stderr
    Path("mended").touch()
    async with Runtime(old_shop.shop, old_shop.clerk, **backend.settings, **KEYS, lease=2) as rt:
        await rt.run("failed").retry()
        [doubt] = (await rt.run("in-doubt").snapshot()).doubts
        await rt.run("in-doubt").resolve(happened=True, patch={"receipt": doubt.key})
        for case in ("parked", "in-a-map"):
            await rt.run(case).settled(60)
            await rt.run(case).signal("approval", True)
        [doubt] = (await rt.run("agent").settled(60)).doubts
        assert doubt.arguments == {"order": "slow"}
        await rt.run("agent").resolve(happened=True, result="Credited slow.")
        said = [each["content"] for each in (await rt.run("agent").result(60)).messages]
        states = {case: await rt.run(case).result(60) for case in old_shop.CASES}
        for run in map(rt.run, (*old_shop.CASES, "agent")):
            await until(lambda run=run: is_sealed(run))

    assert said[2] == "Credited quick." and "Credited slow." in said[3] and said[4] == "Done."
    expected = [(case, what) for case in old_shop.CASES for what in (*"abcde", "pay")]
    expected += [("agent", "quick"), ("agent", "slow")]
    assert Counter((run, what) for run, what, _ in old_shop.ledger()) == Counter(expected)
    for case, state in states.items():
        assert state.packed == [*"abcde"] and [case, "pay", state.receipt] in old_shop.ledger()
    now("plait doctor")
    for what in ("in-a-child", "agent", "export.jsonl"):
        now(f"plait verify {what} --key signing.pub")
    elsewhere = Shell(tmp_path, {"PLAIT_LOG": "sqlite:///elsewhere.db"})
    elsewhere("plait import export.jsonl")
    assert elsewhere.json("plait show finished")["state"]["receipt"] == states["finished"].receipt


async def is_sealed(run) -> bool:
    return (await run.events())[-1].type == "seal"


async def test_an_old_worker_can_drain_after_the_upgrade(old, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ledger").touch()
    then, app = Shell(tmp_path, backend.env | old), f"{old_shop.__file__}:payout"
    run = ("--id", "r", "--input", '{"case": "in-a-child"}')
    with process(then, "-m", "plait", "run", app, *run) as worker:
        await until(old_shop.ledger)
        Shell(tmp_path, backend.env)("plait db upgrade")
        worker.send_signal(signal.SIGTERM)
        Path("mended").touch()
        await asyncio.to_thread(worker.wait, 60)
    async with Client(**backend.settings) as client:
        outcomes = [each for each in await client.run("r").events() if each.type == "outcome"]
    assert [each.data["result"] for each in outcomes] == ["success"]


def test_its_examples_still_run(old, tmp_path):
    """Those that have not changed since are run with today's."""
    examples = sorted((Path(old["PYTHONPATH"]).parent / "examples").glob("*.py"))
    assert len(examples) > 10
    for example in examples:
        today = ROOT / "examples" / example.name
        if not today.exists() or today.read_bytes() != example.read_bytes():
            (folder := tmp_path / example.stem).mkdir()
            command = [sys.executable, example]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=90)
            assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
