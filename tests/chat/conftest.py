import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.chat.support import Node

HERE = Path(__file__).parent
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"


def install_client():
    [(name, version)] = json.loads((HERE / "package.json").read_text())["dependencies"].items()
    done = HERE / "node_modules" / f".installed-{version}"
    with open(HERE / "package.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the tests run in several processes
        if not done.exists():
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options], cwd=HERE, check=True, timeout=200)
            done.write_text(name)


@pytest.fixture(scope="session")
def node_process():
    """A function that gives one Node for many tests, and another if that was left in a command."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.fail("These tests run AG-UI's own client. Install Node 20 or later, with npm.")
    install_client()
    started = []

    def current():
        if not started or started[-1].busy:
            started.append(Node(HERE / "front_end.mjs"))
        return started[-1]

    yield current
    for each in started:
        each.stop()


@pytest.fixture
def node(node_process):
    return node_process()


@pytest.fixture
def settings(tmp_path):
    return {"log": f"sqlite:///{tmp_path / 'plait.db'}"}
