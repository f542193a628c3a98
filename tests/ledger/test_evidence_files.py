"""Exports, receipts, bundles and what witnesses read, from commands and from the browser."""

import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from custos.errors import Conflict, NotFound
from custos.evidence import merkle
from custos.evidence.bundles import verify_bundle
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import open_export
from custos.evidence.receipts import verify_receipt
from custos.evidence.signing import Signer, unb64
from custos.evidence.verify import verify
from custos.protocol.canonical import canonical, salted
from custos_base.encryption import salt_for
from ledger import checks, jobs, keys, receipts, recording, sealing, snapshot
from ledger.actions import MAX_UPLOAD_BYTES
from ledger.models import Job, Upload
from tests.ledger.events import POLICY_FILES, decision, held_call, rewrite, sealed

pytestmark = pytest.mark.usefixtures("ledger")


def first_key():
    return unb64(snapshot.first_public())


def test_export_seals_what_waits_and_can_be_updated(tmp_path):
    for size in (5, 9):
        recording.record(*held_call())
        call_command("export", tmp_path / "out")
        report = verify(open_export(tmp_path / "out"), trusted_key=first_key())
        assert (report.ok, report.records, report.policies) == (True, size, 1)


def test_a_snapshot_leaves_out_what_is_sealed_while_it_is_read():
    sealed(decision())
    export = snapshot.Snapshot.take().export()
    sealed(decision())
    report = verify(export)
    assert (report.ok, report.records, report.notes) == (True, 2, [])


def test_verify_exits_1_and_names_the_first_bad_record(capsys):
    recording.record(*held_call())
    call_command("verify", "--replay")
    assert "OK  5 records" in capsys.readouterr().out
    rewrite(2, b"rui", b"sam")
    with pytest.raises(SystemExit, match="1"):
        call_command("verify", "--json")
    assert json.loads(capsys.readouterr().out)["problem"]["seq"] == 2


def test_coverage_exits_1_when_no_gate_has_attested(capsys):
    recording.record(decision(tool="never_reported"))
    with pytest.raises(SystemExit, match="1"):
        call_command("coverage")
    assert "never_reported" in capsys.readouterr().out


def test_a_receipt_proves_the_arguments_across_a_rotation_and_shows_no_other_call():
    args = {"amount": 5000}
    call, *steps = held_call(call_id="c1", args_hash=salted(salt_for("mailer", "c1", 0), canonical(args)))
    sealed(call, *(decision(tool="unrelated") for _ in range(100)))
    sealing.rotate_key(by="olga")
    sealed(*steps, decision(call_id="c1", agent="unrelated"))
    receipt = json.dumps(receipts.for_call("mailer", "c1")).encode()
    report = verify_receipt(receipt, trusted_key=first_key(), args=args)
    assert (report.ok, report.approvers, report.outcome, len(report.records)) == (True, ["rui"], "ok", 4)
    assert not verify_receipt(receipt, args={"amount": 5}).ok
    assert b"unrelated" not in receipt
    assert set(json.loads(receipt)["policies"]) == set(POLICY_FILES)


def test_a_receipt_waits_for_every_recorded_step_of_its_own_call():
    call, *steps = held_call(call_id='é"1')
    for events in ([call], steps):
        recording.record(*events)
        with pytest.raises(Conflict):
            receipts.for_call("mailer", 'é"1')
        with pytest.raises(NotFound):
            receipts.for_call("other", 'é"1')
        sealing.seal_waiting()
    assert len(receipts.for_call("mailer", 'é"1')["records"]) == 4


def test_the_receipt_command_asks_for_the_agent_only_when_it_must(tmp_path):
    out = tmp_path / "receipt.json"
    recording.record(decision(call_id="c1"))
    call_command("receipt", "c1", out)
    assert verify_receipt(out.read_bytes()).agent == "mailer"
    recording.record(decision(call_id="c1", agent="other"))
    with pytest.raises(CommandError, match="mailer, other"):
        call_command("receipt", "c1", out)
    call_command("receipt", "c1", out, "--agent", "other")
    assert verify_receipt(out.read_bytes()).agent == "other"
    with pytest.raises(CommandError, match="no call") as refusal:
        call_command("receipt", "c2")
    assert refusal.value.returncode == 2


