"""What an auditor is told about real calls, and after a crash or damage."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.ledger.test_in_browser import download
from tests.support.instance import Instance, eventually, unique

POLICY = """
version: 1
id: %s
rules:
  - {id: reading, when: {tool: read}, decision: allow}
  - {id: mail, when: {tool: mail}, decision: needs_approval, approval: {remember: true}}
  - {id: payments, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
  - {id: pushing, when: {tool: push}, decision: needs_approval, approval: {by: user}}
"""


def make_calls(instance):
    """One that ran, one approved with a grant, one under the grant, and one approved once but rejected."""
    policy, agent, alice, bob = unique("office"), unique("agent"), *map(instance.user, ["reviewer"] * 2)
    key = instance.agent(POLICY % policy, agent)

    def send(path, **body):
        instance.api(key, "POST", path, body).raise_for_status()

    def vote(reviewer, choice, call, **more):
        instance.vote(choice, more, instance.token(reviewer), agent=agent, call_id=call).raise_for_status()

    send("calls", id="ran", tool="read", args={})
    send("calls/ran/outcome", status="ok")
    send("calls", id="approved", tool="mail", args={})
    vote(alice, "approve", "approved", remember={})
    send("calls/approved/claim")
    send("calls", id="granted", tool="mail", args={})
    send("calls", id="rejected", tool="pay", args={})
    vote(alice, "approve", "rejected")
    vote(bob, "deny", "rejected")
    eventually(lambda: instance.api(key, "GET", "calls/rejected/receipt").status_code == 200)
    return policy, agent, alice, bob


@pytest.fixture(scope="module")
def calls(instance):
    return make_calls(instance)


def downloaded_rows(page, folder):
    return list(csv.DictReader(download(page, "CSV", folder).read_text("utf-8-sig").splitlines()))


def test_filters_find_approved_calls_and_the_csv_holds_what_is_listed(instance, calls, open_page, tmp_path):
    policy, agent, alice, _ = calls
    page = open_page(instance, instance.user("auditor"), f"/ledger/?policy={policy}")
    page.get_by_label("Reviewer").fill(alice)
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("3 calls match")).to_be_visible()
    expect(page.get_by_role("cell", name=f"A grant from {alice}")).to_be_visible()
    page.get_by_label("Reviewer").fill("")
    page.get_by_label("Decision").select_option("allow")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(re.compile("decision=allow"))
    rows = [(row["call_id"], row["effect"]) for row in downloaded_rows(page, tmp_path)]
    assert rows == [("ran", "allowed"), ("approved", "allowed"), ("granted", "allowed")]
    page.goto(f"/ledger/?view=records&agent={agent}")
    expect(page.get_by_role("cell", name=alice, exact=True)).to_have_count(2)
    effects = [row["effect"] for row in downloaded_rows(page, tmp_path) if row["type"] == "decision"]
    assert effects == ["allowed", "held", "allowed", "held"]


def test_a_users_yes_is_shown_as_the_clients_word(instance, open_page, tmp_path):
    key, user = instance.agent(POLICY % unique("office")), unique("uma")
    asked = {"id": "c1", "tool": "push", "args": {}, "user": {"id": user}, "can_ask": True}
    instance.api(key, "POST", "calls", asked).raise_for_status()
    instance.api(key, "POST", "calls/c1/answer", {"approved": True}).raise_for_status()
    page = open_page(instance, instance.user("auditor"), f"/ledger/?user={user}&live=1")
    expect(page.get_by_role("cell", name=f"Approved by {user}, as the client reported")).to_be_visible()
    page.get_by_role("link", name="push").click()
    expect(page.get_by_text(f"By {user}, as the client reported")).to_be_visible()
    assert (
        "as the client reported"
        in instance.run("verify-receipt", download(page, "Download receipt", tmp_path)).stdout
    )


def test_a_rejected_calls_receipt_fails_once_it_is_cut(instance, calls, open_page, tmp_path):
    page = open_page(instance, instance.user("auditor"), f"/ledger/call/?agent={calls[1]}&call=rejected")
    receipt, checker = (download(page, name, tmp_path) for name in ("Download receipt", "offline checker"))
    page.goto(checker.as_uri())
    page.set_input_files("#receipt", receipt)
    expect(page.locator("#details")).to_contain_text(f"rejected by {calls[3]}")
    whole = json.loads(receipt.read_text())
    cut = whole | {"records": whole["records"][:-1]}
    unsigned = {name: value for name, value in cut.items() if name not in ("sig", "complete_until")} | {
        "v": 1
    }
    for forged, cause in (cut, "changed after it was signed"), (unsigned, "signature has been taken off"):
        (path := tmp_path / f"{len(forged)}.json").write_text(json.dumps(forged))
        page.set_input_files("#receipt", path)
        expect(page.locator("#verdict .bad")).to_contain_text(cause)
        assert instance.run("verify-receipt", path, check=False).returncode == 1


def test_the_coverage_page_tells_of_a_crash_at_the_restart(tmp_path, open_page):
    """In a cluster another process may be running, so a crash shows only once its heartbeat is overdue."""
    with Instance(tmp_path, postgres="") as instance:
        make_calls(instance)
        page = open_page(instance, instance.user("auditor"), "/ledger/coverage/")
        page.get_by_role("button", name="Update").click()
        expect(page.get_by_text("Covered.", exact=True)).to_be_visible()
        eventually(lambda: not page.reload() or not page.get_by_role("progressbar").count())
        instance.kill()
        instance.start()
        eventually(lambda: page.reload() and page.get_by_text("Not covered.").count())


def test_pages_tell_of_a_deleted_record(own_instance, open_page):
    _, agent, *_ = make_calls(own_instance)
    page = open_page(own_instance, own_instance.user("auditor"), "/ledger/coverage/")
    [seq] = [record["seq"] for record in own_instance.records(vote="deny")]
    code = "from tests.ledger.events import tamper; tamper('DELETE FROM ledger_record WHERE seq = %s', seq)"
    own_instance.python(code, seq=seq)
    page.goto(f"/ledger/call/?agent={agent}&call=rejected")
    expect(page.get_by_role("alert")).to_contain_text(f"record {seq} was deleted")
    expect(page.get_by_role("link", name="Download receipt")).to_have_count(0)
    page.goto("/ledger/bundles/")
    page.get_by_role("button", name="Make a bundle").click()
    expect(page.get_by_text("No bundle was signed")).to_be_visible()
    page.goto("/ledger/verify/")
    page.get_by_role("link", name=str(seq), exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Missing")
