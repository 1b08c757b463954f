"""Traces through a provider that the user has set."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from plait import END, START, Graph
from tests.support.graphs import PATIENCE, State, note, serve


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
async def test_a_ratio_sampler_keeps_or_drops_a_run_whole(backend, monkeypatch):
    provider, exporter = TracerProvider(ParentBasedTraceIdRatio(0.5)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    graph = Graph("pair", State)
    graph.chain(START, note(graph, "one"), note(graph, "two"), END)
    async with serve(backend, graph) as runtime:
        for run in [await runtime.start(graph) for _ in range(40)]:
            await run.result(PATIENCE)
    traces = {}
    for span in exporter.get_finished_spans():
        traces.setdefault(span.context.trace_id, []).append(span.name)
    assert 0 < len(traces) < 40
    assert all(sorted(names) == ["compute one", "compute two"] for names in traces.values())
