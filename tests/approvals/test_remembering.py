"""What is answered without a card: remembered denials, grants and floods."""

import pytest
from django.utils import timezone

from accounts.actions import reset_session, revoke_agent_keys
from approvals import bounds, grants, tasks
from approvals.actions import cast_vote, lift_denial
from approvals.grants import GrantRequest
from approvals.models import Approval, Grant
from custos.call import Restrict
from custos.errors import Conflict, InvalidInput, NotFound
from custos.lifecycle import screening
from policies.actions import publish
from tests.approvals.office import POLICY, Bot, events, make_due, status_of
from tests.approvals.test_pages import browser_of

MAIL = {"to": "kim@example.com", "body": "hello"}


def is_held(answer):
    return isinstance(answer, Approval)


def remember(bot, user, **wish):
    return cast_vote(
        bot.ask("send_email", **MAIL).pk, "approve", by=user, remember=GrantRequest(**wish)
    ).grant


def test_a_denied_call_is_denied_again_in_its_session_only(bot, ana):
    cast_vote(bot.ask("pay", amount=5, to="x").pk, "deny", by=ana, comment="wrong account")
    again = bot.ask("pay", to="x", amount=5)
    assert (again.verdict.decision, again.overruled) == ("deny", "refused_before")
    assert again.verdict.reason.endswith(": wrong account") and "wrong account" not in again.recorded_reason
    assert is_held(bot.ask("pay", amount=6, to="x"))
    assert is_held(bot.ask("pay", session="other", amount=5, to="x"))
    assert is_held(Bot("other").ask("pay", amount=5, to="x"))


def test_a_call_without_a_session_is_not_remembered(bot, ana):
    cast_vote(bot.ask("pay", session=None, amount=5).pk, "deny", by=ana)
    assert is_held(bot.ask("pay", session=None, amount=5))


def test_a_reviewer_of_the_call_lifts_its_denial(bot, ana, sam):
    twins = [bot.ask("pay", amount=5000) for _ in range(2)]
    for held in twins:
        cast_vote(held.pk, "deny", by=ana)
    with pytest.raises(NotFound):
        lift_denial(held.pk, by=sam)
    lift_denial(held.pk, by=ana)
    with pytest.raises(Conflict):
        lift_denial(held.pk, by=ana)
    assert is_held(bot.ask("pay", amount=5000))
    assert len(events(action="denial.lift", by="ana")) == 1


def test_a_grant_covers_the_same_arguments_until_it_is_used_up(bot, ana):
    grant = remember(bot, ana, uses=2)
    assert is_held(bot.ask("send_email", **MAIL | {"body": "other"}))
    assert is_held(Bot("other").ask("send_email", **MAIL))
    assert is_held(bot.ask("send_email", call_options={"server": "elsewhere"}, **MAIL))
    for _ in range(2):
        answer = bot.ask("send_email", **MAIL)
        assert (answer.verdict.decision, answer.grant) == ("allow", grant.pk)
    assert is_held(bot.ask("send_email", **MAIL))
    assert [each["action"] for each in events(subject=f"grant {grant.pk}")] == ["grant.create", "grant.end"]
    assert Grant.objects.get().summary == "" and "kim@" not in str(events())


def test_the_grants_page_shows_reviewers_the_place_that_a_grant_is_bound_to(bot, ana, admin):
    place = {"context": {"cwd": "/srv/app", "unread": "other"}}
    held = bot.ask("send_email", call_options=place, to=MAIL["to"], body="x" * 5000)
    grant = cast_vote(held.pk, "approve", by=ana, remember=GrantRequest()).grant
    assert grant.bound_to == ['context.cwd: "/srv/app"']
    assert "/srv/app" in browser_of(ana).get("/approvals/grants/").text
    assert "/srv/app" not in browser_of(admin).get("/approvals/grants/").text


def test_a_grant_for_targets_covers_no_other_recipient(bot, ana):
    grant = remember(bot, ana, scope="targets")
    assert bot.ask("send_email", to=MAIL["to"], body="anything").grant == grant.pk
    assert is_held(bot.ask("send_email", to="eve@example.com", body="hello"))
    assert is_held(bot.ask("send_email", **MAIL, cc="eve@example.com"))


def test_a_grant_yields_to_a_denial_the_callers_rules_and_a_more_tainted_session(bot, ana):
    cast_vote(bot.ask("send_email", session="refused", **MAIL).pk, "deny", by=ana)
    grant = remember(bot, ana)
    assert bot.ask("send_email", session="refused", **MAIL).overruled == "refused_before"
    assert is_held(bot.ask("send_email", call_options={"restrict": Restrict("needs_approval")}, **MAIL))
    bot.taint("low", session="other")
    assert is_held(bot.ask("send_email", session="other", **MAIL))
    assert bot.ask("send_email", **MAIL).grant == grant.pk


