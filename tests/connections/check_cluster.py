"""A URL that lists three nodes, and the death of the one in use."""

import asyncio
from contextlib import ExitStack

import pytest

from plait import END, START, Graph
from scripts.servers import RABBITMQ
from scripts.servers.base import HOST
from scripts.servers.native import RabbitMQ
from scripts.servers.programs import locate
from tests.support.backends import Backend
from tests.support.connections import works
from tests.support.graphs import State, serve
from tests.support.waiting import until


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        nodes = []
        for _ in range(3):
            nodes.append(RabbitMQ(locate(RABBITMQ), joins=nodes[0] if nodes else None))
            stack.callback(nodes[-1].remove)
            nodes[-1].start()
        yield nodes[::-1]  # the one that holds the port mapper must live


@pytest.mark.timeout(300)
async def test_runs_outlive_their_node(nodes, postgres_url, namespace):
    hosts = ",".join(f"{HOST}:{node.port}" for node in nodes)
    url = f"amqp://plait:{nodes[0].password}@{hosts}/"
    graph, calls, crashed = Graph("clustered", State), [], asyncio.Event()

    @graph.tool
    async def hold(state: State):
        calls.append(1)
        await crashed.wait()

    graph.chain(START, hold, END)
    async with serve(Backend("", postgres_url, url, namespace), graph) as runtime:
        runs = [await runtime.start(graph, {}) for _ in range(20)]
        await until(lambda: calls)
        listing = "list_connections", "port", "--no-table-headers"
        ports = await asyncio.to_thread(nodes[0].control, *listing)
        assert set(ports.split()) == {str(nodes[0].port)}
        await asyncio.to_thread(nodes[0].crash)
        crashed.set()
        runs += [await runtime.start(graph, {}) for _ in range(20)]
        await asyncio.gather(*(run.result() for run in runs))
    assert len(calls) == 40
    await works(postgres_url, url, namespace)  # a process that starts while the node is down
