"""Carries OpenTelemetry's trace context across the queue, for programs that use it."""

import contextlib
import functools
import sys
from collections.abc import Mapping
from typing import Any

from jevfilter.core.errors import require_extra

_HEADERS = ("traceparent", "tracestate")  # Not baggage, which may hold anything.
_UNTRACED = contextlib.nullcontext()


@functools.cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def current() -> str:
    """The caller's trace context: the W3C headers' values, with a space between."""
    trace = sys.modules.get("opentelemetry.trace")
    if not trace or trace.get_current_span() is trace.INVALID_SPAN:
        return ""
    carrier: dict[str, str] = {}
    _propagator().inject(carrier)
    return " ".join(carrier[name] for name in _HEADERS if name in carrier)


def span(context: bytes, attributes: Mapping[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """A span for the work on an item, if its caller was tracing and this process can."""
    if not context or "opentelemetry.trace" not in sys.modules:
        return _UNTRACED
    from opentelemetry import trace

    carrier = dict(zip(_HEADERS, context.decode(errors="replace").split(" ", 1), strict=False))
    return trace.get_tracer("jevfilter").start_as_current_span(
        "jevfilter.judge",
        _propagator().extract(carrier),
        trace.SpanKind.CONSUMER,
        attributes,
        record_exception=False,  # Its message may quote the text.
        set_status_on_exception=False,
    )


def export() -> None:
    """Send this process's spans to the collector that the `OTEL_` variables name."""
    require_extra("Exporting traces", "otel", "opentelemetry", "opentelemetry.sdk")
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