@pytest.mark.parametrize("swept", [False, True])
@pytest.mark.parametrize("ending", ["its time ran out", "the policy changed", "the session's taint rose"])
def test_a_grant_ends_for_good(bot, ana, ending, swept):
    remember(bot, ana)
    if "time" in ending:
        Grant.objects.update(expires_at=timezone.now())
    elif "policy" in ending:
        publish(POLICY + "# changed\n", by="root")
    else:
        bot.taint("low")
    if swept:
        tasks.end_grants()
    else:
        assert is_held(bot.ask("send_email", **MAIL))
    assert Grant.objects.get().ending == ending
    publish(POLICY, by="root")
    if "taint" in ending:
        reset_session(bot.agent, "chat", by="root")
    assert is_held(bot.ask("send_email", **MAIL))


def test_an_admin_or_a_reviewer_revokes_a_grant(bot, ana, admin):
    for user in (ana, admin):
        grant = remember(bot, ana)
        grants.revoke(grant.pk, by=user)
        with pytest.raises(Conflict):
            grants.revoke(grant.pk, by=user)
    assert is_held(bot.ask("send_email", **MAIL))
    assert [each["by"] for each in events(action="grant.revoke")] == ["ana", "admin"]


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        ("pay", {"remember": GrantRequest()}),
        ("migrate", {"remember": GrantRequest()}),
        ("fetch", {"remember": GrantRequest()}),  # Its own output would end the grant.
        ("send_email", {"remember": GrantRequest(seconds=3601)}),
        ("send_email", {"remember": GrantRequest(uses=4)}),
        ("send_email", {"remember": GrantRequest(scope="targets")}),
        ("send_email", {"remember": GrantRequest(), "args": {"amount": 6}}),
    ],
)
def test_a_grant_beyond_the_rule_is_refused_with_its_vote(bot, ana, tool, options):
    held = bot.ask(tool, amount=5)
    with pytest.raises(InvalidInput):
        cast_vote(held.pk, "approve", by=ana, **options)
    assert status_of(held).status == "pending" and events(type="approval") == []


def test_a_flood_is_denied_until_there_is_room(bot, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_PENDING", 2)
    first, _, third = [bot.ask("pay", amount=n) for n in range(3)]
    assert (third.verdict.decision, third.overruled) == ("deny", "flood")
    assert "already has 2 calls waiting" in third.verdict.reason
    assert is_held(Bot("other").ask("pay", amount=1))
    make_due(first)
    assert is_held(bot.ask("pay", amount=3))


def test_a_flood_of_large_calls_is_denied_sooner(bot, monkeypatch):
    monkeypatch.setattr(screening, "MAX_PENDING_BYTES", 2**20)
    assert is_held(bot.ask("write", text="x" * 2**20))
    assert "1 MiB of calls" in bot.ask("write", text="y").verdict.reason


def test_context_counts_against_the_cap_on_waiting_bytes(bot, monkeypatch):
    monkeypatch.setattr(screening, "MAX_PENDING_BYTES", 2**20)
    assert is_held(bot.ask("write", call_options={"context": {"history": "x" * 2**20}}))
    assert bot.ask("write", text="y").overruled == "flood"


@pytest.mark.parametrize("other", [{"cwd": "/shop"}, {"workspace": "/shop"}, {"env": "live"}, {"cwd": None}])
def test_a_grant_binds_the_place_and_the_context_that_its_policy_reads(bot, ana, other):
    publish(POLICY + "  - {id: env, when: {context.env: test}, decision: deny}\n", by="root")
    context = {"cwd": "/scratch", "workspace": "/scratch", "env": "staging", "request": 1}
    held = bot.ask("send_email", call_options={"context": context}, **MAIL)
    grant = cast_vote(held.pk, "approve", by=ana, remember=GrantRequest()).grant
    assert is_held(bot.ask("send_email", call_options={"context": context | other}, **MAIL))
    assert is_held(bot.ask("send_email", call_options={"context": context, "user": "kim"}, **MAIL))
    assert bot.ask("send_email", call_options={"context": context | {"request": 2}}, **MAIL).grant == grant.pk


def test_a_grant_ends_with_its_givers_account(bot, ana):
    remember(bot, ana)
    type(ana).objects.filter(pk=ana.pk).update(is_active=False)
    assert is_held(bot.ask("send_email", **MAIL))
    assert Grant.objects.get().ending == "ana may no longer approve such calls"


def test_a_grant_ends_with_the_key_that_asked_for_it(bot, ana):
    remember(bot, ana)
    revoke_agent_keys(bot.agent, by="root")
    tasks.end_grants()
    assert Grant.objects.get().ending == "the agent's key was revoked"


def test_a_command_is_remembered_by_what_it_does_and_not_by_its_description(bot, ana):
    publish(POLICY.replace("[send_email, fetch]", "Bash"), by="root")
    held = bot.ask("Bash", command="make", description="Build")
    grant = cast_vote(held.pk, "approve", by=ana, remember=GrantRequest()).grant
    assert bot.ask("Bash", command="make", description="Build again").grant == grant.pk
    cast_vote(bot.ask("Bash", command="make clean", description="Build").pk, "deny", by=ana)
    assert bot.ask("Bash", command="make clean", description="Tidy").overruled == "refused_before"
