import pytest
from django.test import Client

from accounts.actions import add_user
from custos.evidence.attestations import attestation
from custos.evidence.records import COMMAND_LINE
from ledger import sealing, store
from tests.ledger.events import decision, held_call, rewrite, sealed, tamper

PRIVATE = [
    "/ledger/",
    "/ledger/records/0/",
    "/ledger/call/?agent=mailer&call=c1",
    "/ledger/verify/",
    "/ledger/coverage/",
    "/ledger/bundles/",
    "/ledger/report.csv",
    "/ledger/receipt.json?agent=mailer&call=c1",
    "/ledger/receipt-checker.html",
    "/ledger/ledger.pub",
]
JOBS = [
    "/ledger/jobs/1/",
    "/ledger/jobs/1/progress/",
    "/ledger/jobs/1/bundle.tar.gz",
    "/ledger/bundles/check/",
]


def listed(response):
    return [entry.seq for entry in response.context["items"]]


def test_only_auditors_and_admins_get_in(auditor):
    sealed(decision(call_id="c1"))
    admin, reviewer, visitor = Client(), Client(), Client()
    admin.force_login(add_user("olga", roles=["admin"], by=COMMAND_LINE))
    reviewer.force_login(add_user("rui", roles=["reviewer"], by=COMMAND_LINE))
    sealing.seal_waiting()
    for path in PRIVATE:
        assert (auditor.get(path).status_code, admin.get(path).status_code) == (200, 200), path
    for path in PRIVATE + JOBS:
        assert (reviewer.get(path).status_code, reviewer.post(path).status_code) == (403, 403), path
        assert visitor.get(path).url.startswith("/login/"), path


def test_paging_visits_each_match_once_in_both_directions(auditor):
    sealed(*(decision(tool="a" if number % 3 else "b") for number in range(400)))
    expected = list(range(2, 402, 3))[::-1]
    page, seen = auditor.get("/ledger/?tool=b"), []
    assert not page.context["has_newer"]
    while page.context["has_older"]:
        seen += listed(page)
        assert f"?tool=b&amp;before={seen[-1]}" in page.text
        page = auditor.get(f"/ledger/?tool=b&before={seen[-1]}")
    assert seen + listed(page) == expected
    page, seen = auditor.get("/ledger/?tool=b&after=-1"), []
    assert not page.context["has_older"]
    while page.context["has_newer"]:
        seen = listed(page) + seen
        page = auditor.get(f"/ledger/?tool=b&after={seen[0]}")
    assert listed(page) + seen == expected


@pytest.mark.parametrize(
    "query, expected",
    [
        ("reviewer=rui", [3]),
        ("reviewer=rui&policy=office", [3]),
        ("type=outcome&rule=everyday", []),
        ("decision=needs_approval&agent=+mailer+&tool=", [2]),
        ("rule=(default)", [6]),
        ("trace_id=t1", [5, 4, 3, 2]),
        ("type=admin", [1, 0]),
        ("until=2020-01-01", [6]),
        ("since=2020-01-01T13:00:00%2B02:00&until=2020-01-01T12:00:01", [6]),
        ("until=2019-12-31", []),
        ("before=0", []),
        ("after=999999999999999999", []),
    ],
)
def test_filters_are_in_the_address(auditor, query, expected):
    sealed(*held_call(trace_id="t1"), decision(verdict="deny", rule="", at=1577880000))
    assert listed(auditor.get(f"/ledger/?view=records&{query}")) == expected


