from contextlib import AsyncExitStack

import pytest

from plait.dispatch.connection import Connection
from plait.settings import Settings


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'plait.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def connect(url, namespace):
    """Opens a log with connections of its own, as another process would."""
    async with AsyncExitStack() as stack:

        async def connect(name=namespace):
            connection = Connection.of(Settings.read(url, namespace=name))
            await connection.open()
            stack.push_async_callback(connection.close)
            return connection.store

        yield connect


@pytest.fixture
async def log(connect):
    return await connect()
