"""The server's spans: one for each call whose caller's trace is sampled."""

import logging
import os
import time
from typing import Any

from django.conf import settings

from custos import __version__, tracing
from custos.errors import InvalidInput
from decisions.meter import meter
from decisions.operations import Operation

logger = logging.getLogger("custos.spans")

EXPORT_SECONDS = 2


def make_provider() -> Any:
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise InvalidInput("CUSTOS_OTLP_ENDPOINT needs the `otel` extra, which is not installed") from None
    service = {
        "service.name": os.environ.get("OTEL_SERVICE_NAME") or "custos",
        "service.version": __version__,
    }
    provider = TracerProvider(resource=Resource.create(service))
    exporter = OTLPSpanExporter(f"{settings.CUSTOS_OTLP_ENDPOINT}/v1/traces", timeout=EXPORT_SECONDS)
    # Its queue is bounded and drops spans when full, so a collector that is down delays no call.
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def start_exporting() -> None:
    if not settings.CUSTOS_OTLP_ENDPOINT:
        return
    tracer = make_provider().get_tracer("custos", __version__)

    def trace(batch: list[Operation], seconds: float) -> None:
        try:
            _trace(tracer, batch, seconds)
        except Exception:  # This is the writer's thread, and the batch is not answered yet.
            logger.exception("a batch's spans were lost")

    meter.trace = trace


def _trace(tracer: Any, batch: list[Operation], seconds: float) -> None:
    from opentelemetry import trace

    end = time.time_ns()
    for call in batch:
        if (
            call.kind != "call"
            or call.detour
            or not (ids := tracing.parse_traceparent(call.traceparent or ""))
        ):
            continue
        trace_id, span_id, flags = (int(part, 16) for part in ids)
        parent = trace.NonRecordingSpan(trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags)))
        about = tracing.attributes(
            call.body.tool, call.id, getattr(call.answer, "decision", ""), getattr(call.answer, "rule", "")
        )
        span = tracer.start_span(
            "custos.decide",
            trace.set_span_in_context(parent),
            trace.SpanKind.SERVER,
            {**about, "custos.batch_size": len(batch)},
            start_time=end - round(seconds * 1e9),
        )
        if call.status != 200:
            span.set_attribute("error.type", call.answer.error.code)
            span.set_status(trace.StatusCode.ERROR)
        span.end(end)
