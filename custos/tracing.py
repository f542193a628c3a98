"""OpenTelemetry spans that join the caller's trace. None holds arguments, results or exception text."""

import re
import sys
from collections.abc import Generator
from typing import Any

from custos.version import __version__

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


def parse_traceparent(text: str) -> tuple[str, ...] | None:
    """The trace id, span id and flags of a W3C `traceparent`. A malformed one counts as absent."""
    found = _TRACEPARENT.fullmatch(text)
    return found.groups() if found else None


def attributes(tool: str, call_id: str, decision: str, rule: str) -> dict[str, str]:
    """What a span says of a call. The ledger holds the same in clear."""
    return {
        "gen_ai.tool.name": tool,
        "custos.call_id": call_id,
        "custos.decision": decision,
        "custos.rule": rule,
    }


def in_a_trace() -> bool:
    """A program that has not imported OpenTelemetry has no trace, and does not pay for the import."""
    # Another thread may be halfway through importing it.
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return current is not None and current().get_span_context().is_valid


def traced(flow: Generator[Any, Any, Any], body: dict[str, Any]) -> Generator[Any, Any, Any]:
    """Run a call's flow as a child of the current span, and name that child in the request's `body`."""
    from opentelemetry import trace

    span = trace.get_tracer("custos", __version__).start_span("custos.authorize", kind=trace.SpanKind.CLIENT)
    own = span.get_span_context()
    _name_span(body, own if own.is_valid else trace.get_current_span().get_span_context())
    try:
        result = yield from flow
        span.set_attributes(attributes(result.tool, result.id, result.decision, result.rule))
        span.set_attribute("custos.status", result.status)
        return result
    except Exception as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        span.end()


def _name_span(body: dict[str, Any], context: Any) -> None:
    trace_id = f"{context.trace_id:032x}"
    body["trace_id"] = body.get("trace_id") or trace_id
    body.setdefault("traceparent", f"00-{trace_id}-{context.span_id:016x}-{context.trace_flags:02x}")
