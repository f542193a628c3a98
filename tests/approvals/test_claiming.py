from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from accounts import sessions
from accounts.actions import issue_agent_key, pause_agent, pause_all, revoke_agent_keys
from accounts.credentials import digest
from approvals import tasks
from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Payload
from custos.errors import Conflict, Forbidden, NotFound
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.operations import Operation
from ledger import bootstrap, checkpoint_file
from ledger.sealing import seal_waiting
from policies.actions import publish
from tests.approvals.office import POLICY, Bot, events, make_due, status_of

ARGS = {"amount": 5, "id": 2**64 + 1, "rate": 1.0, "note": "支払い \u202e"}
REST = "decision: needs_approval, reason: someone should look"


@pytest.fixture
def approved(bot, ana):
    return cast_vote(bot.ask("pay", **ARGS).pk, "approve", by=ana, comment="go ahead")


def test_an_approval_releases_its_arguments_to_one_claimant(bot, approved):
    released = bot.claim(approved)
    assert (released.tool, repr(released.args), released.reason) == ("pay", repr(ARGS), "go ahead")
    assert bot.claim(approved) == released
    for other in ("someone else", None):
        with pytest.raises(Conflict, match="claimed"):
            bot.claim(approved, other)
    assert len(events(action="claim")) == 1


def test_a_claim_without_a_claimant_cannot_be_repeated(bot, approved):
    bot.claim(approved, None)
    with pytest.raises(Conflict):
        bot.claim(approved, None)


def test_only_an_approved_call_of_ones_own_can_be_claimed(bot, ana, approved):
    pending, denied = bot.ask("pay", amount=1), cast_vote(bot.ask("pay", amount=2).pk, "deny", by=ana)
    for agent, held, code in [
        (bot, pending, "pending"),
        (bot, denied, "rejected"),
        (Bot("b"), approved, "not_found"),
    ]:
        with pytest.raises((Conflict, NotFound)) as refusal:
            agent.claim(held)
        assert refusal.value.code == code


def test_an_approval_can_be_claimed_until_its_cards_deadline_and_for_at_least_five_minutes(bot, ana):
    early, late = bot.ask("pay", amount=1), bot.ask("pay", amount=2)
    type(late).objects.filter(pk=late.pk).update(expires_at=timezone.now() + timedelta(seconds=30))
    assert cast_vote(early.pk, "approve", by=ana).expires_at == early.expires_at
    left = cast_vote(late.pk, "approve", by=ana).expires_at - timezone.now()
    assert timedelta(minutes=4) < left <= timedelta(minutes=5)


def test_a_late_claim_fails_without_the_worker(bot, approved):
    make_due(approved)
    with pytest.raises(Conflict, match="not claimed in time"):
        bot.claim(approved)
    assert len(events(action="expire")) == 1


def test_cancelling_ends_a_pending_or_approved_call_once(bot, ana, approved):
    for held in (approved, bot.ask("pay", amount=1)):
        bot.cancel(held)
        assert status_of(held) == ("cancelled", "cancelled by the agent")
        for late in (bot.cancel, bot.claim, lambda held: cast_vote(held.pk, "approve", by=ana)):
            with pytest.raises(Conflict):
                late(held)
    assert not Payload.objects.exists()


def test_arguments_outlast_a_claim_only_by_the_time_for_repeats(bot, approved):
    bot.claim(approved)
    tasks.erase_arguments()
    assert Payload.objects.get().erase_at <= timezone.now() + timedelta(minutes=5)
    Payload.objects.update(erase_at=timezone.now())
    make_due(approved)
    tasks.erase_arguments()
    tasks.keep_deadlines()
    assert not Payload.objects.exists()
    assert status_of(approved).status == "claimed"
    with pytest.raises(Conflict):
        bot.claim(approved)


@pytest.mark.parametrize("everyone", [False, True])
def test_a_pause_holds_a_release_back_until_it_ends(bot, approved, everyone):
    def pause(on):
        pause_all(on, by="root") if everyone else pause_agent(bot.agent, on, by="root")

    pause(True)
    with pytest.raises(Conflict, match="paused"):
        bot.claim(approved)
    pause(False)
    assert bot.claim(approved).args == ARGS


