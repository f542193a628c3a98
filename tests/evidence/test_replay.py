import time

import pytest

from custos.call import Call, Restrict, User
from custos.evidence.records import admin_event, timestamp
from custos.evidence.replay import Replay
from custos.evidence.verify import describe, verify
from custos.policy import load_policy
from custos.protocol.canonical import sha256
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
    "paused but advisory": lambda: (
        decision("a", "delete") | {"overruled": "paused", "enforcement": {"effect": "advisory"}}
    ),
    "a denial held as a changed definition": lambda: (
        decision("a", "delete") | {"decision": "needs_approval", "overruled": "definition"}
    ),
    "a quorum lowered by a changed definition": lambda: (
        decision("a", "pay") | {"approval": {"quorum": 1}, "overruled": "definition"}
    ),
    "a redirect that no rule makes": lambda: (
        decision("a") | {"rewritten": {"tool": "delete", "args_hash": ""}}
    ),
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


REMEMBERING = load_policy("""
version: 1
id: remembering
rules:
  - {id: mail, when: {tool: [mail, post]}, decision: needs_approval, approval: {remember: true}}
  - {id: payments, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
  - {id: reading, when: {tool: read}, decision: allow}
""")


def grant(action="grant.create", **changes):
    terms = {"agent": AGENT, "tool": "mail", "policy_hash": REMEMBERING.hash, "max_uses": 2}
    terms["expires"] = timestamp(time.time() + 3600)
    return admin_event(action, by="bob", subject="grant 4", grant=4, **terms | changes)


def granted(call_id, tool="mail"):
    held = decision(call_id, tool, policy=REMEMBERING)
    del held["approval"]
    return held | {"decision": "allow", "overruled": "grant", "grant": 4}


def test_a_grant_a_pause_and_a_hold_for_a_changed_definition_are_the_servers_to_make():
    read = decision("c", policy=REMEMBERING)
    paused = citing(read, "") | {"decision": "deny", "overruled": "paused"}
    held = read | {"call_id": "d", "decision": "needs_approval", "overruled": "definition"}
    # A batch records its decisions last, so the end of a grant may come before its last uses.
    events = [grant(), grant("grant.end"), granted("a"), granted("b"), grant("grant.revoke"), paused, held]
    report = replayed(*events, policies=[REMEMBERING])
    assert (report.ok, report.replay.confirmed, sum(report.replay.unjudged.values())) == (True, 2, 2)


MISUSED_GRANTS = {
    "another agent": lambda: [grant(agent="another"), granted("a")],
    "another tool": lambda: [grant(), granted("a", "post")],
    "another policy": lambda: [grant(policy_hash=POLICY.hash), granted("a")],
    "used up": lambda: [grant(), granted("a"), granted("b"), granted("c")],
    "revoked": lambda: [grant(), grant("grant.revoke"), granted("a")],
    "expired": lambda: [grant(expires=timestamp(time.time() - 3600)), granted("a")],
    "permits none": lambda: [grant(tool="pay"), granted("a", "pay")],
}


@pytest.mark.parametrize("name", MISUSED_GRANTS)
def test_a_grant_stands_in_for_reviewers_only_on_its_own_terms(name):
    events = MISUSED_GRANTS[name]()
    assert fault(replayed(*events, policies=[REMEMBERING])) == ("wrong_decision", len(events))


ASKING = load_policy("""
version: 1
id: asking
rules:
  - {id: lasts, when: {tool: push}, decision: needs_approval, approval: {by: user, lasts: until_new_content}}
  - {id: each-time, when: {tool: wipe}, decision: needs_approval, approval: {by: user}}
  - {id: reviewed, when: {tool: pay}, decision: needs_approval}
""")


def approved_by_its_user(tool):
    held = decision("a", tool, policy=ASKING, session="s") | {"approval": {"quorum": 1, "by": "user"}}
    yes = review("a", "vote", "approved", {}, vote="approve", reported_by="client")
    return [held, yes | {"tool": tool}, review("a", "claim", "claimed", {}) | {"tool": tool}]


def approved_before(tool, session="s"):
    held = decision("b", tool, policy=ASKING, session=session)
    del held["approval"]
    return held | {"decision": "allow", "overruled": "approved_before"}


def test_a_users_yes_lasts_only_in_its_session_and_where_the_policy_says_so():
    assert replayed(*approved_by_its_user("push"), approved_before("push"), policies=[ASKING]).ok
    for events, seq in [
        ([*approved_by_its_user("push")[:2], approved_before("push")], 3),
        ([*approved_by_its_user("push"), approved_before("push", "other")], 4),
        ([*approved_by_its_user("wipe"), approved_before("wipe")], 4),
        (approved_by_its_user("pay"), 1),
    ]:
        assert fault(replayed(*events, policies=[ASKING])) == ("wrong_decision", seq)


def test_a_decision_that_turned_on_its_user_is_not_called_wrong():
    rule = "{id: own, when: {tool: read, user.groups: staff}, decision: allow}"
    policy = load_policy(f"version: 1\nid: people\nrules:\n  - {rule}\n")
    users = [User("uma", ["staff"]), User("guest"), None]
    events = [decision(str(n), policy=policy, user=user) for n, user in enumerate(users)]
    assert [event["decision"] for event in events] == ["allow", "deny", "deny"]
    assert replayed(*events, policies=[policy]).ok


def test_shadow_mode_does_not_lift_the_callers_restriction():
    policy = load_policy(TRUSTING + "mode: shadow\n")
    released = decision("a", policy=policy) | {"restrict": {"decision": "deny"}}
    assert fault(replayed(released, policies=[policy])) == ("wrong_decision", 1)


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
