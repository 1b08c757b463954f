import asyncio

import pytest

from plait.dispatch.brokers import make_broker


@pytest.fixture
async def connect(namespace):
    """Opens brokers, and afterwards checks that closing them leaves no task behind."""
    brokers = []

    async def connect(url, namespace=namespace):
        brokers.append(broker := make_broker(url, namespace))
        await broker.open()
        return broker

    yield connect
    for broker in brokers:
        await broker.close()
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        _, pending = await asyncio.wait(others, timeout=5)
        assert not pending
