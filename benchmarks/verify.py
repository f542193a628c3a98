"""Sealing and verifying, beside custos-mcp's verifier on the very same files."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import to_builtins

from benchmarks.harness import Row, best_seconds, custos_mcp, run_peer
from custos.call import Actor, Call
from custos.evidence import sealing
from custos.evidence.bundles import bundle_chunks, sign_manifest
from custos.evidence.exports import Export, open_export, write_export
from custos.evidence.local_ledger import FileLedger
from custos.evidence.merkle import StoredTree
from custos.evidence.records import Event, new_id
from custos.evidence.signing import Signer
from custos.evidence.verify import verify
from custos.lifecycle.events import decision_event, outcome_event
from custos.policy import decide, load_policy
from custos.protocol.canonical import canonical
from custos.protocol.requests import Outcome

POLICY = load_policy(
    "version: 1\nid: bench\nrules:\n  - {id: reads, when: {tool: 'read_*'}, decision: allow}\n"
)
SIGNER = Signer(os.urandom(32))
BATCH = 500

PEER_VERIFIES = """
import json, sys, time
from custos.verify import verify_ledger
start = time.perf_counter()
result = verify_ledger(json.load(sys.stdin))
assert result.ok, result.errors
print(time.perf_counter() - start)
"""
# A process's peak counts its parent's at the fork, so a small parent starts the one that is measured.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
CUSTOS = [sys.executable, "-m", "custos"]


def events(number: int) -> Iterator[Event]:
    """Decisions as a gate records them, each with its outcome."""
    actor, salt, finished = Actor("assistant"), os.urandom(16), Outcome(status="ok", result_hash=POLICY.hash)
    for n in range(number // 2):
        call = Call("read_file", {"path": f"/data/{n}.txt"}, id=new_id(), session="conversation")
        verdict, args = decide(POLICY, call, actor=actor), canonical(call.args)
        decision = to_builtins(
            decision_event(
                call, args, verdict, policy=POLICY, actor=actor, taint="clean", salt=salt, point="server"
            )
        )
        yield decision
        ids = {"actor_id": actor.id, "call_id": decision["call_id"], "trace_id": decision["trace_id"]}
        yield to_builtins(outcome_event(finished, salt=salt, **ids))


def make_export(folder: Path, records: int) -> Path:
    export = Export(lambda: batches(), None, SIGNER.public, POLICY.snapshot())
    nodes: dict[int, bytes] = {}

    def batches() -> Iterator[list[bytes]]:
        sealed = sealing.seal([sealing.genesis(SIGNER)], sealing.Head(), SIGNER)
        yield sealed.lines
        for _ in range(records // BATCH):
            sealed = sealing.seal(events(BATCH), sealed.head, SIGNER)
            nodes.update(sealed.nodes)
            yield sealed.lines
        export.checkpoint = sealed.checkpoint
        tree = StoredTree(lambda _: nodes, lambda start, stop: sealed.lines[start - sealed.head.size :])
        export.page_hashes = lambda: tree.page_hashes(sealed.head.size)

    write_export(export, folder)
    return folder / "ledger.jsonl"


def command_seconds(*command: str | Path, repeats: int = 3) -> float:
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


def sealing_row() -> Row:
    batch, digest = list(events(BATCH)), os.urandom(32)
    sealed = best_seconds(lambda: sealing.seal(batch, sealing.Head(), SIGNER), 20)
    signed = best_seconds(lambda: [SIGNER.sign(digest) for _ in batch], 20)
    return Row(
        f"seal, in batches of {BATCH}", BATCH / sealed, "records/s", BATCH / signed, "the signatures alone"
    )


def process_row(folder: Path, records: int) -> Row:
    ledger = make_export(folder, records)
    ours = command_seconds(*CUSTOS, "verify", "--ledger", ledger)
    their_command = [custos_mcp(), "-I", "-c", "from custos.cli import main; main()"]
    theirs = command_seconds(*their_command, "verify", "--ledger", ledger, repeats=1)
    work = f"`custos verify` of {records:,} records, whole process"
    return Row(work, ours, "s", theirs, "custos-mcp", "10x", lower_is_better=True)


def large_rows(folder: Path, records: int) -> Iterator[Row]:
    ledger = make_export(folder, records)
    theirs = records / run_peer(custos_mcp(), PEER_VERIFIES, str(ledger))
    for every_signature, how, target in (False, "", "20x"), (True, ", every signature", ""):
        start = time.perf_counter()
        assert verify(open_export(ledger), every_signature=every_signature).records == records + 1
        rate = records / (time.perf_counter() - start)
        yield Row(f"verify {records:,} records{how}", rate, "records/s", theirs, "custos-mcp", target)
    manifest = sign_manifest(SIGNER, records=records + 1, policies=POLICY.snapshot())
    with open(bundle := folder / "bundle.tar.gz", "wb") as file:
        file.writelines(bundle_chunks(open_export(ledger), manifest))
    for words in ["verify"], ["verify", "--replay"], ["verify-bundle"]:
        source = [bundle] if words == ["verify-bundle"] else ["--ledger", ledger]
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", PEAK, *CUSTOS, *words, *source])
        work = f"`custos {' '.join(words)}` of {records:,} records"
        yield Row(work, time.perf_counter() - start, "s")
        yield Row(f"{work}, peak memory", int(peak) / 1e6, "MB", target="under 150 MB")
    with open(ledger, "r+b") as file:
        file.seek(-3000, os.SEEK_END)
        file.seek(file.read().index(b"assistant") - 3000, os.SEEK_END)
        file.write(b"A")
    start = time.perf_counter()
    assert verify(open_export(ledger)).problem.code == "edited"
    work = f"name an edited record at the end of {records:,}"
    yield Row(work, time.perf_counter() - start, "s", target="10 s a million")


def opening_rows(folder: Path, records: int) -> Iterator[Row]:
    for size in 0, records:
        with FileLedger(path := folder / f"{size}.jsonl") as ledger:
            for _ in range(size // BATCH):
                ledger.append(events(BATCH))
        seconds = best_seconds(lambda path=path: FileLedger(path).close(), 20)
        yield Row(
            f"open a local ledger of {size + 1:,} records",
            seconds * 1000,
            "ms",
            target="the same at any size",
        )


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        yield sealing_row()
        yield process_row(Path(scratch, "small"), 50_000)
        yield from large_rows(Path(scratch, "large"), 20_000 if quick else 1_000_000)
        yield from opening_rows(Path(scratch, "local"), 20_000 if quick else 200_000)
