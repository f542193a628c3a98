"""Old calls and sessions are deleted, and no later call is judged more leniently for it."""

import uuid
from datetime import timedelta

import pytest

from accounts import sessions
from accounts.actions import issue_user_token
from accounts.models import AgentSession, PrunedSession
from approvals import tasks as approval_tasks
from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Approval, Grant, PrunedDenial, Vote
from custos.errors import Conflict, NotFound
from custos.evidence.records import drawn_at, new_id
from decisions import pruning, tasks
from decisions.models import DecidedCall, PrunedId
from ledger import archiving, queries, sealing
from ledger.models import IndexRow
from policies.actions import publish
from tests.approvals.office import Bot
from tests.retention.traffic import DAYS, POLICY, approve, call, hold


@pytest.fixture
def later(clock, retention):
    """Move the clock on, and do the worker's share."""

    def later(days=DAYS + 2):
        sealing.drain()
        clock.shift(timedelta(days=days))
        approval_tasks.keep_deadlines()
        approval_tasks.end_grants()
        tasks.remove_expired_counts()
        tasks.prune()

    return later


def refused(bot, id):
    with pytest.raises(Conflict, match="has been pruned") as refusal:
        call(bot, "read", id=id)
    return refusal.value.code == "id_reused"


def test_nothing_is_pruned_unless_retention_is_on(bot, ana, later, settings):
    settings.CUSTOS_ARCHIVE_DIR = ""
    approve(hold(bot, "pay"), ana, comment="fine")
    call(bot, "fetch")
    later(days=4000)
    assert (DecidedCall.objects.count(), AgentSession.objects.count()) == (2, 1)
    assert Vote.objects.get().comment == "fine"


def test_an_answer_is_repeated_until_its_time_is_up(bot, later):
    first = call(bot, "read")
    later(days=DAYS - 1)
    assert call(bot, "read", id=first.id) == first
    recent = call(bot, "read")
    later(days=2)
    assert [row.call_id for row in DecidedCall.objects.all()] == [recent.id]
    with pytest.raises(NotFound):
        bot.send("outcome", first.id, status="ok")


