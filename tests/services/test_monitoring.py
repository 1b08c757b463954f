"""Status, probes and metrics, against a runtime in this process."""

import asyncio
import http.client
import sys
import threading
from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from plait import END, START, Fail, Graph, Retry
from plait.admin import Admin
from plait.cli import probes
from plait.cli.probes import read_address, serve_probes
from plait.client.session import session_of
from plait.protocol.errors import InvalidSetting, Unavailable
from tests.support.graphs import PATIENCE, State, serve, settle, single
from tests.support.waiting import until

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)


def fetch(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode().strip()


@asynccontextmanager
async def probed(runtime, stop=None):
    async with serve_probes("0", runtime, stop or asyncio.Event()) as port, runtime:
        yield lambda path: asyncio.to_thread(fetch, port, path)


async def scrape(get):
    families = text_string_to_metric_families((await get("/metrics"))[1])
    samples = [sample for family in families for sample in family.samples]
    return {(s.name, *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}


def counted(key):
    return key[0].startswith("plait_") and key[0].endswith("_total")


async def queues(runtime):
    return {queue.name: queue for queue in (await Admin(runtime).status()).queues}


async def test_a_jammed_pool_delays_no_other_pool_or_kind(backend):
    gate, graph = threading.Event(), Graph("mixed", State)
    graph.tool(lambda: gate.wait(PATIENCE * 2) and None, name="slow", pool="slow")
    graph.tool(lambda: None, name="quick")
    graph.model(lambda: None, name="think")
    graph.edge(START, "slow", when=lambda state: state.text == "slow")
    graph.chain(START, "think", "quick", END)
    graph.edge("slow", END)

    async def jammed():
        slow = (await queues(runtime))["mixed.1.tool.slow"]
        return (slow.claimed, slow.scheduled, slow.consumers) == (2, 8, 1)

    async with serve(backend, graph, concurrency=2) as runtime:
        try:
            stuck = [await runtime.start(graph, {"text": "slow"}) for _ in range(10)]
            await until(jammed)
            for run in [await runtime.start(graph) for _ in range(10)]:
                await run.result(PATIENCE)
            assert await jammed()
            status = await Admin(runtime).status()
            assert [worker.claimed for worker in status.workers] == [2]
            assert not any(queue.unserved for queue in status.queues)
        finally:
            gate.set()
        for run in stuck:
            await run.result(PATIENCE)


async def test_work_that_nobody_consumes_shows_and_work_not_yet_due_does_not(backend):
    graph, _ = single(lambda: None)
    async with probed(runtime := serve(backend, graph, roles=["router"])) as get:
        await runtime.start(graph)
        await runtime.start(graph, delay="1h")

        async def unserved():
            return [name for name, queue in (await queues(runtime)).items() if queue.unserved]

        assert await until(unserved) == ["single.1.tool"]
        found = await scrape(get)
        assert await get("/readyz") == (200, "ok")
    tool = ("single", "default", "single.1.tool", "tool")
    assert found["plait_backlog_steps", *tool] == 1
    assert found["plait_backlog_age_seconds", *tool] > 0
    assert found["plait_queue_consumers", "single.1.tool"] == 0
    assert found["plait_queue_consumers", "single.1.router"] == 1
    assert found["plait_router_lag_seconds", "single"] == found["plait_dead_letters",] == 0


@embedded
async def test_metrics_count_attempts_tokens_doubts_and_ends(backend):
    def work(state, ctx):
        ctx.record(usage={"input_tokens": 5, "output_tokens": -1, ctx.run_id: 1})
        if state.text == "flaky" and ctx.attempt == 1:
            raise Retry
        if state.text in ("fail", "doubt"):
            raise Fail if state.text == "fail" else OSError

    graph, _ = single(work)
    async with probed(runtime := serve(backend, graph)) as get:
        before = {key: n for key, n in (await scrape(get)).items() if counted(key)}
        assert set(before.values()) == {0}
        for text in ("flaky", "fail", "doubt"):
            await settle(runtime, graph, {"text": text})
        await (await runtime.start(graph, delay="1h")).cancel()

        async def all_ended():
            found = await scrape(get)
            return found if found["plait_runs_ended_total", "single", "cancelled"] else None

        found = await until(all_ended)
    assert set(filter(counted, found)) == set(before)  # no series began above zero
    assert {key: n for key, n in found.items() if counted(key) and n} == {
        **{
            ("plait_attempts_total", "single", "work", result): 1
            for result in ("success", "retry", "fail", "error")
        },
        **{
            ("plait_runs_ended_total", "single", end): 1
            for end in ("completed", "failed", "cancelled")
        },
        ("plait_retries_total", "single", "work"): 1,
        ("plait_tokens_total", "single", "input"): 20,
    }
    assert found["plait_step_seconds_count", "single", "tool", "work"] == 4
    assert found["plait_doubts", "single"] == 1


@embedded
async def test_readiness_needs_the_servers_and_the_lease_but_liveness_does_not(
    backend, monkeypatch
):
    async def away():
        raise Unavailable("away")

    stop = asyncio.Event()
    async with probed(runtime := serve(backend, single(lambda: None)[0]), stop) as get:
        connection = session_of(runtime).connection
        for part, name, fake, word in [
            (connection.store, "read_time", away, "the log"),
            (connection.broker, "count_dead_letters", away, "the broker"),
            (runtime._engine.lease, "lasts", lambda _: False, "the lease"),
        ]:
            with monkeypatch.context() as patched:
                patched.setattr(part, name, fake)
                status, why = await get("/readyz")
                assert (status, why.startswith(word)) == (503, True)
                assert (await get("/healthz"))[0] == (await get("/metrics"))[0] == 200
            assert await get("/readyz") == (200, "ok")
        stop.set()
        assert await get("/readyz") == (503, "draining")
        assert await get("/healthz") == (200, "ok")
        assert (await get("/other"))[0] == 404


@embedded
async def test_liveness_fails_for_a_stuck_loop_or_a_dead_actor(backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)  # probes need no extra
    runtime = serve(backend, single(lambda: None)[0])
    async with serve_probes("0", runtime, asyncio.Event()) as port, runtime:
        status, remedy = fetch(port, "/metrics")
        assert (status, "[metrics]" in remedy) == (501, True)
        assert fetch(port, "/healthz") == (200, "ok")  # which blocks the loop, but not for long
        with monkeypatch.context() as patched:
            patched.setattr(probes, "STUCK_AFTER", 0)
            assert fetch(port, "/healthz") == (503, "the event loop is stuck")
        runtime._engine._consumers[0].tasks._kept[0].cancel()
        await until(lambda: fetch(port, "/healthz") == (503, "an actor has died"))


@embedded
async def test_a_bad_or_taken_address_is_refused(backend):
    assert read_address("9464") == ("127.0.0.1", 9464)
    assert read_address("[::1]:80") == ("::1", 80)
    for text in ("host", "70000", "a:b:1", "-1"):
        with pytest.raises(InvalidSetting, match="HOST:PORT"):
            read_address(text)
    arguments = serve(backend, single(lambda: None)[0]), asyncio.Event()
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(serve_probes("0", *arguments))
        with pytest.raises(InvalidSetting, match="Cannot listen"):
            await stack.enter_async_context(serve_probes(str(port), *arguments))
