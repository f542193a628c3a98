import pytest

from custos.call import Call, Restrict
from custos.canonical import sha256
from custos.evidence.records import admin_event
from custos.evidence.replay import Replay
from custos.evidence.verify import describe, verify
from custos.policy import load_policy
from tests.evidence.samples import (
    AGENT,
    ASKED,
    EDITED,
    POLICY,
    SOURCE,
    Ledger,
    busy_ledger,
    decision,
    edited_payment,
    fault,
    outcome,
    review,
    vote,
)

TRUSTING = """
version: 1
id: trusting
tools:
  read: {risk: low}
  limited: {risk: low, max_calls_per_min: 1}
  shred: {risk: low}
  trash: {risk: high}
rules:
  - {id: too-risky, when: {tool: shred, risk: high}, decision: deny}
  - {id: soft, when: {tool: shred}, decision: redirect, to: trash}
  - {id: big, when: {tool: pay, args.amount: {gt: 100}}, decision: needs_approval}
  - {id: known, when: {tool: [read, limited, trash, pay]}, decision: allow}
"""


def replayed(*events, policies=(POLICY,), inputs=None):
    return verify(Ledger(*events, policies=policies).export(), replay=Replay(inputs))


def test_an_honest_ledger_passes_and_what_depends_on_arguments_is_counted():
    report = verify(busy_ledger().export(), replay=Replay())
    found = report.replay
    assert (report.ok, found.decisions, found.confirmed, found.releases) == (True, 9, 8, 8)
    assert list(found.unjudged.values()) == [1]
    assert "8 of 9 decisions confirmed" in "\n".join(describe(report))


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_nothing_that_the_engine_really_decides_is_called_wrong(mode):
    policy = load_policy(TRUSTING + f"mode: {mode}\n")
    calls = [
        (
            tool,
            {"amount": amount},
            {"taint": taint, "risk": risk, "restrict": restrict and Restrict(restrict)},
        )
        for tool in ("read", "limited", "shred", "pay", "unknown")
        for amount in (1, 1000, "text")
        for taint in ("clean", "low", "high")
        for risk in (None, "none", "high", "critical")
        for restrict in (None, "allow", "needs_approval", "deny")
    ]
    events = [
        decision(str(n), tool, args, policy=policy, **more) for n, (tool, args, more) in enumerate(calls)
    ]
    found = replayed(*events, policies=[policy]).replay
    assert found.problems == []
    assert found.confirmed > len(calls) / 2


def citing(event, rule):
    return event | {"policy": event["policy"] | {"rule": rule}}


WRONG = {
    "a denial turned round": lambda: decision("a", "delete") | {"decision": "allow"},
    "under a rule for other tools": lambda: citing(
        decision("a", "delete") | {"decision": "allow"}, "everyday"
    ),
    "under no such rule": lambda: citing(decision("a", "search"), "invented"),
    "by a default that denies": lambda: citing(decision("a", "search"), ""),
    "a denial for no reason": lambda: decision("a") | {"decision": "deny"},
    "a lowered quorum": lambda: decision("a", "pay") | {"approval": {"quorum": 1}},
    "advisory while enforcing": lambda: decision("a", "delete") | {"enforcement": {"effect": "advisory"}},
    "paused but allowed": lambda: decision("a") | {"overruled": "paused"},
    "a grant never given": lambda: (
        decision("a", "pay") | {"decision": "allow", "overruled": "grant", "grant": 4}
    ),
    "no policy at all": lambda: decision("a") | {"policy": {"engine": "", "hash": "", "rule": ""}},
    "blamed on another engine": lambda: (
        decision("a", "delete")
        | {"decision": "allow", "policy": {"engine": "opa", "hash": POLICY.hash, "rule": ""}}
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_signed_decision_that_its_policy_would_not_make_is_named(name):
    assert verify(Ledger(WRONG[name]()).export()).ok
    assert fault(replayed(WRONG[name]())) == ("wrong_decision", 1)


def test_a_grant_and_a_pause_are_the_servers_to_make():
    granted = decision("a", "pay") | {"decision": "allow", "overruled": "grant", "grant": 4}
    paused = citing(decision("b"), "") | {"decision": "deny", "overruled": "paused"}
    report = replayed(
        admin_event("grant.create", by="bob", subject="", grant=4, agent=AGENT), granted, paused
    )
    assert (report.ok, report.replay.confirmed, sum(report.replay.unjudged.values())) == (True, 1, 1)


def test_kept_inputs_make_the_replay_exact():
    policy = load_policy(TRUSTING)
    small = decision("a", "pay", {"amount": 1}, policy=policy)
    assert replayed(small, policies=[policy]).replay.confirmed == 0
    assert replayed(small, policies=[policy], inputs=lambda _: Call("pay", {"amount": 1})).replay.exact == 1
    assert not replayed(small, policies=[policy], inputs=lambda _: Call("pay", {"amount": 999})).ok


def test_a_snapshot_that_does_not_load_is_a_fault():
    ledger = Ledger(decision("a") | {"policy": {"engine": "native", "rule": "", "hash": sha256(SOURCE)}})
    assert "can't be loaded" in verify(ledger.export(), replay=Replay()).problem.message


def without(index):
    events = edited_payment()
    return events[:index] + events[index + 1 :]


CLAIM = review("payment", "claim", "claimed", EDITED)
DENIAL = review("payment", "vote", "rejected", EDITED, reviewer="dan", vote="deny")
STORIES = {
    "one approval short": (without(4), "no_quorum", 5),
    "an approval from before the edit": (without(3), "no_quorum", 5),
    "one reviewer twice": (
        [*without(4)[:4], vote("payment", "bob", EDITED, "approved"), CLAIM],
        "no_quorum",
        6,
    ),
    "other arguments": (
        [*edited_payment()[:5], review("payment", "claim", "claimed", ASKED)],
        "not_approved",
        6,
    ),
    "released after a denial": ([*edited_payment()[:5], DENIAL, CLAIM], "not_approved", 7),
    "released twice": ([*edited_payment(), CLAIM], "ran_twice", 8),
    "two outcomes": ([*edited_payment(), outcome("payment")], "ran_twice", 8),
    "ran unclaimed": (without(5), "not_released", 6),
    "ran though denied": ([decision("a", "delete"), outcome("a")], "not_released", 2),
    "decided twice": ([decision("a"), outcome("a"), decision("a")], "decided_twice", 3),
}


@pytest.mark.parametrize("name", STORIES)
def test_each_release_needs_its_quorum_and_runs_once(name):
    events, code, seq = STORIES[name]
    assert fault(replayed(*events)) == (code, seq)


def test_later_legs_refused_claims_and_other_agents_ids_are_no_second_run():
    refused = [*edited_payment("b")[:5], review("b", "claim", "denied", EDITED)]
    namesake = decision("a") | {"actor": {"id": "another"}}
    report = replayed(decision("a"), outcome("a"), outcome("a", leg=1), namesake, *refused)
    assert (report.ok, report.replay.releases) == (True, 2)
