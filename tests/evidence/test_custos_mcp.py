"""custos-mcp 0.4.2 and Custos accept each other's evidence."""

import subprocess

import pytest

from benchmarks.harness import custos_mcp, run_peer
from custos.evidence.bundles import bundle_chunks, sign_manifest, verify_bundle
from custos.evidence.coverage import coverage
from custos.evidence.exports import open_export
from custos.evidence.local_ledger import FileLedger
from custos.evidence.records import admin_event
from custos.evidence.replay import Replay
from custos.evidence.tokens import issue_token
from custos.protocol.canonical import sha256
from tests.evidence.samples import KEY, busy_ledger, check, decision, fault

pytestmark = pytest.mark.installs

WRITE = """
import json, sys
from pathlib import Path
from custos import Actor, Gate, Ledger, Server, generate_keypair, load_policy
from custos.bundle import create_bundle
folder, keys = Path(json.load(sys.stdin)), generate_keypair()
keys.save(folder)
(folder / "p.yaml").write_text("version: 1\\nrules:\\n- {id: r, when: {tool: read}, decision: allow}\\n")
ledger = Ledger(folder / "ledger.jsonl", keys)
gate = Gate(load_policy(folder / "p.yaml"), ledger, Actor("Zo\\xeb", meta={"share": 1e-7}), Server("s"))
for tool, fn in ("read", dict), ("write", dict), ("read", lambda: 1 / 0):
    gate.call(tool, {}, fn=fn)
ledger.append_attestation("shutdown", "0.4.2")
create_bundle(ledger.path, folder / "ledger.pub", folder / "bundle.tar.gz", keys)
print(ledger.seq)
"""


@pytest.fixture
def theirs(tmp_path):
    assert run_peer(custos_mcp(), WRITE, str(tmp_path)) == 5
    return tmp_path


def their_command(*words):
    code = "from custos.cli import main; main()"
    return subprocess.run(
        [custos_mcp(), "-I", "-c", code, *words], capture_output=True, text=True, check=True
    ).stdout


def test_we_accept_their_ledger_and_bundle_and_say_what_they_lack(theirs):
    report = check(theirs, replay=Replay())
    assert (report.ok, report.signatures_checked, report.replay.decisions) == (True, 5, 3)
    assert "cut tail" in report.notes[0]
    assert verify_bundle(theirs / "bundle.tar.gz").ok
    assert coverage(open_export(theirs)).attestations == 2


def test_we_catch_an_edit_in_their_ledger_and_an_emptied_one(theirs):
    path = theirs / "ledger.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"decision":"deny"', b'"decision":"allow"'))
    assert fault(check(theirs)) == ("edited", 2)
    path.write_bytes(b"")
    assert fault(check(theirs))[0] == "empty"


def test_a_local_gate_carries_their_ledger_on_with_checkpoints(theirs):
    with FileLedger(theirs / "ledger.jsonl") as ledger:
        ledger.append([admin_event("note", by="test", subject="")])
    assert (check(theirs).ok, check(theirs).checkpoint_size) == (True, 7)
    assert "7 records" in their_command("verify", "--ledger", theirs / "ledger.jsonl")
    (theirs / "ledger.checkpoint").unlink()
    assert fault(check(theirs))[0] == "missing_checkpoint"


def test_they_accept_our_export_bundle_and_token(tmp_path):
    ledger = busy_ledger().add(decision("odd", '\x01\b\x7f\u2028\U0001f600\\"/'))
    assert "23 records" in their_command("verify", "--ledger", ledger.write(tmp_path) / "ledger.jsonl")
    manifest = sign_manifest(KEY, records=23, policies=ledger.policies)
    (tmp_path / "b.tar.gz").write_bytes(b"".join(bundle_chunks(ledger.export(), manifest)))
    assert "23 records" in their_command("verify-bundle", tmp_path / "b.tar.gz")
    script = """
import json, sys
from custos import keys, token
key, text = json.load(sys.stdin)
print(json.dumps(token.verify_token(keys.public_key_from_b64(key), text).payload.tool))
"""
    token = issue_token(KEY, trace_id="t", span_id="s", tool="read", args_hash=sha256(b"{}"))
    assert run_peer(custos_mcp(), script, [KEY.public_b64, token]) == "read"
