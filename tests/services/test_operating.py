"""`plait status`, `plait dead`, and workers as an orchestrator sees them."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from plait import Client
from plait.cli.startup import enter_when_up
from plait.client.session import session_of
from plait.protocol.errors import InvalidSetting, Unavailable
from plait.protocol.messages import Nudge, pack_batches
from tests.services.test_monitoring import fetch, queues
from tests.support.graphs import PATIENCE, serve, single
from tests.support.messages import dead_bodies
from tests.support.processes import Workers
from tests.support.shell import Shell
from tests.support.waiting import until

APP = """
from opentelemetry import trace
from pydantic import BaseModel
from plait import END, START, Graph, Retry
from plait.agents import ScriptedModel

class State(BaseModel):
    text: str = ""

inner, outer = Graph("inner", State), Graph("outer", State)

@inner.tool(backoff=0.001)
def pay(state, ctx):
    if ctx.attempt == 1:
        raise Retry(state.text)
    trace.get_tracer("mine").start_span("inside").end()

@outer.model
async def think(state, ctx):
    await ScriptedModel([state.text], name="fake")(ctx, state.text)
    ctx.record(usage={"input_tokens": 3, "cache_read_tokens": 4, "output_tokens": 2})

inner.chain(START, pay, END)
outer.chain(START, think, outer.child("rest", inner), END)
"""


@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_status_and_dead_letters(backend, tmp_path):
    shell, (graph, _) = Shell(tmp_path, backend.env), single(lambda: None)
    [nudge] = pack_batches([Nudge("some-run", 1)])
    async with serve(backend, graph, roles=["router"]) as runtime:
        broker = session_of(runtime).connection.broker
        await runtime.start(graph)
        await broker.publish("single.1.router", b"junk")
        await until(broker.count_dead_letters)
        await broker.publish("other", nudge)
        other = broker.subscribe("other")
        await (await other.get()).dead_letter()

        async def settled():
            unserved = (await queues(runtime))["single.1.tool"].unserved
            return unserved and await broker.count_dead_letters() == 2

        await until(settled)
        shown = (await asyncio.to_thread(shell, "plait status")).stdout
        assert session_of(runtime).store.actor in shown
        assert "No worker serves single.1.tool" in shown
        assert "Dead letters: 2" in shown

        junk, good = await asyncio.to_thread(shell.json, "plait dead ls")
        assert (junk["queue"], junk["reason"]) == ("single.1.router", "rejected")
        assert junk["unreadable"]
        assert (good["queue"], good["runs"], good["unreadable"]) == ("other", ["some-run"], None)
        await asyncio.to_thread(shell, f"plait dead resend {good['id']}")
        assert (await asyncio.wait_for(other.get(), PATIENCE)).body == nudge
        assert await dead_bodies(broker) == [b"junk"]
        await asyncio.to_thread(shell, "plait dead drop --all", stdin="y\n")
        assert await dead_bodies(broker) == []


async def test_a_worker_waits_for_its_server_and_stops_on_sigterm(tmp_path):
    app = Shell(tmp_path).write("app.py", APP)
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        log = f"postgresql://plait:hunter2@127.0.0.1:{deaf.getsockname()[1]}/plait"
        with Workers(app, tmp_path, {"PLAIT_LOG": log, "PLAIT_HTTP": "0"}) as workers:
            worker = workers.spawn()
            await until(lambda: worker.logged("waiting for a server"))
            port = worker.logged("serving probes")[0]["port"]
            assert fetch(port, "/healthz") == (200, "ok")
            assert fetch(port, "/readyz") == (503, "waiting for the log or the broker")
            worker.terminate()
            assert await worker.exit_code() == 0
            assert "hunter2" not in worker.output.read_text()


async def test_only_an_absent_server_is_waited_for(tmp_path):
    class Late(Client):
        async def __aenter__(self):
            if errors:
                raise errors.pop()
            return await super().__aenter__()

    client, stop = Late(log=f"sqlite:///{tmp_path}/plait.db"), asyncio.Event()
    errors = [Unavailable("away"), InvalidSetting("wrong"), Unavailable("away")]
    async with AsyncExitStack() as stack:
        with pytest.raises(Unavailable):
            await enter_when_up(stack, client, stop, wait=False)
        with pytest.raises(InvalidSetting):
            await enter_when_up(stack, client, stop)
        assert await enter_when_up(stack, client, stop)
        assert session_of(client).opened
    assert not session_of(client).opened


async def test_one_trace_follows_a_run_and_its_child_across_processes(tmp_path):
    bodies = []

    class FakeCollector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    app, log = Shell(tmp_path).write("app.py", APP), f"sqlite:///{tmp_path}/plait.db"
    with HTTPServer(("127.0.0.1", 0), FakeCollector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.05], daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        env = {"PLAIT_LOG": log, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}
        with Workers(app, tmp_path, env) as workers:
            workers.spawn("tool", graph="outer")
            await workers.start("router", "model", "wait", graph="outer")
            async with Client(log=log) as client:
                await (await client.start("outer", {"text": "private"})).result(60)
            for worker in workers.started:
                worker.terminate()
            assert [await worker.exit_code() for worker in workers.started] == [0, 0]
        collector.shutdown()

    assert not any(b"private" in body for body in bodies)
    batches = [x for b in bodies for x in ExportTraceServiceRequest.FromString(b).resource_spans]
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    root, chat, failed, paid, inside = sorted(spans, key=lambda span: span.start_time_unix_nano)
    assert len({span.trace_id for span in spans}) == 1
    assert (chat.name, paid.name) == ("chat fake", "execute_tool pay")
    assert inside.parent_span_id == paid.span_id
    assert chat.parent_span_id == paid.parent_span_id == root.span_id
    assert (failed.status.code, paid.status.code) == (failed.status.STATUS_CODE_ERROR, 0)
    counts = {each.key: each.value.int_value for each in chat.attributes}
    assert (counts["gen_ai.usage.input_tokens"], counts["gen_ai.usage.output_tokens"]) == (7, 2)


def test_telemetry_that_is_off_is_not_imported(tmp_path):
    script = APP.replace("from opentelemetry import trace", "import sys, plait").replace(
        'trace.get_tracer("mine").start_span("inside").end()', "return None"
    )
    script += "plait.run(inner)\nprint({'opentelemetry', 'prometheus_client'} & set(sys.modules))"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, env=env, timeout=60) == b"set()\n"
