"""Traces through a provider that the user has set, or that the environment asks for."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from plait import END, START, Client, Fail, Graph
from plait.client.session import session_of
from plait.engine import exporters
from plait.engine.tracing import Tracing
from plait.hooks import Changes
from plait.machine.rows import RunRow
from tests.support.graphs import PATIENCE, State, note, serve, settle, single
from tests.support.waiting import until

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
PROTOCOL, EXPORTER = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER"


def record(monkeypatch, sampler=None):
    provider, exporter = TracerProvider(sampler), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def roots(spans):
    return [span for span in spans() if span.parent is None]


@embedded
async def test_a_ratio_sampler_keeps_or_drops_a_run_whole(backend, monkeypatch):
    spans = record(monkeypatch, ParentBasedTraceIdRatio(0.5))
    graph = Graph("pair", State)
    graph.chain(START, note(graph, "one"), note(graph, "two"), END)
    async with serve(backend, graph) as runtime:
        for run in [await runtime.start(graph) for _ in range(40)]:
            await run.result(PATIENCE)
    traces = {}
    for span in spans():
        traces.setdefault(span.context.trace_id, []).append(span.name)
    assert 0 < len(traces) < 40
    whole = ["compute one", "compute two", "run pair"]
    assert all(sorted(names) == whole for names in traces.values())


async def test_one_root_covers_a_run_and_its_child_across_a_restart(backend, monkeypatch):
    spans, (inner, _) = record(monkeypatch), single(lambda: None)
    graph = Graph("outer", State)
    graph.chain(START, note(graph, "one"), graph.child("rest", inner), END)
    async with serve(backend, graph, roles=["router", "compute"]) as runtime:
        await runtime.start(graph, id="long")
        await until(spans)
    assert not roots(spans)
    async with serve(backend, graph) as runtime:
        await (await runtime.start(graph, id="long")).result(PATIENCE)
    first, last, root = spans()
    assert (root.name, root.parent) == ("run outer", None)
    assert root.attributes["plait.status"] == "completed"
    for attempt in (first, last):
        assert attempt.parent.trace_id == root.context.trace_id
        assert attempt.parent.span_id == root.context.span_id != attempt.context.span_id
    assert root.start_time < first.end_time and last.start_time < root.end_time


@embedded
async def test_a_retried_run_sends_its_root_again(backend, monkeypatch):
    def work(ctx):
        if ctx.attempt == 1:
            raise Fail("private")

    spans, (graph, _) = record(monkeypatch), single(work)
    async with serve(backend, graph) as runtime:
        await settle(runtime, graph)
        [failed] = await until(lambda: roots(spans))
        run = await runtime.start(graph, id=failed.attributes["plait.run"])
        await run.retry()
        await run.result(PATIENCE)
    _, completed = roots(spans)
    assert (failed.status.is_ok, completed.status.is_ok) == (False, True)
    assert (failed.context, failed.start_time) == (completed.context, completed.start_time)
    assert "private" not in failed.to_json()


@embedded
async def test_a_cancel_sends_one_root_whether_or_not_a_router_reads_it(backend, monkeypatch):
    spans, (graph, _) = record(monkeypatch), single(lambda: None)
    async with serve(backend, graph, roles=["router"]) as runtime:
        parked = await runtime.start(graph, id="parked")

        async def decided():
            return await session_of(runtime).store.tails({"parked": 1})

        await until(decided)
        await parked.cancel()
        async with Client(**backend.settings) as client:
            await (await client.start(graph, id="unread", delay="1h")).cancel()
        await until(lambda: len(spans()) > 1)
    ends = [(span.attributes["plait.run"], span.attributes["plait.status"]) for span in spans()]
    assert ends == [("parked", "cancelled"), ("unread", "cancelled")]


@pytest.fixture
def export(monkeypatch):
    """Sends one span under these variables. Says where it arrived, and what was warned of."""
    arrived, warnings, providers, console = [], [], [], io.StringIO()

    class HttpCollector(BaseHTTPRequestHandler):
        def do_POST(self):
            if b"run traced" in self.rfile.read(int(self.headers["Content-Length"])):
                arrived.append("http")
            self.send_response(200)
            self.end_headers()

    class GrpcCollector(service.TraceServiceServicer):
        def Export(self, request, context):
            if b"run traced" in request.SerializeToString():
                arrived.append("grpc")
            return messages.ExportTraceServiceResponse()

    def export(variables, collector="http"):
        endpoint = f"http://127.0.0.1:{ports[collector]}"
        for name, value in {**variables, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}.items():
            monkeypatch.setenv(name, value)
        if tracing := Tracing.if_on("tests"):
            run = RunRow("run", "traced", created=1.0, updated=2.0)
            tracing.on_commit(Changes(ended=[(run, "completed")]))
            providers.pop().shutdown()
        return arrived + ["console"] * console.getvalue().count("run traced"), warnings

    log = SimpleNamespace(warning=lambda _, reason, **rest: warnings.append(reason))
    monkeypatch.setattr(exporters, "logger", lambda: log)
    monkeypatch.setattr(trace, "set_tracer_provider", providers.append)  # it can be set only once
    # The console's exporter binds stdout when it is imported, before any test captures it.
    defaults = ConsoleSpanExporter.__init__.__defaults__
    redirected = tuple(console if hasattr(each, "write") else each for each in defaults)
    monkeypatch.setattr(ConsoleSpanExporter.__init__, "__defaults__", redirected)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), HttpCollector) as http, ThreadPoolExecutor(1) as pool:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        server = grpc.server(pool)
        service.add_TraceServiceServicer_to_server(GrpcCollector(), server)
        ports = {"http": http.server_port, "grpc": server.add_insecure_port("127.0.0.1:0")}
        server.start()
        yield export
        server.stop(None).wait()
        http.shutdown()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["http"]),
        ({EXPORTER: "otlp"}, ["http"]),
        ({PROTOCOL: "grpc"}, ["grpc"]),
        ({PROTOCOL: "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, ["http"]),
        ({EXPORTER: "console"}, ["console"]),
        ({EXPORTER: "Console, otlp,otlp_proto_http"}, ["http", "console"]),
        ({EXPORTER: "none"}, []),
        ({"OTEL_SDK_DISABLED": "TRUE"}, []),
    ],
)
def test_the_environment_chooses_the_exporters(export, variables, expected):
    assert export(variables, "grpc" if "grpc" in expected else "http") == (expected, [])


@pytest.mark.parametrize("variables", [{EXPORTER: "pigeon,otlp"}, {PROTOCOL: "pigeon"}])
def test_an_unknown_name_is_warned_of_with_the_choices(export, variables):
    arrived, [warning] = export(variables)
    assert arrived == ["http"]
    assert "'pigeon'" in warning and "grpc" in warning


def test_a_missing_grpc_exporter_names_the_extra(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc", None)
    arrived, [warning] = export({PROTOCOL: "grpc"}, "grpc")
    assert not arrived and "[tracing]" in warning


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_BSP_MAX_QUEUE_SIZE", "100"), ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")],
)
def test_a_value_that_the_sdk_refuses_stops_no_worker(monkeypatch, name, value):
    monkeypatch.setenv(EXPORTER, "console")
    monkeypatch.setenv(name, value)
    assert exporters.provider_from_environment() is None
