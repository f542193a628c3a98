import re
from urllib.parse import parse_qsl

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from approvals import bounds, cards, tasks
from approvals.actions import cast_vote, lift_denial
from approvals.grants import GrantRequest
from approvals.models import Approval, State
from tests.approvals.office import Bot, make_due, status_of

HOSTILE = "<script>alert(1)</script>{{ 7|add:7 }}\"'\u202e"


def browser_of(user, **options):
    client = Client(**options)
    client.force_login(user)
    return client


def listed(user, query=""):
    page = browser_of(user).post("/approvals/", dict(parse_qsl(query[1:])), follow=True).text
    return [int(pk) for pk in re.findall(r' data-id="(\d+)"', page)]


def test_another_groups_call_is_on_no_page(bot, ana, sam):
    held, client = bot.ask("pay", amount=5000), browser_of(sam)
    assert (listed(ana), listed(sam)) == ([held.pk], [])
    for path in ("", "arguments/", "editor/"):
        assert client.get(f"/approvals/{held.pk}/{path}").status_code == 404
    cast_vote(held.pk, "deny", by=ana)
    for path in ("history/", "denials/"):
        assert held.get_absolute_url() in browser_of(ana).get(f"/approvals/{path}").text
        assert held.get_absolute_url() not in client.get(f"/approvals/{path}").text


def test_only_reviewers_see_arguments(bot, ana, admin, auditor):
    held = bot.ask("pay", amount=5)
    cast_vote(bot.ask("send_email", to="kim@example.com").pk, "approve", by=ana, remember=GrantRequest())
    for user in (admin, auditor):
        assert listed(user) == []
        for path in (
            f"{held.pk}/",
            f"{held.pk}/arguments/",
            f"{held.pk}/editor/",
            "history/",
            "denials/",
        ):
            assert browser_of(user).get(f"/approvals/{path}").status_code == 403
    assert "kim@example.com" in browser_of(ana).get("/approvals/grants/").text
    page = browser_of(admin).get("/approvals/grants/").text
    assert "send_email" in page and "kim@example.com" not in page


def test_whatever_an_agent_supplies_stays_visible_text(bot, ana):
    bot.taint("low", session=HOSTILE, source=HOSTILE)
    args = {HOSTILE: HOSTILE, "nested": {HOSTILE: [HOSTILE]}, "old_text": HOSTILE, "new_text": HOSTILE * 99}
    held = bot.ask(HOSTILE, HOSTILE, f"+{HOSTILE}", {"server": HOSTILE}, **args)
    client = browser_of(ana)
    pages = [client.get(f"/approvals/{path}") for path in ("", f"{held.pk}/arguments/", f"{held.pk}/editor/")]
    cast_vote(held.pk, "deny", by=ana, comment=HOSTILE)
    pages += [client.get(f"/approvals/{path}") for path in ("history/", "denials/", f"{held.pk}/")]
    for page in pages:
        text = re.sub(r'<option value="[^"]*"', "", page.text)
        assert "<script>alert" not in text and "\u202e" not in text
        assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7|add:7 }}" in text and "⟨U+202E⟩" in text


def test_the_card_says_why_and_what_the_session_read(bot, ana):
    bot.taint("low", source="https://example.com/jobs")
    held = bot.ask("send_email", definition_diff="-old words\n+new words", to="eve@example.com", body="hi")
    page = browser_of(ana).get(held.get_absolute_url()).text
    for expected in ("#rule-routine", "session=chat", "https://example.com/jobs", "+new words"):
        assert expected in page
    assert page.count("not from the user") == 1 and "Remember" not in page


def test_a_huge_argument_makes_a_small_card_and_can_be_read_in_parts(bot, ana):
    held, client = bot.ask("write", text="x" * 5_000_000 + "the end"), browser_of(ana)
    page = client.get("/approvals/").text
    assert len(page) < 60_000 and "Show all (4.8\xa0MB)" in page
    last = client.get(f"/approvals/{held.pk}/arguments/?part=51").text
    assert "Part 51 of 51" in last and "the end" in last
    assert client.get(f"/approvals/{held.pk}/editor/").status_code == 413