def test_a_call_made_with_a_key_since_revoked_is_never_released(bot, approved):
    revoke_agent_keys(bot.agent, by="root")
    bot.secret = issue_agent_key(bot.agent, by="root")
    with pytest.raises(Conflict, match="revoked"):
        bot.claim(approved)
    assert status_of(approved).status == "denied"


@pytest.mark.parametrize(
    ("now", "why"),
    [
        ("decision: deny", "now refused by rule rest"),
        ("decision: needs_approval, approval: {quorum: 2}", "stricter approval"),
        ("decision: needs_approval, approval: {group: legal}", "stricter approval"),
        ("decision: transform, set: {args.amount: 1}}\n  - {id: all, decision: allow", "rewrites"),
    ],
)
def test_a_claim_is_judged_by_the_current_policy(bot, approved, now, why):
    publish(POLICY.replace(REST, now), by="root")
    with pytest.raises(Conflict, match=why):
        bot.claim(approved)
    assert why in status_of(approved).reason
    assert [event["status"] for event in events(action="claim")] == ["denied"]


@pytest.mark.parametrize("now", ["decision: allow", "decision: needs_approval, approval: {group: finance}"])
def test_a_new_policy_that_the_approval_satisfies_releases_it(bot, approved, now):
    publish(POLICY.replace(REST, now), by="root")
    assert bot.claim(approved).args == ARGS


def test_an_injection_found_meanwhile_stops_the_release(bot, approved):
    bot.taint("critical")
    with pytest.raises(Conflict, match="prompt injection"):
        bot.claim(approved)


def test_releasing_an_untrusted_tool_taints_its_session(bot, ana):
    held = cast_vote(bot.ask("fetch", url="https://example.com").pk, "approve", by=ana)
    assert sessions.sources(bot.agent, "chat") == []
    assert bot.claim(held).scan and bot.claim(held).scan
    assert sessions.sources(bot.agent, "chat") == ["output of fetch"]


def test_a_rewritten_call_is_released_as_rewritten(bot, ana):
    calls = [bot.ask("search", limit=500), bot.ask("delete", path="a")]
    released = [bot.claim(cast_vote(held.pk, "approve", by=ana)) for held in calls]
    assert [(each.tool, each.args) for each in released] == [
        ("search", {"limit": 100}),
        ("trash", {"path": "a"}),
    ]


def test_a_database_put_back_releases_nothing_again(bot, ana, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_file, "path", lambda: tmp_path / "sealed.checkpoint")
    held = cast_vote(bot.ask("send_email", to="kim").pk, "approve", by=ana, remember=GrantRequest(uses=1))
    seal_waiting()
    backup = transaction.savepoint()
    bot.claim(held)
    assert bot.ask("send_email", to="kim").overruled == "grant"
    seal_waiting()
    checkpoint_file.path().write_text(bootstrap.head().checkpoint)
    transaction.savepoint_rollback(backup)
    with pytest.raises(Conflict, match="older backup"):
        bot.claim(held, "someone else")
    assert bot.ask("send_email", to="kim").status == "pending"


CEDAR = """
version: 1
id: office
cedar: |
  @decision("needs_approval")
  permit(principal, action, resource) when { context.args.amount < %d };
"""


def test_cedar_judges_edits_and_claims_and_a_stale_answer_is_not_used(bot, ana):
    first, second = bot.ask("pay", amount=5), bot.ask("pay", amount=50)
    publish(CEDAR % 100, by="root")
    with pytest.raises(Forbidden):
        cast_vote(first.pk, "approve", by=ana, args={"amount": 500})
    cast_vote(first.pk, "approve", by=ana, args={"amount": 6})
    cast_vote(second.pk, "approve", by=ana)
    assert bot.claim(first).args == {"amount": 6}
    claim = Operation("claim", second.call_id, b"{}", key=digest(bot.secret), deliver=None)
    claim.parse()
    settle([claim], BackPressure())
    claim.detour()
    publish(CEDAR % 10, by="root")
    settle([claim], BackPressure())
    claim.detour()
    settle([claim], BackPressure())
    assert "now refused" in claim.answer.error.message
