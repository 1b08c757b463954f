"""OpenTelemetry: a span for each attempt. Nothing is imported unless the user has turned it on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, Final

from plait.core.errors import InvalidSetting
from plait.core.names import root_of
from plait.diagnostics import logger
from plait.extras import require
from plait.roles.bodies import Turn
from plait.roles.meter import tokens_used

_ENDPOINTS: Final = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_USAGE: Final = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
}


class Tracing:
    """Spans hold names and counts: no state, prompt, reply or error text."""

    def __init__(self, provider: Any, namespace: str) -> None:
        self._trace = require("opentelemetry.trace", "tracing")
        self._no_context = require("opentelemetry.context", "tracing").Context()
        self._tracer, self._namespace = provider.get_tracer("plait"), namespace
        self._sampler = getattr(provider, "sampler", None)

    @classmethod
    def if_on(cls, namespace: str) -> "Tracing | None":
        provider = _users_provider() or _provider_from_environment()
        return cls(provider, namespace) if provider else None

    @contextmanager
    def attempt(self, turn: Turn) -> Iterator[None]:
        trace, ctx, node = self._trace, turn.ctx, turn.node
        name = f"{'reconcile' if turn.check else node.kind} {node.name}"
        attributes: dict[str, str | int] = {
            "plait.graph": turn.program.name,
            "plait.version": turn.program.version,
            "plait.run": ctx.run_id,
            "plait.node": node.name,
            "plait.step": ctx.step,
            "plait.attempt": ctx.attempt,
        }
        if node.kind == "tool" and not turn.check:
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
                result = turn.outcome.result if turn.outcome else "interrupted"
                span.set_attribute("plait.result", result)
                if turn.outcome and turn.outcome.error is not None:
                    span.set_attribute("error.type", result)
                    span.set_status(trace.StatusCode.ERROR)
                _describe_model_calls(span, ctx._facts)

    def _parent(self, run: str) -> Any:
        """Every process derives the same one from the top run's id, so no message carries it."""
        digest = sha256(f"{self._namespace}\0{root_of(run)}".encode()).digest()
        trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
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


def _provider_from_environment() -> Any:
    """It becomes the global one, for the libraries that bodies use, and is flushed at exit."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    try:
        sdk = require("opentelemetry.sdk.trace", "tracing")
        otlp = require("opentelemetry.exporter.otlp.proto.http.trace_exporter", "tracing")
    except InvalidSetting as error:  # a platform may set the variable for every process
        logger().warning("no traces are sent", reason=str(error))
        return None
    provider = sdk.TracerProvider()
    batching = require("opentelemetry.sdk.trace.export", "tracing").BatchSpanProcessor
    provider.add_span_processor(batching(otlp.OTLPSpanExporter()))
    require("opentelemetry.trace", "tracing").set_tracer_provider(provider)
    return provider