def test_filters_and_search_narrow_the_queue(bot, ana):
    pay, mail = bot.ask("pay", amount=5, to="Straße GmbH"), Bot("mailer").ask("send_email", to="kim")
    make_due(bot.ask("pay", amount=6))
    expected = {
        "": [pay.pk, mail.pk],
        "?agent=mailer": [mail.pk],
        "?tool=pay": [pay.pk],
        "?risk=high": [mail.pk],
        "?q=STRASSE+bot": [pay.pk],
        "?q=routine": [mail.pk],
        "?q=kim&tool=pay": [],
    }
    assert {query: listed(ana, query) for query in expected} == expected
    assert browser_of(ana).get("/approvals/?risk=extreme").status_code == 400


def test_the_history_is_searched_and_paged(bot, ana):
    calls = [cast_vote(bot.ask(f"tool{n}").pk, "deny" if n else "approve", by=ana) for n in range(52)]
    make_due(late := bot.ask("late"))
    bot.ask("waiting")

    def found(query):
        page = browser_of(ana).get(f"/approvals/history/?{query}").text
        return [int(pk) for pk in re.findall(r'href="/approvals/(\d+)/"', page)]

    first = found("")
    assert first + found(f"before={first[-1]}") == [held.pk for held in [late, *reversed(calls)]]
    assert (found("outcome=approved"), found("outcome=expired")) == ([calls[0].pk], [late.pk])
    address = browser_of(ana).post("/approvals/history/", {"q": "TOOL51"})["Location"]
    assert "tool51" not in address.lower() and found(address.partition("?")[2]) == [calls[51].pk]
    assert browser_of(ana).get("/approvals/history/?search=x").status_code == 400


def test_the_queue_takes_no_more_queries_as_it_grows(bot, ana, ben):
    client, counts = browser_of(ana), []
    for size in (1, 2 * cards.PAGE):
        for n in range(size):
            cast_vote(bot.ask("pay", session=f"s{n}", amount=5000 + n).pk, "approve", by=ben)
        with CaptureQueriesContext(connection) as queries:
            client.get("/approvals/")
        counts.append(len(queries))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("fault", ["no token", "no hash", "get"])
def test_a_vote_needs_a_post_with_the_csrf_token_and_the_hash_of_what_was_seen(bot, ana, fault):
    held, client = bot.ask("pay", amount=5), browser_of(ana, enforce_csrf_checks=fault == "no token")
    form = {"vote": "approve"} | ({} if fault == "no hash" else {"args_hash": held.args_hash})
    answer = (client.get if fault == "get" else client.post)(f"/approvals/{held.pk}/vote/", form)
    assert answer.status_code == {"no token": 403, "no hash": 409, "get": 405}[fault]
    assert status_of(held).status == "pending"


def test_search_reads_all_of_a_long_value_and_the_context(bot, ana):
    long = bot.ask("write", text="x" * 300_000 + " needle")
    placed = bot.ask("write", call_options={"context": {"pad": "y" * 50_000, "cwd": "/srv/shop"}})
    assert (listed(ana, "?q=NEEDLE+write"), listed(ana, "?q=/srv/shop")) == ([long.pk], [placed.pk])
    assert "/srv/shop" in browser_of(ana).get(placed.get_absolute_url()).text


def test_a_remembered_denial_keeps_the_start_of_its_arguments_only_for_a_while(bot, ana):
    old, lifted, fresh = (cast_vote(bot.ask("pay", to=to).pk, "deny", by=ana) for to in ("kim", "lou", "max"))
    Approval.objects.filter(pk=old.pk).update(decided_at=old.decided_at - bounds.SUMMARY_WINDOW)
    tasks.erase_denial_summaries()
    lift_denial(lifted.pk, by=ana)
    assert [each.summary for each in Approval.objects.order_by("pk")] == ["", "", "to: max"]


def test_the_page_uses_the_apis_word_for_each_status(bot, ana):
    held = bot.ask("pay", amount=5)
    for status in set(State.values) - {"pending"}:
        Approval.objects.filter(pk=held.pk).update(status=status)
        assert f'"badge {status}">{status}<' in browser_of(ana).get(held.get_absolute_url()).text
