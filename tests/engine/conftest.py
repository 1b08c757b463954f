from pathlib import Path

import pytest

from plait import Client
from tests.support.processes import Workers


@pytest.fixture
def workers(backend, tmp_path):
    env = backend.env | {"PLAIT_LEASE": "2"}
    with Workers(Path(__file__).with_name("app.py"), tmp_path, env) as workers:
        yield workers


@pytest.fixture
async def client(backend):
    async with Client(**backend.settings) as client:
        yield client
