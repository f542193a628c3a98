"""One call's damaged row costs that call, and nothing else."""

import json

import pytest
from django.test import Client

from accounts.actions import issue_user_token
from approvals import layout
from approvals.actions import cast_vote
from approvals.models import Approval, Payload, Vote
from custos.errors import Conflict
from tests.approvals.office import events, status_of
from tests.approvals.test_pages import browser_of, listed

DAMAGE = {
    "changed": lambda rows: rows.update(preview=b"x" * 99, call=b"x" * 99),
    "cut short": lambda rows: rows.update(preview=b"x", call=b""),
    "deleted": lambda rows: rows.delete(),
}


def refuses_approval(held, user):
    with pytest.raises(Conflict) as refusal:
        cast_vote(held.pk, "approve", by=user)
    return refusal.value.code == "damaged" and status_of(held).status == "pending"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_call_is_listed_with_the_others_and_can_only_be_denied(bot, ana, damage):
    bad, good = bot.ask("pay", amount=5), bot.ask("pay", amount=6)
    DAMAGE[damage](Payload.objects.filter(pk=bad.pk))
    assert listed(ana) == listed(ana, "?q=pay") == [bad.pk, good.pk]
    client = browser_of(ana)
    page = client.get("/approvals/").text
    assert page.count("can’t be shown") == page.count('data-do="approve" hidden') == 1
    for path in "arguments", "editor":
        assert client.get(f"/approvals/{bad.pk}/{path}/").json()["error"]["code"] == "damaged"
    api = Client(headers={"Authorization": f"Bearer {issue_user_token(ana, by='root')}"})
    assert [item["args"] for item in api.get("/api/v1/approvals").json()["items"]] == [None, {"amount": 6}]
    assert refuses_approval(bad, ana)
    assert cast_vote(bad.pk, "deny", by=ana).status == "rejected"
    assert cast_vote(good.pk, "approve", by=ana).status == "approved"


def test_a_card_that_fails_to_render_takes_no_approval_and_logs_no_argument(bot, ana, monkeypatch, caplog):
    def rows_of(fields, *_):
        if fields:
            raise ValueError(json.dumps(fields[0].text))
        return []

    held = bot.ask("pay", amount=5, memo="private")
    monkeypatch.setattr(layout, "rows_of", rows_of)
    assert "can’t be shown" in browser_of(ana).get("/approvals/").text
    assert refuses_approval(held, ana)
    assert set(caplog.messages) == {f"held call {held.pk} can't be shown: ValueError"}


def test_damaged_arguments_behind_a_sound_card_are_neither_approved_nor_released(bot, ana):
    waiting, approved = bot.ask("pay", amount=5), bot.ask("pay", amount=6)
    cast_vote(approved.pk, "approve", by=ana)
    Payload.objects.update(call=b"x" * 99)
    assert refuses_approval(waiting, ana)
    with pytest.raises(Conflict, match="damaged"):
        bot.claim(approved)
    assert [event["status"] for event in events(action="claim")] == ["denied"]


def test_a_damaged_comment_is_said_to_be(bot, ana):
    held = bot.ask("pay", amount=5)
    cast_vote(held.pk, "deny", by=ana, comment="no")
    for model in Approval, Vote:
        model.objects.update(encrypted_comment=b"x" * 99)
    said = "(this text is damaged)"
    assert status_of(held) == ("rejected", said)
    assert bot.ask("pay", amount=5).verdict.reason.endswith(said)
    for path in "/approvals/denials/", held.get_absolute_url():
        assert said in browser_of(ana).get(path).text
