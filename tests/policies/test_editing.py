"""The editor's pages, without a browser."""

import html
import select
import socket

import pytest
from django.test import Client
from django.urls import reverse

from custos.policy import starters
from ledger.sealing import seal_waiting
from policies import diffs, drafts, findings, store
from policies.actions import publish
from policies.models import Draft, Publication
from tests.accounts.steps import signed_in
from tests.policies.conftest import OFFICE, send

STRICT = OFFICE.replace("1000", "10")


def text_of(response):
    return html.unescape(response.text)


@pytest.mark.parametrize(
    "saved",
    [OFFICE, OFFICE.replace("\n", "\r\n"), "\ufeff" + OFFICE, "\n" + OFFICE, OFFICE.rstrip()],
    ids=["lf", "crlf", "bom", "blank first line", "no last line end"],
)
def test_unchanged_text_from_a_browser_adds_no_version(as_admin, saved):
    publish(saved, by="test")
    page = as_admin.get("/policies/edit/office/").text
    shown = html.unescape(page.partition('"source-keys">\n')[2].partition("</textarea>")[0])
    send(as_admin, "check", shown)
    assert not Draft.objects.exists()
    assert send(as_admin, "edit", shown).status_code == 302
    assert Publication.objects.count() == 1


def test_publishing_stores_line_feeds_the_author_and_the_note(as_admin, office):
    send(as_admin, "edit", STRICT, note="Tighter <limit>")
    assert store.version(store.current_hash("office")).source == STRICT.encode()
    assert not Draft.objects.exists()
    history = as_admin.get("/policies/history/office/").text
    assert "Tighter &lt;limit&gt;" in history
    assert "<bdi>ada</bdi></strong> published" in history
    changes = as_admin.get(f"/policies/changes/{Publication.objects.latest('pk').pk}/").text
    assert '<del data-number="11">    when: {tool: pay, args.amount: {gt: 1000}}</del>' in changes
    assert '<ins data-number="11">    when: {tool: pay, args.amount: {gt: 10}}</ins>' in changes


def test_a_broken_draft_is_kept_for_its_author_with_the_error_at_its_line(as_admin, as_other_admin, office):
    answer = send(as_admin, "check", OFFICE.replace("when: {tool: pay}", "wen: {tool: pay}"))
    assert 'data-line="15"' in answer.text
    assert "did you mean <code>when</code>" in answer.text
    assert "wen:" in as_admin.get("/policies/edit/office/").text
    assert "wen:" not in as_other_admin.get("/policies/edit/office/").text
    send(as_admin, "edit", "", discard="")
    assert "wen:" not in as_admin.get("/policies/edit/office/").text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OFFICE + "tests:\n  - {call: {tool: pay}, expect: deny}\n", "expected deny, got allow"),
        (OFFICE.replace("id: office", "id: another"), "this page edits `office`, not `another`"),
        (OFFICE + '  - "@import": office.yaml\n', "can't import itself"),
        (OFFICE + "\0", "U+0000"),
        ("", "expected a policy"),
    ],
    ids=["tests", "id", "itself", "nul", "empty"],
)
def test_a_refused_publication_names_the_cause_and_keeps_the_draft(as_admin, office, text, cause):
    answer = send(as_admin, "edit", text)
    assert answer.status_code == 400
    assert cause in text_of(answer)
    assert drafts.resume("office", by="ada").text == text
    assert Publication.objects.count() == 1


def test_text_past_the_limit_is_refused_and_handed_back(as_admin, office):
    text = OFFICE + "# " + "x" * 2**20
    assert send(as_admin, "check", text).status_code == 413
    answer = send(as_admin, "edit", text)
    assert answer.status_code == 413
    assert text in text_of(answer)


def test_an_overtaken_admin_sees_the_other_change_and_can_go_on(as_admin, as_other_admin, office):
    mine = OFFICE + "# mine\n"
    send(as_other_admin, "edit", STRICT, note="audit finding")
    assert "published after you began" in send(as_admin, "check", mine, base=office.hash).text
    answer = send(as_admin, "edit", mine, base=office.hash)
    assert answer.status_code == 409
    assert all(part in answer.text for part in ("audit finding", "{gt: 10}}</ins>", "# mine"))

    theirs = store.current_hash("office")
    send(as_admin, "edit", mine, base=office.hash, rebase=theirs)
    assert (store.current_hash("office"), drafts.resume("office", by="ada").base) == (theirs, theirs)
    send(as_admin, "edit", mine, base=theirs)
    assert store.version(store.current_hash("office")).source == mine.encode()


@pytest.mark.parametrize("starter", ["", *starters()])
@pytest.mark.parametrize("name", ["お問い合わせ", "team/no: #1?"])
def test_a_new_policy_starts_as_a_draft_that_can_be_published(as_admin, starter, name):
    address = as_admin.post("/policies/new/", {"name": name, "starter": starter}).url
    assert store.current(name) is None
    assert "Not published yet" in as_admin.get("/policies/").text
    as_admin.post(address, {"source": drafts.resume(name, by="ada").text, "base": ""})
    assert bool(store.current(name).tests) == bool(starter)
    for page in ("edit", "history", "inputs"):
        assert as_admin.get(reverse(f"policies:{page}", args=[name])).status_code == 200


