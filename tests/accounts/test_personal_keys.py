"""Personal keys on the server: the code's steps, the group's policy, and the user that a key fixes."""

import json
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from accounts import actions
from accounts.credentials import digest
from accounts.models import Agent, LoginRequest, ReviewGroup
from accounts.personal import actions as login
from approvals.actions import cast_vote
from approvals.models import Approval
from custos.errors import Conflict, Forbidden, InvalidInput, NotFound
from custos.protocol.answers import Released
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.operations import Operation
from policies.actions import publish
from tests.accounts.steps import recorded, signed_in

POLICY = """\
version: 1
id: dev
default: deny
rules:
  - {id: proven, when: {tool: read, user.verified: true, user.id: kim}, decision: allow}
  - {id: own, when: {tool: push}, decision: needs_approval, approval: {by: user}}
  - id: ops
    when: {tool: deploy, user.verified: true, user.groups: ops}
    decision: needs_approval
    approval: {by: user}
  - {id: counted, when: {tool: search}, decision: allow}
limits:
  - {id: one-each, when: {tool: search}, by: [user.id], max: 1, per: 1h}
"""


@pytest.fixture
def kim(db):
    publish(POLICY, by="test")
    user = actions.add_user("kim", roles=[], groups=["devs"], by="test")
    give("devs", "dev")
    return user


def give(group, policy):
    actions.set_group_policy(actions.add_group(group, by="test"), policy, by="test")


def key_for(user):
    secret, code = login.start("here")
    login.confirm(code, by=user)
    return login.collect(secret)[1]


def send(key, kind, id=None, **body):
    operation = Operation(kind, id, json.dumps(body).encode(), key=digest(key), deliver=print)
    operation.parse()
    settle([operation], BackPressure())
    return operation.answer if operation.status == 200 else operation.status


def test_a_code_and_its_secret_each_work_once(kim):
    secret, code = login.start("here")
    assert login.collect(secret) is None
    login.confirm(f" {code.lower().replace('-', ' ')} ", by=kim)
    for typed in code, "", "ÄÖ\0":
        with pytest.raises(InvalidInput):
            login.confirm(typed, by=kim)
    assert send(login.collect(secret)[1], "whoami").policy == "dev"
    for again in secret, code:
        with pytest.raises(NotFound):
            login.collect(again)
    assert [(r["by"], r["subject"]) for r in recorded("key.issue")] == [("kim", "kim (personal)")]


def test_a_request_expires_before_and_after_it_is_confirmed(kim):
    (_, waiting), (secret, code) = login.start("here"), login.start("here")
    login.confirm(code, by=kim)
    LoginRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    with pytest.raises(InvalidInput):
        login.confirm(waiting, by=kim)
    with pytest.raises(NotFound):
        login.collect(secret)


def test_anonymous_requests_are_bounded_for_a_network_and_for_all(db, monkeypatch):
    monkeypatch.setattr(login, "MAX_PER_NETWORK", 2)
    monkeypatch.setattr(login, "MAX_WAITING", 3)

    def start(last, **more):
        return Client().post("/login/device/start", REMOTE_ADDR=f"127.0.0.{last}", **more).status_code

    assert start(1, headers={"Origin": "http://127.0.0.1:1"}) == 403
    assert [start(last) for last in (1, 1, 1, 2, 3)] == [200, 200, 429, 200, 429]
    LoginRequest.objects.update(expires_at=timezone.now())
    assert start(1) == 200 and LoginRequest.objects.count() == 1


@pytest.mark.parametrize("groups, cause", [([], "in no group"), (["devs", "ops"], "different policies")])
def test_the_page_and_the_terminal_both_say_why_there_is_no_key(kim, groups, cause):
    give("ops", "other")
    actions.change_user(kim, groups=groups, by="test")
    secret, code = login.start("here")
    assert cause in signed_in(kim).post("/account/device/", {"code": code}).text
    with pytest.raises(Forbidden, match=cause):
        login.collect(secret)
    assert not Agent.objects.exists()


