import os
from pathlib import Path

import pytest

from tests.chat.support import Node
from tests.support.npm import install

HERE = Path(__file__).parent
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"


@pytest.fixture(scope="session")
def node_process():
    """A function that gives one Node for many tests, and another if that was left in a command."""
    install(HERE)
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
