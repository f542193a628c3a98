import asyncio
import gc
import tracemalloc
import weakref

import pytest
from asgiref.sync import async_to_sync
from django.test import Client

from accounts.actions import issue_agent_key, issue_user_token
from approvals import api
from approvals.actions import cast_vote
from custos_site.asgi import pages
from tests.approvals.office import make_due, status_of
from tests.approvals.test_pages import browser_of
from tests.support.instance import eventually

LIST = "/api/v1/approvals"


def caller(user=None, token=None):
    token = token or issue_user_token(user, by="root")
    return Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {token}"})


def vote(client, pk, body):
    return client.post(f"{LIST}/{pk}/votes", body, content_type="application/json")


def test_the_list_pages_through_what_the_reviewer_may_decide(bot, sam):
    held = [bot.ask("pay", amount=n) for n in (1, 5000, 2, 3, 4)]
    make_due(held[2])
    client = caller(sam)
    first = client.get(f"{LIST}?limit=2").json()
    second = client.get(first["next"]).json()
    assert [item["args"]["amount"] for item in first["items"] + second["items"]] == [1, 3, 4]
    assert second["next"] is None
    assert {"id": held[0].pk, "call_id": held[0].call_id, "agent": "bot"}.items() <= first["items"][0].items()


def test_a_page_ends_early_when_arguments_are_large(bot, sam):
    for _ in range(3):
        bot.ask("write", text="x" * 9 * 2**20)
    page = caller(sam).get(LIST).json()
    assert len(page["items"]) == 2 and page["next"]


def test_a_vote_answers_409_once_resolved(bot, ana):
    held, client = bot.ask("pay", amount=5), caller(ana)
    assert vote(client, held.pk, {"vote": "approve", "comment": "ok"}).json()["approved_by"] == ["ana"]
    late = vote(client, held.pk, {"vote": "deny"})
    assert (late.status_code, late.json()["error"]["code"]) == (409, "resolved")


@pytest.mark.parametrize(("choice", "status"), [("approve", "approved"), ("deny", "rejected")])
def test_a_vote_may_repeat_the_arguments_that_were_listed(bot, ana, choice, status):
    bot.ask("pay", amount=5, note="é")
    client = caller(ana)
    [item] = client.get(LIST).json()["items"]
    answer = vote(client, item["id"], {"vote": choice, "comment": "seen", "args": item["args"]}).json()
    assert (answer.get("status"), answer.get("edited")) == (status, False)


def test_approving_an_edited_call_needs_its_hash_or_a_fresh_look(bot, ana, ben):
    held, client = bot.ask("pay", amount=5000), caller(ana)
    client.get(LIST)
    cast_vote(held.pk, "approve", by=ben, args={"amount": 6000})
    assert vote(client, held.pk, {"vote": "approve"}).json()["error"]["code"] == "edited"
    assert client.get(LIST).json()["items"][0]["args"] == {"amount": 6000}
    assert vote(client, held.pk, {"vote": "approve", "args_hash": held.args_hash}).status_code == 409
    assert vote(client, held.pk, {"vote": "approve"}).json()["status"] == "approved"