def test_the_key_fixes_the_user_for_rules_limits_cards_and_the_ledger(kim):
    key, other = key_for(kim), {"id": "ada", "groups": ["ops"]}
    for kind in "check", "call":
        assert [send(key, kind, tool="read", user=user).decision for user in (None, other)] == ["allow"] * 2
    assert send(key, "call", tool="deploy", user=other).decision == "deny"
    assert [send(key, "call", tool="search", user=name).decision for name in "ab"] == ["allow", "deny"]
    held = send(key, "call", tool="push", user=other)
    card = Approval.objects.get()
    assert (card.user, card.assignee) == ("kim", "kim")
    cast_vote(card.pk, "approve", by=kim)
    assert isinstance(send(key, "claim", held.id), Released)
    assert {record["user"] for record in recorded(type="decision")} == {"kim"}


def test_a_claim_is_judged_with_the_present_groups(kim):
    actions.change_user(kim, groups=["devs", "ops"], by="test")
    held = send(key := key_for(kim), "call", tool="deploy")
    cast_vote(Approval.objects.get().pk, "approve", by=kim)
    actions.change_user(kim, groups=["devs"], by="test")
    assert send(key, "claim", held.id) == 409
    assert Approval.objects.get().status != "claimed"


def test_taint_that_is_reported_without_a_session_reaches_the_keys_user(kim):
    send(key_for(kim), "taint", "(no session) ada", level="high")
    assert Agent.objects.get().sessions.get().key == "(no session) kim"


def test_an_ordinary_key_can_not_claim_to_be_verified_or_be_revoked_by_logout(kim):
    agent, key = actions.add_agent("kim (personal)", policy="dev", owner=kim, by="test")
    assert send(key, "call", tool="read", user="kim").decision == "deny"
    with pytest.raises(InvalidInput, match="verified"):
        send(key, "call", tool="read", user={"id": "kim", "verified": True})
    assert not login.revoke(key) and agent.keys.get().state == "active"
    assert send(key_for(kim), "whoami").name == "kim (personal 2)"


def test_an_admin_can_not_take_over_a_personal_agent(kim, admin):
    key_for(kim)
    agent = Agent.objects.get()
    for change in {"owner": admin}, {"policy": "other"}:
        with pytest.raises(Conflict):
            actions.change_agent(agent, **change, by=admin)
    with pytest.raises(Conflict):
        actions.issue_agent_key(agent, by=admin)


def test_a_key_follows_the_policy_and_keeps_it_while_a_group_gives_it(kim):
    key = key_for(kim)
    actions.change_user(kim, groups=["devs", "ops"], by="test")
    give("ops", "next")
    assert send(key, "whoami").policy == "dev"
    give("devs", "next")
    assert send(key, "whoami").policy == "next"
    assert [r["detail"] for r in recorded("agent.policy")] == [{"policy": "next", "before": "dev"}]
    assert [r["subject"] for r in recorded("group.policy")] == ["devs", "ops", "devs"]


@pytest.mark.parametrize(
    "change",
    [
        lambda kim: actions.deactivate_user(kim, by="test"),
        lambda kim: actions.change_user(kim, groups=["ops"], by="test"),
        lambda kim: actions.delete_group(ReviewGroup.objects.get(), by="test"),
        lambda kim: give("devs", ""),
    ],
)
def test_keys_stop_for_good_when_no_group_gives_a_policy(kim, change):
    key, (secret, code) = key_for(kim), login.start("here")
    login.confirm(code, by=kim)
    change(kim)
    with pytest.raises((Conflict, NotFound)):
        login.collect(secret)
    actions.reactivate_user(kim, by="test")
    actions.change_user(kim, groups=["devs"], by="test")
    give("devs", "dev")
    assert send(key, "whoami") == 401 and len(recorded("key.revoke")) == 1
    assert send(key_for(kim), "whoami").name == "kim (personal)"
