import base64
import hmac
import re

import pytest

from approvals.actions import cast_vote
from approvals.notifications.actions import encoded_secret
from approvals.tasks import keep_deadlines
from tests.approvals.office import make_due
from tests.notifications.receiver import log

HOSTILE = "<b>{{7}}`<!channel> @here <https://evil.example|x>\r\nBcc: x\u202e=?utf-8?q?a?="


def test_every_kind_carries_a_link_and_no_arguments(bot, add, deliver, receiver, smtp, settings, client, sam):
    for kind in "email", "slack", "webhook":
        add(kind)
    held = bot.ask("fetch", session="secret session", url="secret argument")
    deliver()
    link = f"{settings.CUSTOS_PUBLIC_URL}/approvals/{held.pk}/"
    texts = [smtp[0].get_content(), *(post.body.decode() for post in receiver.posts)]
    assert [link in text and "fetch" in text and "secret" not in text for text in texts] == [True] * 3
    assert (smtp[0]["To"], smtp[0]["Subject"]) == ("team@example.com", "Custos: A call is waiting for review")
    assert [state for state, _ in log()] == ["sent"] * 3

    client.force_login(sam)
    assert client.get(link).status_code == 200
    held.refresh_from_db()
    assert held.status == "pending"


def test_a_webhook_is_signed(bot, add, deliver, receiver):
    key = base64.b64decode(encoded_secret(add()).removeprefix("whsec_"))
    held = bot.ask("pay", amount=5000)
    deliver()
    [post] = receiver.posts
    signed = f"{post.headers['webhook-id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
    assert (
        post.headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    )
    [call] = post.json["data"]["calls"]
    assert {"id": held.pk, "event": "held", "group": "finance", "quorum": 2}.items() <= call.items()


def test_each_group_hears_only_of_its_own_calls(bot, add, deliver, receiver):
    for path, group in {"/none": "", "/finance": "finance", "/leads": "leads", "/all": None}.items():
        add(path=path, group=group)

    def heard():
        deliver()
        found = {p.path: [(c["tool"], c["event"]) for c in p.json["data"]["calls"]] for p in receiver.posts}
        receiver.posts.clear()
        return found

    bot.ask("fetch")
    large = bot.ask("pay", amount=5000)
    fetch, pay = ("fetch", "held"), ("pay", "held")
    assert heard() == {"/none": [fetch], "/finance": [pay], "/all": [fetch, pay]}
    make_due(large, "escalate_at")
    keep_deadlines()
    assert heard() == {"/leads": [("pay", "escalated")], "/all": [("pay", "escalated")]}


def test_a_call_that_an_edit_moves_is_announced_to_its_new_group_only(bot, add, deliver, receiver, ana):
    add("slack", "/none", group="")
    add("slack", "/finance", group="finance")
    cast_vote(bot.ask("pay", amount=5).pk, "approve", by=ana, args={"amount": 5000})
    deliver()
    assert [post.path for post in receiver.posts] == ["/finance"]


def test_an_escalation_says_so(bot, add, deliver, smtp):
    add("email", group="leads")
    make_due(bot.ask("pay", amount=5000), "escalate_at")
    keep_deadlines()
    deliver()
    assert smtp[0]["Subject"].endswith("(escalated)") and "escalated to leads" in smtp[0].get_content()


def test_an_agents_text_stays_text_in_mail(bot, add, deliver, smtp):
    add("email")
    bot.ask(HOSTILE)
    deliver()
    [mail] = smtp
    assert mail.get_content_type() == "text/plain" and mail["Bcc"] is None and "{{" not in mail["Subject"]
    shown = (
        "<b>{{7}}`<!channel> [@]here <https[:]//evil.example|x>⟨U+000D⟩⟨U+000A⟩Bcc: x⟨U+202E⟩=?utf-8?q?a?="
    )
    assert shown in mail.get_content()


def test_an_agents_text_stays_text_in_slack_and_webhooks(bot, add, deliver, receiver, settings):
    add("slack", "/slack")
    add("webhook", "/hook")
    held = bot.ask(HOSTILE)
    deliver()
    posts = {post.path: post for post in receiver.posts}
    slack = posts["/slack"].json
    assert set(re.findall("<(.*?)>", str(slack))) == {
        f"{settings.CUSTOS_PUBLIC_URL}/approvals/{held.pk}/|Review"
    }
    assert "&lt;!channel&gt; [@]here" in slack["text"] and slack["text"].count("`") == 4
    assert [block["text"]["type"] for block in slack["blocks"] if "{{7}}" in str(block)] == ["plain_text"]
    assert all(
        "\u202e" not in post.body.decode() and "⟨U+202E⟩" in post.body.decode() for post in posts.values()
    )


@pytest.mark.parametrize("kind, state", [("slack", "skipped"), ("webhook", "sent")])
def test_only_programs_hear_of_a_call_that_is_already_settled(bot, add, deliver, receiver, kind, state):
    add(kind)
    bot.cancel(bot.ask("fetch"))
    deliver()
    assert log()[0][0] == state and len(receiver.posts) == (state == "sent")
