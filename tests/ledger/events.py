"""Events as the agent API records them, and ways to look at the ledger or damage it."""

from custos.evidence.records import new_id, span_id, timestamp
from custos.evidence.verify import verify
from custos.protocol.canonical import salted, sha256
from custos_base.db import query
from ledger import queries, recording, sealing, store
from ledger.snapshot import Snapshot
from tests.ledger.isolation import guards_lifted

POLICY = b"""version: 1
id: office
rules:
  - id: payments
    when: {tool: send_money}
    decision: needs_approval
  - id: everyday
    when: {tool: read_*}
    decision: allow
"""
POLICY_HASH = sha256(POLICY)
POLICY_FILES = {POLICY_HASH.removeprefix("sha256:") + ".yaml": POLICY}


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


def event(kind, **fields):
    """An event with just these fields, whether or not its type would accept them."""
    return {"v": 1, "type": kind, "ts": timestamp(), "trace_id": new_id(), "span_id": span_id(), **fields}


def step(kind, call, **fields):
    return event(
        kind, actor={"id": call["actor"]["id"]}, call_id=call["call_id"], trace_id=call["trace_id"], **fields
    )


def outcome(call):
    return step("outcome", call, status="ok", result_hash=salted(b"salt", b"result"), latency_ms=3)


def held_call(**more):
    """A call that is held, approved, claimed and run."""
    call = decision(tool="send_money", verdict="needs_approval", rule="payments", **more)
    call["approval"] = {"quorum": 1, "group": "finance", "timeout_s": 900}
    card = {"tool": call["tool"], "args_hash": call["args_hash"]}
    vote = step(
        "approval", call, action="vote", status="approved", reviewer="rui", vote="approve", quorum=1, **card
    )
    return call, vote, step("approval", call, action="claim", status="claimed", **card), outcome(call)


def sealed(*events):
    recording.record(*events)
    sealing.seal_waiting()
    return events


def verified():
    """The verifier's report on the whole ledger, with each signature checked."""
    return verify(Snapshot.take().export(), every_signature=True)


def all_records():
    return queries.find(limit=10**6, newest_first=False)


def tamper(sql, *params):
    with guards_lifted():
        query(sql, params)


def rewrite(seq, old, new):
    [(_, line)] = store.lines_at([seq])
    assert old in line
    tamper("UPDATE ledger_record SET line = %s WHERE seq = %s", line.replace(old, new), seq)
