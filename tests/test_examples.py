"""Every example runs as a script, in an empty folder, on both back ends."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.backends import Backend

EXAMPLES = Path(__file__).parents[1] / "examples"
REFUND = EXAMPLES / "refund.py"


@pytest.fixture
def python(backend: Backend, tmp_path: Path):
    (folder := tmp_path / "empty").mkdir()

    def run(*arguments: str | Path) -> str:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | backend.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_says_what_it_did(python, example: Path):
    assert python(example).strip()


def test_the_refund_runs_from_the_command_line(python, tmp_path: Path):
    ledger = tmp_path / "empty" / "ledger.jsonl"
    run = ("-m", "plait", "run", REFUND, "--id", "T-1", "--json")

    parked = json.loads(python(*run, "--input", '{"ticket": "T-1"}'))
    assert parked["status"] == "waiting"
    assert [wait["question"] for wait in parked["waits"]] == ["Refund 120?"]
    assert not ledger.exists()

    python("-m", "plait", "signal", "T-1", "approval", "true", "--by", "finance")
    ended = json.loads(python(*run))
    assert (ended["status"], ended["path"]) == ("completed", ["assess", "approval", "pay"])

    trace = python("-m", "plait", "show", "T-1")
    assert all(word in trace for word in ("assess", "finance", ended["state"]["receipt"]))

    # The script starts the same id, so it finds this run and pays nothing more.
    assert ended["state"]["receipt"] in python(REFUND)
    [payment] = map(json.loads, ledger.read_text().splitlines())
    assert (payment["amount"], payment["receipt"]) == (120, ended["state"]["receipt"])