def test_the_bundle_command_writes_one_that_the_first_key_verifies(tmp_path):
    sealing.rotate_key(by="olga")
    recording.record(*held_call())
    call_command("bundle", tmp_path / "new folder" / "out.tar.gz")
    report = verify_bundle(tmp_path / "new folder" / "out.tar.gz", trusted_key=first_key())
    assert (report.ok, report.records) == (True, 6)
    with pytest.raises(CommandError, match="is a folder"):
        call_command("bundle", tmp_path)


def made_in_browser(client, **period):
    page = client.post("/ledger/bundles/", period).url
    assert client.get(page + "bundle.tar.gz").status_code == 404
    checks.serve_bundles()
    assert "Download bundle" in client.get(page).text
    return page + "bundle.tar.gz"


def checked_in_browser(client, content, key=""):
    sent = client.post(
        "/ledger/bundles/check/", {"bundle": SimpleUploadedFile("b.tar.gz", content), "key": key}
    )
    checks.serve_bundles()
    return client.get(sent.url) if sent.status_code == 302 else sent


def test_a_bundle_that_a_worker_signed_is_streamed_without_the_key(auditor):
    sealed(*held_call())
    address = made_in_browser(auditor)
    sealed(decision())
    recording.keep_policy({"later.yaml": b""})
    keys.path(keys.LEDGER).unlink()
    report = verify_bundle(io.BytesIO(auditor.get(address).getvalue()), trusted_key=first_key())
    assert (report.ok, report.records) == (True, 6)


def test_an_uploaded_bundle_is_checked_against_a_key_from_outside_it(auditor):
    sealed(*held_call())
    bundle = auditor.get(made_in_browser(auditor)).getvalue()
    assert "All 6 records" in checked_in_browser(auditor, bundle).text
    assert "All 6 records" in checked_in_browser(auditor, bundle, snapshot.first_public() + "\n").text
    assert "another key" in checked_in_browser(auditor, bundle, Signer(bytes(32)).public_b64).text
    assert "cut off" in checked_in_browser(auditor, bundle[:-200]).text
    assert "not a bundle" in checked_in_browser(auditor, b"hello").text
    assert "failed verification" not in auditor.get("/ledger/bundles/").text
    assert not Upload.objects.exists()


def test_uploads_are_bounded(auditor):
    assert checked_in_browser(auditor, b"").status_code == 400
    assert "not a public key" in checked_in_browser(auditor, b"x", "junk").text
    assert checked_in_browser(auditor, bytes(MAX_UPLOAD_BYTES + 1)).status_code == 413
    assert not Job.objects.exists()
    statuses = [auditor.post("/ledger/bundles/").status_code for _ in range(jobs.MAX_OPEN + 1)]
    assert statuses == [302] * jobs.MAX_OPEN + [429]


def test_witnesses_get_checkpoints_proofs_and_keys_without_signing_in(client):
    sealed(*(decision() for _ in range(36)))
    old = parse_checkpoint(client.get("/ledger/checkpoint").text)
    sealing.rotate_key(by="olga")
    sealed(*(decision() for _ in range(99)))
    new = parse_checkpoint(client.get("/ledger/checkpoint").text)
    proof = client.get("/ledger/consistency", {"old": old.size, "new": new.size}).json()["proof"]
    assert merkle.is_consistent(37, old.root, 137, new.root, [*map(unb64, proof)])
    served = client.get("/ledger/keys").json()
    assert old.is_signed_by(unb64(served["pub"]))
    assert new.is_signed_by(unb64(json.loads(served["rotations"][0])["detail"]["pubkey"]))
    for query in ("", "old=0", "old=x", "old=5&new=4", "old=1&new=138"):
        assert client.get(f"/ledger/consistency?{query}").json()["error"]["code"] == "invalid"
