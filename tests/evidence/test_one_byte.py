"""Change any one byte, and verification fails."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from custos.errors import InvalidInput
from custos.evidence.receipts import verify_receipt
from tests.evidence.samples import FORMAT_1, check


def with_one_byte_changed(data, original):
    at = data.draw(st.integers(0, len(original) - 1), label="offset")
    return (
        original[:at]
        + bytes([original[at] ^ data.draw(st.integers(1, 255), label="mask")])
        + original[at + 1 :]
    )


def passes(attempt):
    try:
        return attempt().ok
    except InvalidInput:
        return False


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(FORMAT_1 / "export", tmp_path_factory.mktemp("one-byte") / "export")


def passes_with(folder, path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        return passes(lambda: check(folder))
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("pattern", ["ledger.jsonl", "ledger.checkpoint", "ledger.pub", "policies/*"])
@settings(deadline=None, max_examples=200)
@given(data=st.data())
def test_in_an_export(folder, pattern, data):
    path = data.draw(st.sampled_from(sorted(folder.glob(pattern))))
    assert not passes_with(folder, path, with_one_byte_changed(data, path.read_bytes()))


def test_at_every_offset_of_the_checkpoint_and_at_every_line_end(folder):
    assert check(folder).ok
    for name, wanted in ("ledger.checkpoint", range(256)), ("ledger.jsonl", b"\n"):
        original = (folder / name).read_bytes()
        for at in (at for at, byte in enumerate(original) if byte in wanted):
            for byte in {original[at] ^ 1, *b" \r"} - {original[at]}:
                assert not passes_with(
                    folder, folder / name, original[:at] + bytes([byte]) + original[at + 1 :]
                )


@settings(deadline=None, max_examples=600)
@given(data=st.data())
def test_in_a_receipts_signed_content(data):
    receipt = json.loads((FORMAT_1 / "receipt.json").read_bytes())
    places = [(receipt, "checkpoint"), (receipt, "pubkey"), (receipt["rotations"], 0)]
    places += [(receipt["policies"], name) for name in receipt["policies"]]
    for record in receipt["records"]:
        places += [(record, "line"), *((record["proof"], at) for at in range(len(record["proof"])))]
    holder, key = places[data.draw(st.integers(0, len(places) - 1), label="place")]
    holder[key] = with_one_byte_changed(data, holder[key].encode()).decode(errors="replace")
    assert not passes(lambda: verify_receipt(json.dumps(receipt).encode()))
