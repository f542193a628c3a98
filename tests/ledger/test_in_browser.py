"""The auditor's job on a running installation, with its real worker."""

import json

from playwright.sync_api import expect

from tests.ledger.events import POLICY
from tests.support.instance import unique

PATIENT = {"timeout": 30_000}


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_an_auditor_follows_a_call_live_and_takes_its_receipt(instance, open_page, tmp_path):
    agent = unique("agent")
    gate = instance.gate(POLICY.decode().replace("office", unique("office")), agent)
    page = open_page(instance, instance.user("auditor"), "/ledger/")
    page.get_by_label("Agent").fill(agent)
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(f"/ledger/?agent={agent}")
    page.get_by_role("link", name="Follow live").click()
    expect(page.get_by_text("New ones will appear here")).to_be_visible(**PATIENT)
    gate.call("read_file", {"path": "notes.txt"}, fn=lambda path: "text")
    gate.close()
    expect(page.get_by_text("Ran", exact=True)).to_be_visible(**PATIENT)
    page.get_by_role("link", name="read_file").click()
    expect(page.locator("mark")).to_have_text("- id: everyday")
    receipt = download(page, "Download receipt", tmp_path)
    instance.run("verify-receipt", receipt, "--args", '{"path": "notes.txt"}')
    page.goto(f"/ledger/?view=records&agent={agent}")
    assert [record.get("type") for record in json.loads(download(page, "JSON", tmp_path).read_text())] == [
        None,
        "outcome",
    ]


def test_an_auditor_verifies_and_takes_a_bundle_that_checks_out(instance, open_page, tmp_path):
    auditor = instance.user("auditor")
    page = open_page(instance, auditor, "/ledger/")
    page.get_by_role("button", name="Verify").click()
    expect(page.get_by_role("region", name="Result")).to_contain_text(f"for {auditor}", **PATIENT)
    expect(page.get_by_text("as they were signed")).to_be_visible(**PATIENT)
    key = download(page, "Save key", tmp_path)
    page.get_by_role("link", name="Bundles").click()
    page.get_by_role("button", name="Make a bundle").click()
    bundle = download(page, "Download bundle", tmp_path)
    instance.run("verify-bundle", bundle, "--pub", key)
    page.goto("/ledger/bundles/")
    page.get_by_label("Bundle", exact=True).set_input_files(bundle)
    page.get_by_role("button", name="Check").click()
    expect(page.get_by_text("as they were signed")).to_be_visible(**PATIENT)


def test_a_witness_follows_a_rotation_while_the_server_runs(own_instance):
    witness = ("witness", own_instance.url, "--dir", own_instance.folder / "witness")
    own_instance.run(*witness)
    own_instance.run("rotate-key")
    gate = own_instance.gate(POLICY.decode())
    assert gate.call("read_file", {}, fn=lambda: "text").allowed
    gate.close()
    report = json.loads(own_instance.run("verify", "--json", "--replay").stdout)
    assert (len(report["rotations"]), report["replay"]["confirmed"]) == (1, 1)
    own_instance.run(*witness)