def test_a_new_policy_cannot_take_an_existing_id(as_admin, office):
    assert "exists already" in as_admin.post("/policies/new/", {"name": "office"}).text


def test_trying_a_call_explains_each_rule_of_the_draft(as_admin, office):
    said = text_of(send(as_admin, "try", STRICT, tool="pay", args='{"amount": 50}'))
    assert "Held for approval" in said
    assert said.index("reading") < said.index("is more than 10")
    assert "Denied" in send(as_admin, "try", STRICT, tool="pay", args='{"amount": "50"}').text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"args": "{amount: 5}"}, "not valid JSON at line 1, column 2"),
        ({"args": "[1]"}, "must be an object"),
        ({"args": '{"a": 1, "a": 2}'}, "duplicate key"),
        ({"more": '{"risk": "huge"}'}, "as an agent would send it"),
        ({"tool": ""}, "required"),
    ],
)
def test_a_bad_call_to_try_gets_its_cause(as_admin, office, fields, cause):
    assert cause in send(as_admin, "try", OFFICE, **{"tool": "pay", **fields}).text


def test_rules_show_their_hits(call):
    for tool in ("read_a", "read_b", "pay", "other"):
        call(tool)
    seal_waiting()
    table = findings.table(store.current("office"), ["office"], lines=True)
    assert [(row.rule.id, row.line, row.hits) for row in table.rows] == [
        ("reading", 6, 2),
        ("large-payments", 10, 0),
        ("payments", 14, 1),
    ]
    assert table.default_hits == 1


def test_rolling_back_from_a_stale_page_is_refused(as_admin, office):
    second, _ = publish(STRICT, by="test")
    third, _ = publish(STRICT + "# later\n", by="bo")
    address = f"/policies/versions/{office.hash}/restore/"
    assert "bo has published" in as_admin.post(address, {"base": second.hash}, follow=True).text
    as_admin.post(address, {"base": third.hash})
    assert store.current_hash("office") == office.hash


def test_reviewers_and_auditors_read_but_only_admins_change(office, reviewer, auditor):
    version = f"/policies/versions/{office.hash}/"
    pages = (
        "edit",
        "check",
        "add-rule",
        "entry",
        "republish",
        "try",
        "suggest",
        "preview",
        "inputs",
        "replay",
    )
    changing = [*(f"/policies/{page}/office/" for page in pages), "/policies/new/", f"{version}restore/"]
    for client in map(signed_in, (reviewer, auditor)):
        assert 'id="rule-large-payments"' in client.get(version).text
        assert (
            "/policies/edit/"
            not in client.get("/policies/").text + client.get("/policies/history/office/").text
        )
        for address in (*changing, "/policies/runs/1/", "/policies/runs/1/1/"):
            assert client.get(address).status_code == client.post(address).status_code == 403
    for address in (*changing, version, "/policies/", "/policies/history/office/", "/policies/changes/1/"):
        assert Client().get(address).url.startswith("/login/")


def test_the_list_has_a_row_for_each_policy_with_its_last_publisher(as_admin, office):
    publish(STRICT, by="bo")
    publish("id: second", by="cy")
    rows = as_admin.get("/policies/").context["rows"]
    assert [(row["policy"].name, row["last"].by) for row in rows] == [("office", "bo"), ("second", "cy")]


def test_what_does_not_exist_is_a_404(as_admin):
    for page in ("edit/x", "history/x", "inputs/x", "versions/x", "changes/9", "runs/9/9"):
        assert as_admin.get(f"/policies/{page}/").status_code == 404


def test_a_diff_covers_imports_and_numbers_lines_of_long_texts():
    lines = [f"line {number}" for number in range(1, 20_001)]
    old = "\n".join(lines).encode()
    new = old.replace(b"line 15000\n", b"changed\n")
    own, imported = diffs.between([("p", old), ("common", b"a\n")], [("p", new), ("common", b"b\n")])
    assert [line for line in own.lines if line.kind != "same"] == [
        ("removed", 15000, "line 15000"),
        ("added", 15000, "changed"),
    ]
    assert len(own.lines) == 8
    assert imported == ("common", [("removed", 1, "a"), ("added", 1, "b")])


def test_a_policys_own_text_stays_text_on_every_page(as_admin):
    text = OFFICE.replace("id: reading", 'id: "`<i>x</i>`"') + "# </textarea><i>x</i>\n"
    version, _ = publish(text, by="test")
    pages = [
        as_admin.get("/policies/edit/office/"),
        as_admin.get(f"/policies/versions/{version.hash}/"),
        as_admin.get(f"/policies/changes/{Publication.objects.get().pk}/"),
        send(as_admin, "check", text + "<i>x</i>: 1\n"),
        send(as_admin, "try", text, tool="pay"),
        send(as_admin, "add-rule", text, decision="deny", tools="<i>x</i>"),
    ]
    assert all("&lt;i&gt;x" in page.text and "<i>x" not in page.text for page in pages)


def test_a_half_typed_opa_address_is_not_asked(as_admin, office):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1/data/cus"
        text = f"id: office\nopa: {{url: '{url}'}}\ntests: [{{call: {{tool: a}}, expect: allow}}]\n"
        assert "when you publish" in send(as_admin, "check", text).text
        assert select.select([server], [], [], 0)[0] == []
