"""OpenTelemetry: spans for runs and attempts. Nothing is imported unless it is turned on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from hashlib import sha256
from typing import Any, Final, NamedTuple

from plait.engine.bodies import Turn
from plait.engine.exporters import provider_from_environment
from plait.engine.metrics import tokens_used
from plait.extras import require
from plait.graph.context import facts_of
from plait.hooks import Changes
from plait.machine.rows import End, RunRow
from plait.protocol.names import root_of

_USAGE: Final = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
}


class _RootIds(NamedTuple):
    """An id generator, as the SDK knows them, for one run's root span."""

    trace: int
    span: int

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span

    def is_trace_id_random(self) -> bool:
        return False


class Tracing:
    """Spans hold names and counts: no state, prompt, reply or error text."""

    def __init__(self, provider: Any, namespace: str) -> None:
        self._trace = require("opentelemetry.trace", "tracing")
        self._no_context = require("opentelemetry.context", "tracing").Context()
        self._tracer, self._namespace = provider.get_tracer("plait"), namespace
        self._sampler = getattr(provider, "sampler", None)

    @classmethod
    def if_on(cls, namespace: str) -> "Tracing | None":
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            return None
        provider = _users_provider() or provider_from_environment()
        return cls(provider, namespace) if provider else None

    @contextmanager
    def attempt(self, turn: Turn) -> Iterator[None]:
        trace, ctx, node = self._trace, turn.ctx, turn.node
        name = f"{'reconcile' if turn.grant.check else node.kind} {node.name}"
        attributes: dict[str, str | int] = {
            "plait.graph": turn.program.name,
            "plait.version": turn.program.version,
            "plait.run": ctx.run_id,
            "plait.node": node.name,
            "plait.step": ctx.step,
            "plait.attempt": ctx.attempt,
        }
        if node.kind == "tool" and not turn.grant.check:
            name = f"execute_tool {node.name}"
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": node.name}
        with self._tracer.start_as_current_span(
            name,
            self._parent(ctx.run_id),
            trace.SpanKind.CLIENT if node.kind == "model" else trace.SpanKind.INTERNAL,
            attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            finally:
                result = turn.report.result if turn.report else "interrupted"
                span.set_attribute("plait.result", result)
                if turn.report and turn.report.error is not None:
                    span.set_attribute("error.type", result)
                    span.set_status(trace.StatusCode.ERROR)
                _describe_model_calls(span, facts_of(ctx))

    def on_commit(self, changes: Changes) -> None:
        for run, end in changes.ended:
            self._end_root(run, end)

    def _end_root(self, run: RunRow, end: End) -> None:
        """The root span is made whole from the log's times, so no process holds it open."""
        # Only the SDK's tracers let a span's id be chosen.
        if run.id != root_of(run.id) or not hasattr(self._tracer, "id_generator"):
            return
        tracer = copy(self._tracer)  # bodies in other threads are using the original
        tracer.id_generator = self._root_ids(run.id)
        attributes = {
            "plait.graph": run.graph,
            "plait.version": run.version,
            "plait.run": run.id,
            "plait.status": end,
        }
        span = tracer.start_span(
            f"run {run.graph}",
            self._no_context,
            attributes=attributes,
            start_time=int(run.created * 1e9),
        )
        if end == "failed":
            span.set_attribute("error.type", end)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end(int(run.updated * 1e9))

    def _root_ids(self, run: str) -> _RootIds:
        """Every process derives the same ones from the top run's id, so no message carries them."""
        digest = sha256(f"{self._namespace}\0{root_of(run)}".encode()).digest()
        return _RootIds(int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]))

    def _parent(self, run: str) -> Any:
        trace_id, span_id = self._root_ids(run)
        # A sampler follows the parent's flag, so it is first asked as if there were no parent.
        verdict = self._sampler and self._sampler.should_sample(self._no_context, trace_id, "run")
        flags = self._trace.TraceFlags(int(not verdict or verdict.decision.is_sampled()))
        parent = self._trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=flags)
        return self._trace.set_span_in_context(self._trace.NonRecordingSpan(parent))


def _describe_model_calls(span: Any, facts: dict[str, Any]) -> None:
    """Usage is that of all the attempt's calls, and the model is the one that was asked last."""
    match facts.get("calls"):
        case [*earlier, {"request": {"model": str(model)}}]:
            span.update_name(f"chat {model}")
            span.set_attribute("gen_ai.operation.name", "chat")
            span.set_attribute("gen_ai.request.model", model)
            span.set_attribute("plait.model_calls", len(earlier) + 1)
    if used := tokens_used(facts):
        # The conventions count cached tokens as input too.
        used["input"] = sum(count for name, count in used.items() if name != "output")
        span.set_attributes({_USAGE[name]: count for name, count in used.items()})


def _users_provider() -> Any:
    if trace := sys.modules.get("opentelemetry.trace"):
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return provider
    return None
