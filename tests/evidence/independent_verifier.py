"""A verifier written from docs/ledger-format.md alone: nothing of Custos, and another Ed25519 library."""

import base64
import hashlib
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def sha256(data):
    return hashlib.sha256(data).digest()


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def check_signature(key, text, data):
    signature = base64.b64decode(text.removeprefix("ed25519:"))
    Ed25519PublicKey.from_public_bytes(base64.b64decode(key)).verify(signature, data)


def tree_hash(lines):
    if len(lines) == 1:
        return sha256(b"\x00" + lines[0])
    split = 1
    while split * 2 < len(lines):
        split *= 2
    return sha256(b"\x01" + tree_hash(lines[:split]) + tree_hash(lines[split:]))


def verify(folder):
    """The number of records in an export. Raises on any fault."""
    first = key = (folder / "ledger.pub").read_text()
    *lines, rest = (folder / "ledger.jsonl").read_bytes().split(b"\n")
    assert lines and not rest
    text, signatures = (folder / "ledger.checkpoint").read_text("utf-8").split("\n\n")
    origin, size, root = text.split("\n")
    snapshots = {"sha256:" + path.stem: path.read_bytes() for path in (folder / "policies").iterdir()}
    assert all(name == "sha256:" + sha256(data).hex() for name, data in snapshots.items())

    previous, checkpoint_key = "sha256:" + "0" * 64, None
    for seq, line in enumerate(lines):
        record = json.loads(line)
        assert canonical(record) == line
        assert (record["v"], record["seq"], record["prev_hash"]) == (1, seq, previous)
        previous, signature = record.pop("record_hash"), record.pop("sig")
        assert previous == "sha256:" + sha256(canonical(record)).hex()
        check_signature(key, signature, sha256(canonical(record)))
        if record.get("action") == "ledger.rotate":
            detail = record["detail"]
            assert detail["previous"] == key
            consent = f"ledger.rotate\n{key}\n{detail['pubkey']}\n{record['prev_hash']}\n"
            key = detail["pubkey"]
            check_signature(key, detail["consent"], consent.encode())
        if "type" not in record and record["policy"]["hash"]:
            snapshot = snapshots[record["policy"]["hash"]]
            assert not snapshot.startswith(b'["sha256:') or set(json.loads(snapshot)) <= set(snapshots)
        if seq + 1 == int(size):
            checkpoint_key = key

    assert origin == "custos/" + sha256(base64.b64decode(first)).hex()[:32]
    assert base64.b64decode(root) == tree_hash(lines[: int(size)])
    dash, name, encoded = signatures.split("\n")[0].split(" ")
    signed = base64.b64decode(encoded)
    assert (dash, name) == ("\u2014", origin)
    assert signed[:4] == sha256(origin.encode() + b"\n\x01" + base64.b64decode(checkpoint_key))[:4]
    check_signature(checkpoint_key, base64.b64encode(signed[4:]).decode(), text.encode() + b"\n")
    return len(lines)
