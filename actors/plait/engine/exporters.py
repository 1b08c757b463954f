"""The tracer provider that OpenTelemetry's environment variables ask for."""

import os
from typing import Any, Final

from plait.diagnostics import logger
from plait.extras import require
from plait.protocol.errors import InvalidSetting

_HTTP: Final = "http/protobuf"
_BY_PROTOCOL: Final = {_HTTP: "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def provider_from_environment() -> Any:
    """It becomes the global one, for the libraries that bodies use, and is flushed at exit.

    A platform may set these variables for every process, so a wrong one stops no worker.
    """
    provider = None
    for name in _exporter_names():
        try:
            exporter = _exporter(name)
            export = require("opentelemetry.sdk.trace.export", "tracing")
            made = provider or require("opentelemetry.sdk.trace", "tracing").TracerProvider()
            made.add_span_processor(export.BatchSpanProcessor(exporter))
            provider = made
        except Exception as error:  # the SDK reads further variables, and refuses some values
            logger().warning("no traces are sent", exporter=name, reason=str(error))
    if provider:
        require("opentelemetry.trace", "tracing").set_tracer_provider(provider)
    return provider


def _exporter_names() -> list[str]:
    listed = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    names = map(str.strip, (listed or ("otlp" if _otlp_setting("ENDPOINT") else "")).split(","))
    chosen = (_otlp_exporter() if name == "otlp" else name for name in names)
    return [name for name in dict.fromkeys(chosen) if name not in ("", "none")]


def _otlp_exporter() -> str:
    """The SDK's own configurator is private, and would default to gRPC."""
    protocol = _otlp_setting("PROTOCOL").lower() or _HTTP
    if protocol not in _BY_PROTOCOL:
        reason = f"There is no OTLP protocol {protocol!r}. Choose from: {', '.join(_BY_PROTOCOL)}."
        logger().warning(f"traces are sent as {_HTTP}", reason=reason)
        protocol = _HTTP
    return _BY_PROTOCOL[protocol]


def _otlp_setting(name: str) -> str:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def _exporter(name: str) -> Any:
    from importlib.metadata import entry_points

    require("opentelemetry.sdk.trace", "tracing")
    if name in _BY_PROTOCOL.values():
        require(f"opentelemetry.exporter.{name.replace('_', '.')}", "tracing")
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name not in installed.names:
        known = ", ".join(sorted({*installed.names, "otlp", "none"}))
        raise InvalidSetting(
            f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed. "
            f"Install its package, or choose from: {known}."
        )
    return installed[name].load()()
