"""Who hears of a call that only its own user decides."""

import pytest

from accounts.actions import add_user
from accounts.models import User
from approvals.actions import cast_vote
from approvals.notifications.actions import add_destination
from policies.actions import publish
from tests.approvals.office import POLICY
from tests.approvals.test_pages import browser_of
from tests.notifications.receiver import log

OWN = "  - {id: own, when: {tool: book}, decision: needs_approval, approval: {by: user}}\n"


@pytest.fixture
def kim(bot):
    publish(POLICY.replace("rules:\n", "rules:\n" + OWN), by="root")
    return add_user("kim", roles=[], email="kim@example.com", by="root")


def book(bot, user="kim", room="secret"):
    return bot.ask("book", call_options={"user": user}, room=room)


def test_an_assignee_is_mailed_their_own_calls_and_no_others(bot, kim, add, deliver, smtp, admin):
    add("email")
    add_user("lou", roles=[], by="root")
    held, _ = book(bot), book(bot, "lou", room="other")
    deliver()
    [mail] = smtp
    assert mail["To"] == "kim@example.com" and held.get_absolute_url() in mail.get_content()
    assert "secret" not in mail.get_content()
    bot.ask("fetch")
    deliver()
    assert [mail["To"] for mail in smtp[1:]] == ["team@example.com"]
    page = browser_of(admin).get("/notifications/")
    assert len(page.context["destinations"]) == 1 and "<bdi>kim</bdi>, by mail" in page.text


def test_an_account_that_is_deactivated_meanwhile_gets_no_mail(bot, kim, deliver, smtp):
    book(bot)
    User.objects.filter(pk=kim.pk).update(is_active=False)
    deliver()
    assert (list(smtp), log()) == ([], [("skipped", "the account is deactivated or has no address")])


def test_a_program_that_resumes_runs_hears_only_of_the_decision(bot, kim, deliver, receiver):
    for name, group in {"all": None, "ungrouped": ""}.items():
        address = f"{receiver.url}/{name}"
        add_destination(name, kind="webhook", address=address, group=group, tell_decisions=True, by="root")
    held = book(bot)
    deliver()
    assert receiver.posts == []
    cast_vote(held.pk, "approve", by=kim)
    deliver()
    [post] = receiver.posts
    [call] = post.json["data"]["calls"]
    assert (post.path, post.json["type"], call["status"]) == ("/all", "approvals.decided", "approved")
