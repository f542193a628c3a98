"""Destinations through the admin API."""

import hmac
import json
from base64 import b64decode, b64encode

import pytest

from accounts.actions import add_group, add_user
from approvals.notifications.models import Destination
from tests.accounts.steps import recorded
from tests.accounts.test_api import api_of

PATH = "destinations/On call/pager"


@pytest.fixture
def ada(db):
    add_group("finance", by="test")
    return add_user("ada", roles=["admin"], by="test")


@pytest.fixture
def api(ada, settings):
    settings.CUSTOS_MAIL = True
    return api_of(ada, scopes=["destinations"])


@pytest.fixture
def added(api, receiver):
    fields = {"name": "On call/pager", "kind": "webhook", "address": f"{receiver.url}/private-path"}
    return api("post", "destinations", fields | {"group": "finance", "tell_decisions": True}).json()


@pytest.mark.django_db(transaction=True)
def test_a_webhook_is_added_tested_and_removed_and_its_secrets_are_not_read_back(
    api, ada, added, receiver, deliver
):
    secret = api("post", f"{PATH}/secret").json()["secret"]
    test = api("post", f"{PATH}/test")
    assert (test.status_code, api("post", f"{PATH}/test").status_code) == (202, 409)
    deliver()
    [posted] = receiver.posts
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(posted.headers).encode() + posted.body
    signature = b64encode(hmac.digest(b64decode(secret.removeprefix("whsec_")), signed, "sha256")).decode()
    assert secret != added["secret"] and posted.headers["webhook-signature"] == f"v1,{signature}"

    log, listed, deleted = api("get", f"{PATH}/deliveries"), api("get", "destinations"), api("delete", PATH)
    assert [(each["number"], each["state"]) for each in log.json()["items"]] == [
        (test.json()["number"], "sent")
    ]
    assert listed.json()["items"] == [deleted.json()] and api("get", PATH).status_code == 404
    assert (deleted.json()["address_hint"], deleted.json()["latest"]) == ("127.0.0.1", "sent")
    records = recorded("destination.")
    assert [(r["action"], r["by"], r["detail"]["by_token"]) for r in records] == [
        (f"destination.{verb}", "ada", ada.tokens.get().pk) for verb in ("add", "secret", "test", "delete")
    ]
    shown = log.text + listed.text + deleted.text + json.dumps(records)
    assert "private-path" not in shown + json.dumps(added) and "whsec_" not in shown


def test_a_change_keeps_the_fields_that_it_does_not_name(api, added, receiver):
    del added["secret"]
    assert api("patch", PATH, {"paused": True}).json() == added | {"paused": True}
    changed = {"name": "Pager", "group": None}
    assert api("patch", PATH, changed).json() == added | changed | {"paused": True}
    assert Destination.objects.get().address == f"{receiver.url}/private-path"
    api("patch", "destinations/Pager", {"address": f"{receiver.url}/new"})
    assert Destination.objects.get().address == f"{receiver.url}/new"
    assert [r["detail"].get("changed") for r in recorded("destination.")] == [
        *(None, None, ["name", "group"], ["address"])
    ]


def test_a_destination_hears_only_of_calls_with_no_group_unless_told_otherwise(api):
    added = api("post", "destinations", {"name": "m", "kind": "email", "address": "A <a@example.com>"}).json()
    assert (added["group"], added["address_hint"], added["secret"]) == ("", "a@example.com", None)


def test_bad_input_is_refused_and_changes_nothing(api, added):
    mail = {"name": "mail", "kind": "email", "address": "a@example.com"}
    for method, path, body, status in [
        ("post", "destinations", mail | {"group": "finanse"}, 404),
        ("post", "destinations", mail | {"kind": "pigeon"}, 400),
        ("post", "destinations", mail | {"tell_decisions": True}, 400),
        ("post", "destinations", mail | {"kind": "slack_app", "address": "C0123ABCDEF"}, 409),
        ("post", "destinations", mail | {"name": added["name"]}, 409),
        ("patch", PATH, {"paused": True, "address": "pager.example.com"}, 400),
        ("patch", PATH, {"paused": True, "group": "finanse"}, 404),
        ("patch", PATH, {"address": ""}, 400),
        ("patch", PATH, {"kind": "email"}, 400),
    ]:
        assert api(method, path, body).status_code == status, body
    assert len(recorded("destination.")) == 1


def test_a_token_for_another_area_is_told_which_scope_it_lacks(ada, added):
    refusal = api_of(ada, scopes=["tools"])("get", "destinations")
    assert refusal.status_code == 403
    assert refusal.json()["error"]["message"].endswith("limited to tools, which does not cover destinations")


def test_a_user_s_own_mailbox_is_out_of_reach(api):
    Destination.objects.create(name="own", kind="email", assignee="ada")
    assert api("get", "destinations").json()["items"] == []
    assert api("delete", "destinations/own").status_code == 404


def test_no_mail_destination_is_added_or_resumed_without_a_mail_server(api, settings):
    mail = {"name": "mail", "kind": "email", "address": "a@example.com"}
    api("post", "destinations", mail)
    settings.CUSTOS_MAIL = False
    assert api("patch", "destinations/mail", {"paused": True}).status_code == 200
    for refusal in (
        api("post", "destinations", mail | {"name": "b"}),
        api("patch", "destinations/mail", {"paused": False}),
    ):
        assert refusal.status_code == 409 and "CUSTOS_SMTP_HOST" in refusal.text
    assert [(each.name, each.enabled) for each in Destination.objects.all()] == [("mail", False)]