def test_no_pruned_id_starts_a_call_again_even_once_its_records_are_archived(bot, later, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    of_the_last_release = new_id()[:12] + "5" * 20
    chosen = ["refund-7", uuid.uuid4().hex, "0" * 32, of_the_last_release]
    drawn = [new_id(), new_id()]
    for id in *chosen, *reversed(drawn):
        call(bot, "read", id=id)
    drawn.append(bot.send("call", tool="read").id)
    later()
    archiving.archive_when_due()
    assert not DecidedCall.objects.exists() and not IndexRow.objects.exclude(call_id=None).exists()
    assert PrunedId.objects.count() == len(chosen)
    assert all(refused(bot, id) for id in (*chosen, *drawn))
    assert call(Bot("another"), "read", id="refund-7").decision == "allow"


def test_an_unused_id_that_only_looks_old_is_accepted(bot, later):
    old_uuid7 = new_id()[:12] + "7abc" + "8" * 16
    later(days=1)
    call(bot, "read")
    later()
    for id in old_uuid7, f"{7:032x}", "0", "000000000001c057" + "0" * 16, new_id():
        assert call(bot, "read", id=id).decision == "allow"


def test_an_id_from_a_clock_that_is_ahead_neither_runs_twice_nor_stops_other_calls(bot, clock, later):
    clock.shift(timedelta(days=3 * DAYS))
    ahead = new_id()
    clock.shift(timedelta(days=-3 * DAYS))
    first, _ = call(bot, "read", id=ahead), call(bot, "read")
    later()
    assert DecidedCall.objects.get().call_id == ahead and call(bot, "read", id=ahead) == first
    assert call(bot, "read").decision == "allow"
    later(days=3 * DAYS)
    assert refused(bot, ahead) and drawn_at(ahead)


def test_a_call_stays_while_it_waits_and_while_its_grant_lasts(bot, ana, later, settings):
    settings.CUSTOS_ARCHIVE_DAYS = 1
    publish(POLICY.replace("quorum: 2", "timeout: 5d").replace("for: 1h", "for: 5d"), by="root")
    waiting, granted, _ = hold(bot, "pay"), hold(bot, "mail"), call(bot, "read")
    approve(granted, ana, remember=GrantRequest())
    bot.claim(granted)
    later(days=3)
    assert DecidedCall.objects.count() == 2
    approve(waiting, ana)
    assert bot.claim(waiting).tool == "pay" and call(bot, "mail").decision == "allow"
    later(days=3)
    assert Approval.objects.get() == granted
    later(days=2)
    assert not any(model.objects.exists() for model in (Approval, Vote, Grant, DecidedCall))
    assert refused(bot, waiting.call_id)


def test_a_denial_still_stands_without_its_comment(bot, ana, later):
    cast_vote(hold(bot, "pay", to="eve").pk, "deny", by=ana, comment="never")
    later()
    assert not Approval.objects.exists() and PrunedDenial.objects.count() == 1
    assert call(bot, "pay", to="eve").reason == "a reviewer denied this call earlier in the session"
    assert call(bot, "pay", "another", to="eve").decision == "needs_approval"


def test_a_pruned_session_is_as_tainted_as_it_was(bot, later):
    bot.taint("critical", "bad")
    bot.send("taint", "odd", level="low", suspicious=2)
    before = call(bot, "wire", "bad")
    later()
    assert not AgentSession.objects.exists()
    after = call(bot, "wire", "bad")
    assert (after.decision, after.reason) == (before.decision, before.reason)
    assert after.decision != "allow" == call(bot, "wire", "new").decision
    assert call(Bot("another"), "wire", "bad").decision == "allow"
    assert bot.send("taint", "bad", level="low").level == "critical"
    assert bot.send("taint", "odd", level="low", suspicious=1).level == "high"
    later()
    assert sessions.levels([(bot.agent.pk, "odd")]) == {(bot.agent.pk, "odd"): "high"}
    assert PrunedSession.objects.count() == 2


def test_a_session_in_use_keeps_what_tainted_it(bot, later):
    call(bot, "fetch")
    later(days=DAYS - 1)
    call(bot, "read")
    later(days=DAYS - 1)
    assert sessions.sources(bot.agent, "chat") == ["output of fetch"]


def test_a_sessions_limits_and_history_outlast_its_calls(bot, later):
    assert [call(bot, tool).decision for tool in ("tip", "refund")] == ["allow", "allow"]
    later()
    assert not DecidedCall.objects.exists()
    assert [call(bot, tool).decision for tool in ("tip", "refund")] == ["deny", "deny"]


def test_a_pruned_session_can_be_seen_and_reset(bot, admin, client, later):
    for session in "one", "two":
        bot.taint("high", session)
    later()
    client.force_login(admin)
    page = client.get("/sessions/timeline/", {"agent": "bot", "session": "one"}).text
    assert "taint-high" in page and "has been pruned" in page
    bot.taint("critical", "two")
    token = {"Authorization": f"Bearer {issue_user_token(admin, name='t', by=admin)}"}
    for session, level in ("one", "high"), ("two", "critical"):
        answer = client.delete(f"/api/v1/agents/bot/sessions?session={session}", headers=token)
        assert answer.json()["level"] == level
        assert call(bot, "wire", session).decision == "allow"


def test_an_archived_grant_names_its_giver_for_as_long_as_a_use_is_in_the_database(bot, ana, later):
    publish(POLICY.replace("for: 1h", "for: 30d"), by="root")
    approve(hold(bot, "mail"), ana, remember=GrantRequest())
    for _ in range(16):
        call(bot, "read")
    later(days=20)
    call(bot, "mail")
    later(days=30)
    archiving.archive_when_due()
    later(days=DAYS + 2)
    assert not Grant.objects.exists() and queries.with_grants().get().given_by == "ana"
    archiving.archive_when_due()
    tasks.prune()
    assert not IndexRow.objects.exclude(grant_id=None).exists()