@pytest.mark.parametrize(
    "path, status, cause",
    [
        ("?since=01/02/2027", 400, "not a time"),
        ("?until=9999-12-31", 400, "not a time"),
        ("?since=0001-01-01T00:00%2B05:00", 400, "not a time"),
        ("?since=2027-02-01&until=2027-01-01", 400, "period is empty"),
        ("?view=calls&type=admin", 400, "only records"),
        ("?decision=maybe", 400, "one of"),
        ("?before=1e3", 400, "whole number"),
        ("?before=" + "9" * 30, 400, "whole number"),
        ("?tool=" + "x" * 2000, 400, "at most"),
        ("report.csv?since=x", 400, "not a time"),
        ("report.pdf", 404, ".csv"),
        ("call/", 400, "must name"),
        ("call/?agent=a&call=%ff", 404, "no such call"),
        ("records/" + "9" * 30 + "/", 404, "no such record"),
        ("jobs/" + "9" * 30 + "/", 404, ""),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_address_is_refused_with_its_cause(auditor, path, status, cause):
    response = auditor.get(f"/ledger/{path}")
    assert response.status_code == status
    assert cause in response.text


def test_heartbeats_are_left_out_until_they_are_asked_for(auditor):
    sealed(*(attestation(reason, instance="web", uptime_ms=0) for reason in ("start", "heartbeat")))
    assert listed(auditor.get("/ledger/?view=records")) == [2, 1, 0]
    assert listed(auditor.get("/ledger/?heartbeats=1")) == [3, 2, 1, 0]
    assert listed(auditor.get("/ledger/?type=attestation")) == [3, 2]


def test_the_live_tail_answers_only_when_there_is_a_new_match(auditor):
    sealed(decision(tool="b"))
    assert "tool=b&amp;live=1&amp;shown=3" in auditor.get("/ledger/?view=records&tool=b&live=1").text
    sealed(decision(tool="a"))
    assert auditor.get("/ledger/?view=records&tool=b&live=1&shown=3").status_code == 204
    sealed(decision(tool="b"))
    assert listed(auditor.get("/ledger/?view=records&tool=b&live=1&shown=3")) == [4, 2]


def test_a_calls_page_tells_its_story_with_the_policy_that_decided_it(auditor):
    sealed(*held_call(call_id="same id"), *held_call(call_id="same id", agent="other"))
    page = auditor.get("/ledger/call/", {"agent": "mailer", "call": "same id"})
    steps = [(entry.seq, entry.badge[0]) for entry in page.context["call"].entries]
    assert steps == [(2, "Held"), (3, "Approved"), (4, "Released"), (5, "Ran")]
    for text in ("By rui", "finance", "<mark>  - id: payments</mark>", "covers every byte"):
        assert text in page.text


def test_a_shadow_decision_is_not_shown_as_a_block(auditor):
    sealed(decision(verdict="deny", call_id="c1", enforcement={"point": "server", "effect": "advisory"}))
    page = auditor.get("/ledger/call/?agent=mailer&call=c1").text
    assert "Would be denied" in page
    assert "Did not run" not in page


def test_agents_text_stays_text(auditor):
    text = "<img src=x>\u202e&a=b"
    sealed(*held_call(agent=text, call_id=text, session=text, trace_id=text), decision(tool=text))
    call = auditor.get("/ledger/call/", {"agent": text, "call": text})
    for page in (call, auditor.get("/ledger/"), auditor.get("/ledger/records/2/")):
        assert "&lt;img src=x&gt;⟨U+202E⟩" in page.text
        assert "<img src=x>" not in page.text and "\u202e" not in page.text


def test_a_changed_record_is_flagged_where_it_is_shown(auditor):
    sealed(*held_call(call_id="c1"), *(decision() for _ in range(40)))
    rewrite(3, b"rui", b"sam")
    for path in ("/ledger/records/3/", "/ledger/call/?agent=mailer&call=c1"):
        assert "Do not rely on this page" in auditor.get(path).text
    assert "covers every byte" in auditor.get("/ledger/records/30/").text


def test_a_changed_policy_text_is_flagged(auditor):
    sealed(decision(call_id="c1"))
    tamper("UPDATE ledger_policyfile SET content = %s", b"default: allow")
    assert "This text was changed" in auditor.get("/ledger/call/?agent=mailer&call=c1").text


def test_pages_still_open_over_damaged_and_missing_records(auditor):
    sealed(*(decision() for _ in range(5)))
    rewrite(2, b"{", b"[")
    rewrite(3, b'"actor":{', b'"actor":7,"x":{')
    tamper("DELETE FROM ledger_record WHERE seq = 4")
    assert listed(auditor.get("/ledger/?view=records")) == [6, 5, 4, 3, 2, 1, 0]
    assert auditor.get("/ledger/").text.count("Records damaged") == 3
    assert {auditor.get(f"/ledger/records/{seq}/").status_code for seq in range(store.size())} == {200}
