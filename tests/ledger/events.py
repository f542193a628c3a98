"""Events as the agent API records them."""

from custos.canonical import salted
from custos.evidence.records import call_event, new_id, timestamp
from ledger import intake, sealing

POLICY_HASH = "sha256:" + "ab" * 32


def decision(*, agent="mailer", tool="read_file", verdict="allow", rule="everyday", at=None, **more):
    return {
        "v": 1,
        "ts": timestamp(at),
        "trace_id": new_id(),
        "span_id": "00f067aa0ba902b7",
        "call_id": new_id(),
        "actor": {"id": agent, "kind": "agent", "meta": {}},
        "server": {"id": "default"},
        "tool": tool,
        "args_hash": salted(b"salt", b"{}"),
        "result_hash": None,
        "decision": verdict,
        "policy": {"engine": "native", "id": "office", "rule": rule, "reason": "", "hash": POLICY_HASH},
        "latency_ms": 0,
        "enforcement": {"point": "server", "effect": "blocked"},
        **more,
    }


def step(kind, call, **fields):
    return call_event(
        kind, actor_id=call["actor"]["id"], call_id=call["call_id"], trace_id=call["trace_id"], **fields
    )


def outcome(call):
    return step("outcome", call, status="ok", result_hash=salted(b"salt", b"result"), latency_ms=3)


def sealed(*events):
    intake.record(*events)
    sealing.seal_waiting()
    return events
