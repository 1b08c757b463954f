"""RabbitMQ answers, but refuses. The tests share a server, each with a user and a virtual host."""

import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest
from structlog.testing import capture_logs
from yarl import URL

from plait import END, START, Graph
from plait.cli.probes import serve_probes
from plait.cli.startup import enter_when_up
from plait.client.session import session_of
from plait.health import Health
from plait.protocol.errors import Unavailable
from scripts.servers import RABBITMQ, private
from tests.services.test_health import answers
from tests.services.test_monitoring import fetch, probed
from tests.support.backends import Backend
from tests.support.graphs import PATIENCE, State, serve, single
from tests.support.waiting import until

OURS = r"^plait\."
ENOUGH = {"configure": OURS, "write": r"^(plait\.|amq\.default$)", "read": OURS}


@pytest.fixture(scope="module")
def server():
    with private(RABBITMQ) as server:
        yield server


class Host:
    def __init__(self, api, name, backend):
        self._api, self._name, self.backend = api, name, backend

    def put(self, path, **body):
        self._api.put(path.replace("*", self._name), json=body).raise_for_status()

    def permit(self, **rights):
        self.put("permissions/*/*", **ENOUGH | rights)

    def limit(self, queues):
        self.put("vhost-limits/*/max-queues", value=queues)


@pytest.fixture
def host(server, namespace, tmp_path):
    url = URL(server.url).with_user(namespace).with_password("hunter2").with_path(namespace)
    backend = Backend("", f"sqlite:///{tmp_path}/plait.db", str(url), namespace)
    base = f"http://{url.host}:{server.management_port}/api/"
    with httpx.Client(base_url=base, auth=("plait", server.password), trust_env=False) as api:
        host = Host(api, namespace, backend)
        host.put("vhosts/*")
        host.put("users/*", password="hunter2", tags="")
        host.permit()
        yield host


@pytest.mark.parametrize(
    ("refuse", "reason", "remedy"),
    [
        (lambda host: host.permit(write=OURS), "a publish, for lack of permission", "amq.default"),
        (lambda host: host.permit(read="^$"), "access to a queue, for lack of permission", "read"),
        (lambda host: host.limit(2), "a new queue, being at its limit", "max-queues"),
    ],
    ids=["publish", "consume", "declare"],
)
async def test_a_refused_worker_does_not_start_until_that_ends(host, refuse, reason, remedy):
    graph, _ = single(lambda: None)
    if remedy != "max-queues":  # with its queues in place, declaring them proves nothing
        async with serve(host.backend, graph):
            pass
    refuse(host)
    runtime, stop, starting = serve(host.backend, graph), asyncio.Event(), Health()
    with pytest.raises(Unavailable, match=f"(?s){reason}.*{remedy}") as caught:
        await runtime.__aenter__()
    assert "hunter2" not in str(caught.value)
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(serve_probes("0", runtime, stop, starting))
        entering = asyncio.create_task(enter_when_up(stack, runtime, stop, starting=starting))
        stack.callback(stop.set)
        await until(lambda: starting.problem)
        assert fetch(port, "/readyz") == (503, f"the broker refuses {reason}")
        host.permit()
        host.limit(100)
        assert await asyncio.wait_for(entering, PATIENCE)
        await (await runtime.start(graph)).result(PATIENCE)
        assert await asyncio.to_thread(fetch, port, "/readyz") == (200, "ok")


async def test_a_worker_at_the_limit_removes_the_queues_of_retired_versions(host):
    host.limit(3)  # one version's two, and the dead letters'
    for version in "12":
        graph = Graph("g", State, version=version)
        graph.chain(START, graph.tool(lambda: None, name="work"), END)
        async with serve(host.backend, graph) as runtime:
            await (await runtime.start(graph)).result(PATIENCE)


async def test_a_refused_publish_fails_the_probe_until_that_ends(host):
    graph, _ = single(lambda: None)
    host.limit(2)  # the router's queue and the dead letters', but not the tool's
    async with probed(router := serve(host.backend, graph, roles=["router"])) as get:
        assert await get("/readyz") == (200, "ok")
        with capture_logs() as logs:
            await router.start(graph)
            body = await answers(get, "/readyz", 503)
        assert body == "the broker refuses a new queue, being at its limit"
        assert "max-queues" in str(logs)
        host.limit(100)
        await answers(get, "/readyz", 200)  # although nothing more is sent to that queue


async def test_a_refused_consumer_fails_the_probe_until_that_ends(host):
    graph, _ = single(lambda: None)
    async with probed(runtime := serve(host.backend, graph)) as get:
        host.permit(read="^$")
        await session_of(runtime).connection.broker._consuming._connection.close()
        await until(lambda: "refuses" in (session_of(runtime).connection.health.problem or ""))
        assert "refuses access to a queue" in await answers(get, "/readyz", 503)
        host.permit()
        await answers(get, "/readyz", 200)
        await (await runtime.start(graph)).result(PATIENCE)
