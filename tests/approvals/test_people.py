"""Calls that are made for a person, and calls that only that person decides."""

import pytest

from accounts.actions import add_user
from approvals import voters
from approvals.actions import cast_vote
from approvals.models import ASKED_IN_CLIENT, Approval
from approvals.notifications import outbox
from approvals.notifications.actions import add_destination
from approvals.notifications.models import Notice
from custos.errors import Forbidden, NotFound
from policies.actions import publish
from tests.approvals.office import POLICY, status_of
from tests.approvals.test_api import LIST, caller, vote
from tests.approvals.test_pages import browser_of, listed

ASK_THE_USER = (
    "  - {id: rest, when: {tool: pay}, decision: needs_approval, approval: {by: user}}\n  - {id: other,"
)


@pytest.fixture
def kim(db):
    return add_user("kim", roles=[], email="kim@example.com", by="root")


def held_for(bot, tool="pay", amount=5, **fields):
    held = bot.ask(tool, amount=amount)
    Approval.objects.filter(pk=held.pk).update(**fields)
    return Approval.objects.get(pk=held.pk)


def test_only_the_assignee_sees_and_decides_a_call_and_needs_no_role(bot, kim, sam):
    assert caller(kim).get(LIST).status_code == 403
    own, shared = held_for(bot, assignee="kim", user="kim"), bot.ask("pay", amount=6)
    assert (listed(kim), listed(sam)) == ([own.pk], [shared.pk])
    [item] = caller(kim).get(LIST).json()["items"]
    assert (item["id"], item["user"], item["assignee"]) == (own.pk, "kim", "kim")
    for user, other in (sam, own), (kim, shared):
        assert vote(caller(user), other.pk, {"vote": "approve"}).status_code == 404
        assert browser_of(user).get(f"/approvals/{other.pk}/arguments/").status_code == 404
    assert vote(caller(kim), own.pk, {"vote": "approve"}).json()["status"] == "approved"
    histories = [browser_of(user).get("/approvals/history/").text for user in (kim, sam)]
    assert [own.get_absolute_url() in page for page in histories] == [True, False]
    assert voters.counted(own, voters.audience("", "", False), not_owner=False) == []


def test_nobody_sees_a_call_that_its_client_asks_about(bot, sam):
    held = held_for(bot, assignee=ASKED_IN_CLIENT, user="sam")
    assert listed(sam) == caller(sam).get(LIST).json()["items"] == []
    assert browser_of(sam).get("/").context["held"] == 0
    with pytest.raises(NotFound):
        cast_vote(held.pk, "approve", by=sam)


@pytest.mark.parametrize("assignee", ["kim", ASKED_IN_CLIENT])
def test_no_shared_destination_is_told_that_an_assigned_call_waits(bot, assignee):
    held = held_for(bot, assignee=assignee)
    add_destination("all", kind="webhook", address="http://127.0.0.1:1/", group=None, by="root")
    outbox.note(held, "held")
    assert not Notice.objects.exists()


@pytest.mark.parametrize("user_id", ["lou", " LOU", "Lou@Example.com"])
def test_a_reviewer_cannot_approve_a_call_that_is_made_for_them(bot, user_id):
    lou = add_user("lou", roles=["reviewer"], email="lou@example.com", by="root")
    held = held_for(bot, user=user_id)
    for extra in {}, {"args": {"amount": 4}}:
        refused = vote(caller(lou), held.pk, {"vote": "approve", **extra})
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "own_call")
    assert cast_vote(held.pk, "deny", by=lou).status == "rejected"


def test_an_approval_stops_counting_once_its_giver_turns_out_to_be_the_calls_user(bot, ana, ben):
    held = held_for(bot, amount=5000, user="ana@example.com")
    cast_vote(held.pk, "approve", by=ana)
    type(ana).objects.filter(pk=ana.pk).update(email="ana@example.com")
    assert cast_vote(held.pk, "approve", by=ben).status == "pending"


def test_an_assignees_edit_that_needs_reviewers_goes_to_them(bot, kim, ana):
    held = held_for(bot, assignee="kim", user="kim")
    edited = cast_vote(held.pk, "approve", by=kim, args={"amount": 5000})
    assert (edited.status, edited.assignee, edited.standing_votes) == ("pending", "", [])
    assert listed(ana) == [held.pk]


def test_a_reviewer_cannot_edit_a_call_into_one_that_its_user_decides(bot, ana):
    held = bot.ask("pay", amount=5000)
    publish(POLICY.replace("  - {id: rest,", ASK_THE_USER), by="root")
    with pytest.raises(Forbidden, match="its user"):
        cast_vote(held.pk, "approve", by=ana, args={"amount": 5})
    assert status_of(held).status == "pending"


def test_the_overview_counts_holds_by_user(bot, sam):
    for amount, user in enumerate(["kim", "kim", "lou", ""]):
        held_for(bot, amount=amount, user=user)
    page = browser_of(sam).get("/")
    assert [(user, cause.held) for user, cause in page.context["users"]] == [("kim", 2), ("lou", 1)]
    assert "?user=kim" in page.text
