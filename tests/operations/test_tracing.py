"""Spans from the SDK, in the real in-memory exporter, and from the server, at a collector on loopback."""

import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from custos import Gate, InvalidInput
from custos.policy import load_policy
from tests.agent_api.conftest import POLICY, Client
from tests.support.instance import Instance, eventually

SECRET = "hunter2-argument"


@pytest.fixture
def exported(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public way works once a process.
    return exporter.get_finished_spans


@pytest.fixture
def local(tmp_path):
    with Gate.local(load_policy(POLICY.format(id="traced")), tmp_path / "ledger.jsonl") as gate:
        yield gate


def turn():
    return trace.get_tracer("agent").start_as_current_span("turn")


def test_a_call_joins_the_current_trace_from_threads_and_tasks(exported, local):
    with turn() as parent:
        results = [local.call("read", {"key": SECRET}, lambda key: key), asyncio.run(local.acall("other"))]
        assert local.call("read", trace_id="mine").trace_id == "mine"
    assert {result.trace_id for result in results} == {f"{parent.context.trace_id:032x}"}
    spans = exported()[:2]
    assert {span.parent.span_id for span in spans} == {parent.context.span_id}
    assert [span.attributes["custos.decision"] for span in spans] == ["allow", "deny"]
    assert not any(SECRET in span.to_json() for span in exported())


def test_a_failure_is_marked_without_its_text(exported, local):
    with turn(), pytest.raises(InvalidInput):
        local.call("read", risk=SECRET)
    span = exported()[0]
    assert not span.status.is_ok and span.attributes["error.type"] and SECRET not in span.to_json()


def test_outside_a_trace_there_is_no_span_and_no_import(exported, local):
    assert local.call("read").allowed and exported() == ()
    code = "import sys; from custos import Gate, tracing; tracing.in_a_trace(); print(*sys.modules)"
    assert "opentelemetry" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_trace_is_passed_on_even_where_nothing_records_it(local):
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(7, 9, is_remote=True))):
        assert local.call("read").trace_id == f"{7:032x}"


@pytest.fixture
def collector():
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            server.spans += [s for r in batch.resource_spans for scope in r.scope_spans for s in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_server_s_span_is_a_child_of_the_caller_s(exported, collector, tmp_path):
    with Instance(
        tmp_path, env={"CUSTOS_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
    ) as server:
        agent = Client(server)
        with Gate.connect(server.url, agent.key) as gate, turn():
            result = gate.call("search", {"key": SECRET, "limit": 99})

        def post(call_id, traceparent):
            headers = {"Authorization": f"Bearer {agent.key}", "traceparent": traceparent}
            return server.http.post(
                "/api/v1/calls", json={"tool": "read", "id": call_id}, headers=headers
            ).json()

        first = post("sampled", f"00-{'a' * 32}-{'b' * 16}-01")
        assert first["trace_id"] == "a" * 32
        assert post("sampled", f"00-{'c' * 32}-{'d' * 16}-00") == first  # A retry, and not sampled.
        assert post("malformed", f"00-{'0' * 32}-{'b' * 16}-01")["trace_id"] != "0" * 32
    eventually(lambda: collector.spans)  # Stopping has flushed them.
    assert [(span.trace_id.hex(), span.parent_span_id.hex()) for span in collector.spans] == [
        (result.trace_id, f"{exported()[0].context.span_id:016x}"),
        ("a" * 32, "b" * 16),
    ]
    assert result.id in str(collector.spans) and SECRET not in str(collector.spans)
