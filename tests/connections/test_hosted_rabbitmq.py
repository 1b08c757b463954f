"""Connection limits, and the permissions in the manual. The cases share one server."""

import asyncio
import shlex
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest
from yarl import URL

from plait.cli.startup import enter_when_up
from plait.dispatch.brokers import make_broker
from plait.dispatch.brokers.base import BrokerRefused
from plait.health import Health
from plait.protocol.errors import InvalidSetting
from scripts.servers import RABBITMQ
from scripts.servers.base import HOST, USER
from scripts.servers.native import RabbitMQ
from scripts.servers.programs import locate
from tests.support.backends import Backend
from tests.support.connections import works
from tests.support.graphs import PATIENCE, serve, single
from tests.support.messages import dead_bodies, receive
from tests.support.waiting import until

NODE_LIMIT = 6


def documented():
    lines = (Path(__file__).parents[2] / "docs/servers.md").read_text().splitlines()
    [line] = [each for each in lines if each.startswith("rabbitmqctl set_permissions")]
    return dict(zip(("configure", "write", "read"), shlex.split(line)[-3:], strict=True))


@pytest.fixture(scope="module")
def server():
    server = RabbitMQ(locate(RABBITMQ))
    server.settings = {"connection_max": NODE_LIMIT}
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
def put(server, namespace):
    base = f"http://{HOST}:{server.management_port}/api/"
    with httpx.Client(base_url=base, auth=(USER, server.password), trust_env=False) as api:
        yield lambda path, **body: api.put(
            path.replace("*", namespace), json=body
        ).raise_for_status()


@pytest.fixture
def url(server, put, namespace):
    put("vhosts/*")
    put("users/*", password="hunter2", tags="")
    put("permissions/*/*", **documented())
    return str(URL(server.url).with_user(namespace).with_password("hunter2").with_path(namespace))


async def test_the_manuals_permissions_are_enough(url, namespace, tmp_path):
    await works(f"sqlite:///{tmp_path}/plait.db", url, namespace)
    broker = make_broker(url, namespace)
    await broker.open()
    try:
        await broker.publish("q", b"bad")
        await (await receive(broker.subscribe("q"))).dead_letter()
        assert await until(lambda: dead_bodies(broker)) == [b"bad"]
        await until(broker.count_dead_letters)
        await broker.drop_dead_letters(lambda _: True)
        await broker.purge("q")
    finally:
        await broker.close()


@pytest.mark.parametrize("right", ["configure", "write", "read"])
async def test_each_of_the_manuals_permissions_is_needed(url, put, namespace, tmp_path, right):
    put("permissions/*/*", **documented() | {right: "^$"})
    with pytest.raises(BrokerRefused, match="lack of permission"):
        await works(f"sqlite:///{tmp_path}/plait.db", url, namespace)


async def test_a_wrong_virtual_host_is_still_final(url, namespace):
    with pytest.raises(InvalidSetting, match="refused the virtual host"):
        await make_broker(f"{url}-absent", namespace).open()


@pytest.mark.parametrize(
    ("whose", "limit"), [("virtual host", 0), ("virtual host", 1), ("user", 1), ("node", None)]
)
async def test_a_connection_limit_is_named_and_waited_out(
    url, put, namespace, tmp_path, whose, limit
):
    graph, _ = single(lambda: None)
    runtime = serve(Backend("", f"sqlite:///{tmp_path}/plait.db", url, namespace), graph)
    path = f"{'user' if whose == 'user' else 'vhost'}-limits/*/max-connections"
    stop, starting = asyncio.Event(), Health()
    async with AsyncExitStack() as stack, AsyncExitStack() as others:
        if whose == "node":
            with pytest.raises(BrokerRefused, match="connection_max"):
                for _ in range(NODE_LIMIT + 2):
                    other = make_broker(url, namespace)
                    others.push_async_callback(other.close)
                    await asyncio.wait_for(other.open(), PATIENCE)
        else:
            put(path, value=limit)
        entering = asyncio.create_task(enter_when_up(stack, runtime, stop, starting=starting))
        stack.callback(stop.set)
        await until(lambda: starting.problem or entering.done())
        assert starting.problem == f"the broker refuses a connection, being at the {whose}'s limit"
        put(path, value=100)
        await others.aclose()
        assert await asyncio.wait_for(entering, PATIENCE)
        await (await runtime.start(graph)).result(PATIENCE)
