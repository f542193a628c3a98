"""A person's profile, address and comments go. Their name stays, and the ledger still verifies."""

import json
from unittest.mock import patch

import pytest
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.apps import apps
from django.core.management import CommandError, call_command

from accounts import actions
from accounts.models import CacheEntry, User
from approvals.actions import cast_vote
from approvals.models import Approval, Vote
from approvals.notifications.models import Destination, SlackAccount
from custos.errors import Conflict, Forbidden
from custos.evidence.receipts import verify_receipt
from custos.evidence.verify import verify
from custos_base.db import query
from ledger import receipts, sealing
from ledger.snapshot import Snapshot
from policies.models import Draft
from tests.accounts.steps import Enrolled, is_signed_in, sign_in
from tests.approvals.office import events
from tests.retention.traffic import approve, call, hold
from tests.support.instance import PASSWORD, unique

ADDRESS = "ana.private@example.com"


def everything():
    tables = [model._meta.db_table for model in apps.get_models(include_auto_created=True)]
    rows = [row for table in tables for row in query(f"SELECT * FROM {table}")]
    return str([bytes(value) if isinstance(value, memoryview) else value for row in rows for value in row])


def test_nothing_of_the_profile_is_left(ledger, ana, ben, admin, client):
    actions.change_user(ana, email=ADDRESS, by=admin)
    actions.set_password(ana, PASSWORD, by=admin)
    sign_in("ana", client=client)
    assert is_signed_in(client)
    places = CacheEntry.objects.filter(cache_key__regex="browsers:|addresses:")
    Enrolled(ana)
    actions.issue_user_token(ana, name="laptop", by=ana)
    SocialAccount.objects.create(user=ana, provider="sso", uid="subject-77", extra_data={"name": "Ana Full"})
    SlackAccount.objects.create(user=ana, slack_id="U77", name="ana.in.slack")
    Destination.objects.create(name="(ana)", kind="email", assignee="ana")
    for author in "ana", "ben":
        Draft.objects.create(name="office", author=author, source=f"notes of {author}".encode())
    private = [ADDRESS, "subject-77", "Ana Full", "ana.in.slack", "(ana)", "notes of ana", "md5$"]
    assert all(text in everything() for text in private) and places.count() == 2

    actions.erase_user(ana, by=admin)

    assert [text for text in private if text in everything()] == []
    assert "notes of ben" in everything() and not is_signed_in(client)
    assert not (places.exists() or Authenticator.objects.exists() or ana.tokens.exists() or ana.last_login)


def test_comments_go_wherever_they_were_copied_and_the_evidence_still_holds(bot, ana, ben, admin):
    paid, waiting, denied = hold(bot, "pay", n=1), hold(bot, "pay", n=2), hold(bot, "pay", n=3)
    approve(paid, ana, comment="ana agrees")
    approve(paid, ben, comment="ben agrees")
    approve(waiting, ana, comment="ana again")
    cast_vote(denied.pk, "deny", by=ana, comment="ana objects")
    bot.claim(paid)
    repeated = call(bot, "pay", n=3)
    assert repeated.reason.endswith("ana objects")

    actions.erase_user(ana, by=admin)

    assert [(vote.name, vote.comment) for vote in Vote.objects.all() if vote.comment] == [
        ("ben", "ben agrees")
    ]
    assert Vote.objects.filter(name="ana").count() == 3
    assert [each.comment for each in Approval.objects.order_by("pk")] == ["ben agrees", "", ""]
    for id in repeated.id, None:
        assert call(bot, "pay", id=id, n=3).reason == "a reviewer denied this call earlier in the session"
    sealing.drain()
    assert verify(Snapshot.take().export()).ok
    receipt = receipts.for_call("bot", paid.call_id)
    assert verify_receipt(json.dumps(receipt).encode()).ok and "ana" in str(receipt)


def test_the_name_is_never_used_again(ledger, ana, admin):
    for _ in range(2):
        actions.erase_user(ana, by=admin)
    assert [(each["by"], each["subject"]) for each in events(action="user.erase")] == [("admin", "ana")]
    with pytest.raises(Conflict, match="already a user"):
        actions.add_user("ANA", roles=[], by=admin)
    with pytest.raises(Conflict, match="erased"):
        actions.reactivate_user(ana, by=admin)


def test_only_an_admin_erases_and_never_the_last_one(bot, ana, admin):
    approve(hold(bot, "pay"), ana, comment="mine")
    with pytest.raises(Forbidden):
        actions.erase_user(ana, by=ana)
    with pytest.raises(Conflict, match="last admin"):
        actions.erase_user(admin, by=admin)
    assert Vote.objects.get().comment == "mine" and not events(action="user.erase")


def test_an_erasure_that_fails_is_not_recorded_and_can_be_repeated(bot, ana, admin):
    approve(hold(bot, "pay"), ana, comment="mine")
    with patch("decisions.erasing.erase_comments", side_effect=OSError), pytest.raises(OSError):
        actions.erase_user(ana, by=admin)
    assert User.objects.get(pk=ana.pk).state == "deactivated" and not events(action="user.erase")
    actions.erase_user(ana, by=admin)
    assert (ana.state, Vote.objects.get().comment) == ("erased", "")


def test_the_page_and_the_local_command_erase(ledger, ana, ben, admin, client):
    actions.deactivate_user(ana, by=admin)
    client.force_login(admin)
    assert f"/users/{ana.pk}/erase/" in client.get(f"/users/{ana.pk}/").text
    page = client.post(f"/users/{ana.pk}/erase/", follow=True).text
    assert "This person has been erased" in page and "Reactivate" not in page
    with pytest.raises(CommandError, match="--yes"):
        call_command("user", "erase", "ben")
    assert len(events(action="user.erase")) == 1
    call_command("user", "erase", "ben", "--yes")
    assert [each["by"] for each in events(action="user.erase")] == ["admin", "(command line)"]


def test_the_remote_command_erases_under_its_users_name(instance):
    admin, person = instance.user("admin"), instance.user("reviewer", name=unique("kim/Zoë"))
    remote = {"CUSTOS_URL": instance.url, "CUSTOS_TOKEN": instance.token(admin)}
    with patch.dict(instance.env, remote):
        assert "is erased" in instance.run("user", "erase", person, "--yes").stderr
        users = json.loads(instance.run("user", "list", "--json").stdout)
    assert [each["state"] for each in users if each["name"] == person] == ["erased"]
    [record] = instance.records(action="user.erase", subject=person)
    assert record["by"] == admin and record["detail"]["by_token"]
