"""The server and the local gate give the same answers and write the same records, whatever happens."""

import tempfile
from itertools import zip_longest
from pathlib import Path

from django.db import transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.lifecycle.gates import Clock, Local, Server

POLICY = """
version: 1
id: both
tools:
  browse: {risk: none}
  send: {risk: high, targets: [to], output: trusted}
  ping: {risk: none, output: trusted, max_calls_per_min: 2}
  pay: {risk: low, output: trusted, max_calls_per_min: 3}
  "*": {risk: low, output: trusted}
rules:
  - {id: never, when: {tool: pay, args.n: 3}, decision: deny}
  - {id: payments, when: {tool: pay}, decision: needs_approval, approval: {timeout: 40s}}
  - {id: cap, when: {tool: search, args.n: {gt: 1}}, decision: transform, set: {args.n: 1}}
  - {id: soft, when: {tool: delete}, decision: redirect, to: pay}
  - {id: build, when: {tool: build}, decision: needs_approval, approval: {by: user, lasts: until_new_content}}
  - {id: rest, when: {tool: "*"}, decision: allow}
"""
COUNTING = POLICY.replace(
    "rules:\n",
    """limits:
  - {id: spent, when: {tool: [pay, build]}, sum: args.n, max: 4, per: 5m, by: [args.to], over: needs_approval}
  - {id: few, when: {tool: [search, buy]}, max: 3, per: session}
rules:
  - {id: found, when: {tool: buy, after: {tool: search, same: {args.n: args.n}, within: 1m}}, decision: allow}
  - {id: first, when: {tool: buy, not: {after: {tool: buy}}}, decision: needs_approval, record: [args.n]}
  - {id: own, when: {tool: buy, args.to: $user.id}, decision: allow}
  - {id: no-more, when: {tool: buy}, decision: deny}
""",
)
#: What differs by nature: keys, random ids, where the gate stands, and who reviews.
OWN = {"salt", "token", "url", "span_id", "point", "reviewer", "comment_hash"}
OWN |= {"seq", "prev_hash", "record_hash", "sig"}
HASHES = {"args_hash", "result_hash", "source_hash"}

sessions = st.sampled_from(["a", "b", None])
earlier = st.integers(0, 3)
calls = st.fixed_dictionaries(
    {
        "tool": st.sampled_from(["browse", "send", "ping", "delete", "build", *["pay", "search", "buy"] * 2]),
        "args": st.fixed_dictionaries({"n": st.integers(1, 3), "to": st.just("kim")}),
        "session": sessions,
        "vouched": st.sampled_from([[], ["to"]]),
        "user": st.sampled_from([None, "kim"]),
        "can_ask": st.just(True),
    }
)
steps = st.one_of(
    st.tuples(st.just("call"), calls),
    st.tuples(st.just("call"), calls),
    st.tuples(st.just("check"), calls),
    st.tuples(st.just("again"), earlier),
    st.tuples(st.sampled_from(["vote", "answer"]), earlier, st.booleans()),
    st.tuples(st.just("claim"), earlier, st.sampled_from(["me", "another", None])),
    st.tuples(st.sampled_from(["cancel", "status"]), earlier),
    st.tuples(st.just("outcome"), earlier, st.sampled_from(["ok", "error"]), st.integers(0, 1)),
    st.tuples(st.just("taint"), st.sampled_from(["a", "b"]), st.sampled_from(["clean", "low", "critical"])),
    st.tuples(st.just("wait"), st.sampled_from([1, 30, 61, 400, 4000])),
)


def comparable(value):
    if not isinstance(value, dict):
        return value
    kept = {name: part for name, part in value.items() if name not in OWN}
    if kept.get("type") == "taint":
        del kept["trace_id"]
    return {name: bool(part) if name in HASHES else comparable(part) for name, part in kept.items()}


def play(gate, history):
    answers, made = [], []
    with Clock() as clock:
        for op, *rest in history:
            if op == "again" and made:
                op, rest = "call", [made[-1 - rest[0] % len(made)]]
            if op == "call":
                made.append(rest[0] | {"id": f"call-{len(made)}", "trace_id": f"trace-{len(made)}"})
                answers.append(gate.ask("call", **made[-1]))
            elif op == "check":
                answers.append(gate.ask("check", **rest[0]))
            elif op == "taint":
                answers.append(
                    gate.ask("taint", rest[0], level=rest[1], suspicious=rest[1] == "low" and 1 or 0)
                )
            elif op == "wait":
                clock.now += rest[0]
                for call in made:  # A server's worker would have expired them by now, as the local gate does.
                    gate.ask("status", call["id"])
            elif made and op != "again":
                answers.append(step(gate, op, made[-1 - rest[0] % len(made)], *rest[1:]))
    by_call = sorted(gate.records(), key=lambda record: record.get("call_id", ""))
    return [comparable(each) for each in (*answers, *by_call)]


def step(gate, op, call, *rest):
    if op == "vote":
        return gate.vote(call["id"], *rest) if call["tool"] != "build" else None
    names = {"answer": ["approved"], "claim": ["claimant"], "outcome": ["status", "leg"]}.get(op, [])
    return gate.ask(op, call["id"], **dict(zip(names, rest, strict=True)))


# Shrinking replays thousands of histories on a database, which takes minutes.
@settings(
    max_examples=60,
    derandomize=True,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(steps, min_size=8, max_size=40))
def test_both_gates_answer_and_record_a_history_alike(db, history):
    with transaction.atomic(), tempfile.TemporaryDirectory() as folder:
        local = Local(COUNTING, Path(folder))
        try:
            for ours, theirs in zip_longest(play(local, history), play(Server(COUNTING), history)):
                assert ours == theirs
        finally:
            local.close()
        transaction.set_rollback(True)
