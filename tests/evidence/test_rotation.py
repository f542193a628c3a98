import json
from dataclasses import replace

import pytest

from custos.evidence import merkle, sealing
from custos.evidence.checkpoints import parse_checkpoint, sign_checkpoint
from custos.evidence.verify import verify
from tests.evidence.samples import KEY, NEXT_KEY, OTHER_KEY, Ledger, fault, reads


@pytest.fixture
def rotated():
    return Ledger(*reads(2)).rotate(NEXT_KEY).add(*reads(2, "later"))


@pytest.mark.parametrize("every_signature", [False, True])
@pytest.mark.parametrize("key", [KEY, NEXT_KEY, OTHER_KEY])
def test_any_key_that_the_ledger_has_had_verifies_all_of_it(rotated, key, every_signature):
    kept = parse_checkpoint(rotated.checkpoint)
    rotated.rotate(OTHER_KEY)
    report = verify(rotated.export(), trusted_key=key.public, since=kept, every_signature=every_signature)
    assert report.ok
    assert [(r.seq, r.key) for r in report.rotations] == [
        (5, NEXT_KEY.fingerprint),
        (10, OTHER_KEY.fingerprint),
    ]


def test_the_retired_key_can_sign_neither_records_nor_checkpoints(rotated):
    assert (
        fault(verify(replace(rotated.export(), checkpoint=rotated.head.checkpoint(KEY))))[0]
        == "bad_checkpoint"
    )
    rotated.signer = KEY
    assert fault(verify(rotated.add(*reads(1, "forged")).export())) == ("bad_signature", 10)


def test_a_rotation_needs_the_old_keys_signature():
    ledger = Ledger()
    ledger.signer = OTHER_KEY
    assert fault(verify(ledger.rotate(NEXT_KEY).export())) == ("bad_signature", 1)


def test_the_new_keys_consent_holds_for_one_place_only(rotated):
    event = json.loads(sealing.rotate(rotated.head, KEY, NEXT_KEY, by="admin").lines[0])
    copied = {name: value for name, value in event.items() if name not in ("record_hash", "sig")}
    assert fault(verify(Ledger(copied).export(), trusted_key=NEXT_KEY.public)) == ("bad_rotation", 1)


def test_whoever_stole_the_old_key_can_not_rewrite_the_past_for_one_who_trusts_the_new(rotated):
    lines = list(rotated.lines)
    lines[1] = lines[1].replace(b'"allow"', b'"deny"')
    root = merkle.root_of(merkle.grow(b"", 0, merkle.leaf_hashes(lines[:5])))
    forged = replace(rotated.export(lines), checkpoint=sign_checkpoint(rotated.head.origin, 5, root, KEY))
    assert fault(verify(forged, trusted_key=NEXT_KEY.public)) == ("edited", 1)
