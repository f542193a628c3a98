"""The files in format1/ were written once, for every later version to accept. Never write them again."""

import shutil

import pytest
from cryptography.exceptions import InvalidSignature

from custos.evidence.bundles import verify_bundle
from custos.evidence.checkpoints import read_kept_checkpoint
from custos.evidence.coverage import coverage
from custos.evidence.exports import open_export
from custos.evidence.receipts import verify_receipt
from custos.evidence.replay import Replay
from custos.evidence.tokens import verify_token
from tests.evidence import independent_verifier
from tests.evidence.samples import EDITED, FORMAT_1, KEY, NEXT_KEY, OTHER_KEY, busy_ledger, check


@pytest.mark.parametrize("every_signature", [False, True])
def test_the_stored_export_verifies(every_signature):
    since = read_kept_checkpoint(FORMAT_1 / "earlier.checkpoint")
    report = check(
        FORMAT_1 / "export",
        trusted_key=KEY.public,
        since=since,
        replay=Replay(),
        every_signature=every_signature,
    )
    assert (report.ok, report.records, report.since_size, report.replay.releases) == (True, 18, 12, 3)
    assert [rotation.key for rotation in report.rotations] == [NEXT_KEY.fingerprint]
    assert [gap.lost_size for gap in report.gaps] == [41]
    assert [call.call_id for call in coverage(open_export(FORMAT_1 / "export")).unfinished] == ["capped"]


def test_the_stored_bundle_receipt_and_token_verify():
    assert verify_bundle(FORMAT_1 / "bundle.tar.gz", trusted_key=KEY.public).ok
    assert verify_receipt((FORMAT_1 / "receipt.json").read_bytes(), trusted_key=KEY.public, args=EDITED).ok
    token = (FORMAT_1 / "token.txt").read_text()
    assert verify_token(token, OTHER_KEY.public, tool="pay", args=EDITED, now=1_800_000_001).span_id == "s"


def test_a_verifier_written_from_the_docs_accepts_the_sample_and_todays_ledgers(tmp_path):
    assert independent_verifier.verify(FORMAT_1 / "export") == 18
    assert independent_verifier.verify(busy_ledger().rotate(NEXT_KEY).write(tmp_path)) == 23


def test_that_verifier_is_no_rubber_stamp(tmp_path):
    path = shutil.copytree(FORMAT_1 / "export", tmp_path / "export") / "ledger.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    for damaged in lines[:-1], [line.replace(b"carol", b"carla") for line in lines]:
        path.write_bytes(b"".join(damaged))
        with pytest.raises((AssertionError, InvalidSignature)):
            independent_verifier.verify(path.parent)