def test_only_a_reviewers_token_is_admitted(bot, ana, sam, admin, auditor):
    held = bot.ask("pay", amount=5000)
    cookie = Client()
    cookie.force_login(ana)
    agent = caller(token=issue_agent_key(bot.agent, by="root"))
    for client, status in [(cookie, 401), (agent, 401), (caller(admin), 403), (caller(auditor), 403)]:
        assert client.get(LIST).status_code == vote(client, held.pk, {"vote": "deny"}).status_code == status
    answers = [vote(caller(sam), pk, {"vote": "deny"}) for pk in (held.pk, held.pk + 1, 10**30)]
    assert {(each.status_code, each.content) for each in answers} == {(404, answers[0].content)}


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b"", "invalid JSON"),
        (b"[]", "Expected `object`"),
        (b'{"vote": "maybe"}', "$.vote"),
        (b'{"vote": "deny", "vote": "approve"}', "duplicate key"),
        (b'{"vote": "approve", "arguments": {}}', "unknown field"),
        (b'{"vote": "approve", "args": []}', "$.args"),
        (b'{"vote": "approve", "args": {"a": NaN}}', "NaN"),
        (b'{"vote": "approve", "comment": "\\ud800"}', "surrogate"),
        (b'{"vote": "approve", "comment": "\\u0000"}', "NUL"),
        (b'{"vote": "approve", "args": {"a": ' + b"[" * 64 + b"]" * 64 + b"}}", "nesting"),
        (b'{"vote": "approve", "remember": {"uses": 0}}', "$.remember.uses"),
    ],
)
def test_a_bad_vote_names_its_fault_and_decides_nothing(bot, ana, body, why):
    held = bot.ask("pay", amount=5)
    answer = vote(caller(ana), held.pk, body)
    assert answer.status_code == 400 and why in answer.json()["error"]["message"]
    assert status_of(held).status == "pending"


def test_other_bad_requests_get_json_errors(bot, ana):
    held, client = bot.ask("pay", amount=5), caller(ana)
    answers = [
        client.get(f"{LIST}?limit=0"),
        client.get(f"{LIST}?after=²"),
        client.get(f"{LIST}/{held.pk}/votes"),
        vote(client, held.pk, {"vote": "approve", "args": {"a": "x" * 17 * 2**20}}),
        vote(client, held.pk, b" " * 21 * 2**20),
    ]
    assert [each.status_code for each in answers] == [400, 400, 405, 413, 413]
    assert all(each.json()["error"]["message"] for each in answers)


def test_context_is_listed_and_counts_towards_a_pages_size(bot, sam):
    for n in range(6):
        bot.ask("pay", n=n, call_options={"context": {"cwd": "/srv", "pad": "x" * 15 * 2**20}})
    client = caller(sam)
    tracemalloc.start()
    answer = client.get(LIST)
    queue = browser_of(sam).get("/approvals/")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [item["context"]["cwd"] for item in answer.json()["items"]] == ["/srv"]
    assert answer.json()["next"] and queue.text.count("/srv") == 6
    assert peak < 64 * 2**20


@pytest.mark.django_db(transaction=True)
def test_an_answer_is_freed_without_the_garbage_collector(sam, monkeypatch):
    answers, make = [], api.json_response
    headers = [
        (b"host", b"127.0.0.1"),
        (b"authorization", f"Bearer {issue_user_token(sam, by='root')}".encode()),
    ]

    def remembered(*args):
        answers.append(weakref.ref(answer := make(*args)))
        return answer

    async def read_as_daphne_does():
        inbox, statuses = asyncio.Queue(), []

        async def send(message):
            if "status" in message:
                statuses.append(message["status"])
            elif not message.get("more_body"):
                inbox.put_nowait({"type": "http.disconnect"})

        inbox.put_nowait({"type": "http.request"})
        await pages({"type": "http", "method": "GET", "path": LIST, "headers": headers}, inbox.get, send)
        return statuses

    monkeypatch.setattr(api, "json_response", remembered)
    gc.disable()
    try:
        assert async_to_sync(read_as_daphne_does)() == [200]
        assert eventually(lambda: answers[0]() is None, timeout=5)
    finally:
        gc.enable()


def test_listing_a_large_call_leaves_nothing_for_the_garbage_collector(bot, sam):
    bot.ask("pay", call_options={"context": {"notes": "x" * 2**22}})
    client = caller(sam)
    gc.disable()
    tracemalloc.start()
    try:
        answer = client.get(LIST)
        assert len(answer.content) > 2**22
        answer.content = b""  # The test client keeps it.
        kept = [trace.size for trace in tracemalloc.take_snapshot().traces if trace.size > 2**22]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept == []
