import threading

import pytest
from django.db import connection

from accounts.actions import deactivate_user
from approvals import checks, tasks
from approvals.actions import cast_vote
from approvals.models import Approval
from approvals.signals import needs_attention
from custos.errors import Conflict, Forbidden, InvalidInput, NotFound
from custos.policy import load_policy
from tests.approvals.office import POLICY, Bot, events, make_due, status_of


@pytest.mark.parametrize(("vote", "status"), [("approve", "approved"), ("deny", "rejected")])
def test_the_agent_gets_the_comment_and_the_ledger_only_its_hash(bot, ana, vote, status):
    held = bot.ask("pay", amount=5)
    cast_vote(held.pk, vote, by=ana, comment=" marker 理由 ")
    assert status_of(held) == (status, "marker 理由")
    [event] = events(type="approval")
    assert (event["reviewer"], event["vote"], event["status"]) == ("ana", vote, status)
    assert (event["args_hash"], event["comment_hash"]) == (
        held.args_hash,
        held.hash_of("marker 理由".encode()),
    )
    assert "marker" not in str(events())


def test_nothing_in_the_tables_holds_arguments_or_comments_in_clear(bot, ana):
    held = bot.ask("send_email", to="marker@example.com")
    cast_vote(held.pk, "approve", by=ana, comment="marker")
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            cells = [bytes(cell) if isinstance(cell, memoryview) else cell for row in cursor for cell in row]
            assert "marker" not in str(cells), table


def test_a_quorum_needs_distinct_people(bot, ana, ben):
    held = bot.ask("pay", amount=5000)
    cast_vote(held.pk, "approve", by=ana, comment="fine")
    with pytest.raises(Conflict, match="already approved"):
        cast_vote(held.pk, "approve", by=ana)
    assert status_of(held).status == "pending"
    cast_vote(held.pk, "approve", by=ben, comment="agreed")
    assert status_of(held) == ("approved", "fine\nagreed")
    assert [event["status"] for event in events(action="vote")] == ["pending", "approved"]


def test_one_denial_ends_a_quorum(bot, ana, ben):
    held = bot.ask("pay", amount=5000)
    cast_vote(held.pk, "approve", by=ana)
    cast_vote(held.pk, "deny", by=ben)
    assert status_of(held) == ("rejected", "denied by a reviewer")


def test_the_vote_of_someone_since_removed_does_not_count(bot, ana, ben, admin):
    held = bot.ask("pay", amount=5000)
    cast_vote(held.pk, "approve", by=ana)
    deactivate_user(ana, by="admin")
    assert cast_vote(held.pk, "approve", by=ben).status == "pending"


def test_others_cannot_vote(bot, sam, lee, admin, auditor):
    held = bot.ask("pay", amount=5000)
    for user, error in [(sam, NotFound), (lee, NotFound), (admin, Forbidden), (auditor, Forbidden)]:
        with pytest.raises(error):
            cast_vote(held.pk, "deny", by=user)
    assert events(type="approval") == []


def test_an_owner_can_deny_but_not_approve_or_edit(bot, ana, ben):
    owned = Bot("anas-bot", owner=ana)
    first, second = owned.ask("deploy", n=1), owned.ask("deploy", n=2)
    for edit in (None, {"n": 3}):
        with pytest.raises(Forbidden, match="you own this agent"):
            cast_vote(first.pk, "approve", by=ana, args=edit)
    assert cast_vote(first.pk, "approve", by=ben).status == "approved"
    assert cast_vote(second.pk, "deny", by=ana).status == "rejected"


def test_escalation_adds_a_group_once_and_asks_for_attention(bot, ana, lee):
    heard = []

    def hear(approval, reason, **_):
        heard.append((approval.pk, reason))

    needs_attention.connect(hear)
    held = bot.ask("pay", amount=5000)
    tasks.keep_deadlines()
    assert heard == [(held.pk, "held")]
    make_due(held, "escalate_at")
    tasks.keep_deadlines()
    tasks.keep_deadlines()
    assert heard == [(held.pk, "held"), (held.pk, "escalated")]
    assert len(events(action="escalate", group="leads")) == 1
    cast_vote(held.pk, "approve", by=lee)
    cast_vote(held.pk, "approve", by=ana)
    assert bot.claim(held).args == {"amount": 5000}


def test_a_late_vote_fails_without_the_worker(bot, ana):
    held = bot.ask("pay", amount=5)
    make_due(held)
    assert status_of(held).status == "expired"
    with pytest.raises(Conflict, match="expired"):
        cast_vote(held.pk, "approve", by=ana)
    tasks.keep_deadlines()
    assert [event["action"] for event in events(type="approval")] == ["expire"]


def test_the_worker_expires_any_number_of_calls_and_only_those_due(bot):
    *due, waiting = [bot.ask("pay", amount=n) for n in range(2 * tasks.BATCH + 2)]
    for held in due:
        make_due(held)
    tasks.keep_deadlines()
    assert len(events(action="expire")) == len(due)
    assert list(Approval.objects.filter(payload__isnull=False)) == [waiting]


@pytest.mark.parametrize("comment", ["x" * 2001, "a\0b"])
def test_an_unusable_comment_is_refused(bot, ana, comment):
    with pytest.raises(InvalidInput, match="a comment is text"):
        cast_vote(bot.ask("pay", amount=5).pk, "deny", by=ana, comment=comment)


@pytest.mark.django_db(transaction=True)
def test_of_racing_reviewers_one_wins_and_the_other_learns_who(bot, ana, ben):
    calls = [bot.ask("pay", amount=n) for n in range(10)]
    together, refusals = threading.Barrier(2, timeout=30), []

    def race(user, vote):
        for held in calls:
            together.wait()
            try:
                cast_vote(held.pk, vote, by=user)
            except Conflict as error:
                refusals.append(str(error))
        connection.close()

    racers = [threading.Thread(target=race, args=each) for each in [(ana, "approve"), (ben, "deny")]]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    winners = {"approved": "approved by ana", "rejected": "rejected by ben"}
    assert [text.split(": ")[1] for text in refusals] == [winners[status_of(held).status] for held in calls]
    assert len(events(action="vote")) == len(calls)


def test_publishing_warns_of_a_quorum_that_nobody_can_reach(ana):
    Bot("anas-bot", owner=ana)
    assert checks.unreachable_quorums(load_policy(POLICY)) == [
        "rule large: its quorum of 2 can't be reached: there is 1 reviewer in finance or leads",
        "rule four-eyes: its quorum of 1 can't be reached for agent anas-bot, whose owner may not approve",
        "rule pair: its quorum of 2 can't be reached: there is 1 reviewer",
    ]


def test_reachable_quorums_get_no_warning(ana, ben, lee):
    assert checks.unreachable_quorums(load_policy(POLICY)) == []
