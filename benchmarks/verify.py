"""Sealing and verifying, beside custos-mcp's verifier on the very same files."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import json, to_builtins

from benchmarks.harness import Row, best_seconds, custos_mcp, run_peer
from custos.call import Actor, Call
from custos.evidence import sealing
from custos.evidence.bundles import bundle_chunks, sign_manifest
from custos.evidence.exports import Export, open_export, write_export
from custos.evidence.local_ledger import FileLedger
from custos.evidence.records import Event, new_id
from custos.evidence.signing import Signer, is_signed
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
#: What is done to the last lines, and the problem that the first of them must then have.
DAMAGE: dict[str, tuple[Callable[[list[bytes]], list[bytes]], str]] = {
    "an edited record": (lambda a: [a[0].replace(b"assistant", b"Assistant"), *a[1:]], "edited"),
    "a deleted record": (lambda a: a[1:], "out_of_order"),
    "a respelled record": (lambda a: [b" " + a[0], *a[1:]], "malformed"),
    "a changed signature": (
        lambda a: [re.sub(rb"ed25519:.{8}", b"ed25519:AAAAAAAA", a[0]), *a[1:]],
        "bad_signature",
    ),
    "a cut tail": (lambda a: [], "cut_tail"),
}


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

    def batches() -> Iterator[list[bytes]]:
        sealed = sealing.seal([sealing.genesis(SIGNER)], sealing.Head(), SIGNER)
        yield sealed.lines
        for _ in range(records // BATCH):
            sealed = sealing.seal(events(BATCH), sealed.head, SIGNER)
            yield sealed.lines
        export.checkpoint = sealed.checkpoint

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
    start = time.perf_counter()
    assert verify(open_export(ledger)).records == records + 1
    rate = records / (time.perf_counter() - start)
    yield Row(f"verify {records:,} records", rate, "records/s", theirs, "custos-mcp", "20x")
    yield signatures_row(ledger, records)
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
    yield from damage_rows(ledger, records)


def damage_rows(ledger: Path, records: int) -> Iterator[Row]:
    """Each kind of damage is done near the end, where it costs most to find."""
    with open(ledger, "r+b") as file:
        start = file.seek(-10_000, os.SEEK_END) + len(file.readline())
        lines = file.readlines()
        for name, (damage, code) in DAMAGE.items():
            file.truncate(file.seek(start))
            file.writelines(damage(lines))
            file.flush()
            began = time.perf_counter()
            done = subprocess.run([*CUSTOS, "verify", "--json", "--ledger", ledger], capture_output=True)
            took, problem = time.perf_counter() - began, json.decode(done.stdout)["problem"]
            assert (problem["code"], problem["seq"]) == (code, json.decode(lines[0])["seq"]), problem
            yield Row(f"`custos verify` names {name}, of {records:,}", took, "s", target="10 s a million")


def signatures_row(ledger: Path, records: int) -> Row:
    """This is what naming a bad record costs among records that have no `prev_root`."""
    cores, digest = os.cpu_count() or 1, os.urandom(32)
    signature = SIGNER.sign(digest)
    alone = best_seconds(lambda: [is_signed(SIGNER.public, signature, digest) for _ in range(1000)]) / 1000
    took = command_seconds(*CUSTOS, "verify", "--every-signature", "--ledger", ledger, repeats=1)
    work = f"`custos verify --every-signature` of {records:,} records"
    floor = f"libsodium alone, over {cores} cores"
    return Row(work, took, "s", records * alone / cores, floor, lower_is_better=True)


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
