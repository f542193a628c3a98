"""A witness: another machine that keeps a server's checkpoints, and notices if its history changes."""

import fcntl
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, json

from custos.errors import InvalidInput, Unavailable
from custos.evidence import merkle
from custos.evidence.checkpoints import Checkpoint, origin_of, parse_checkpoint
from custos.evidence.keyring import Keyring
from custos.evidence.records import timestamp
from custos.evidence.report import count
from custos.evidence.signing import BadEvidence, fingerprint, read_public_key, unb64
from custos.home import write_durably

#: Gives the body of a GET of a path on the server, or raises `Unavailable`.
Fetch = Callable[[str], bytes]


class _Keys(Struct):
    pub: str
    rotations: list[str]


class _Proof(Struct):
    proof: list[str]


class Witnessed(NamedTuple):
    checkpoint: Checkpoint
    previous_size: int | None
    first_key: str


def witness(fetch: Fetch, folder: Path, *, trusted_key: bytes | None = None) -> Witnessed:
    """Take the server's checkpoint if it extends the one kept in `folder`. Otherwise raises `BadEvidence`.

    A refused checkpoint is kept too: with the one before it, it is the proof. The alarm then stands until
    someone removes the ALARM file, so that a server can't clear it by going back to its old story.
    """
    (folder / "history").mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (alarm := folder / "ALARM").exists():
            raise BadEvidence(f"{alarm.read_text('utf-8', 'replace').strip()} Remove {alarm} to go on.")
        # In this order, the keys are new enough for the checkpoint.
        note, keys = (
            fetch("/ledger/checkpoint").decode(errors="replace"),
            _answer(fetch, "/ledger/keys", _Keys),
        )
        try:
            seen = parse_checkpoint(note, "the server's checkpoint")
        except BadEvidence as error:
            raise Unavailable(str(error)) from None
        kept = _kept(folder)
        try:
            _check_keys(seen, keys, folder, trusted_key)
            if kept:
                _check_extension(kept, seen, fetch)
        except BadEvidence as error:
            if kept is None:
                raise
            evidence = folder / f"refused-{timestamp().replace(':', '')}.checkpoint"
            write_durably(evidence, note.encode())
            message = f"At {timestamp()}, {error}. Its checkpoint is kept as {evidence.name}."
            write_durably(alarm, f"{message}\n".encode())
            raise BadEvidence(message) from None
        if kept is None or seen.size > kept.size:
            write_durably(folder / "ledger.pub", keys.pub.encode())
            write_durably(folder / "rotations.json", json.encode(keys.rotations))
            with open(folder / "history" / f"{timestamp()[:10]}.jsonl", "ab") as history:
                history.write(json.encode({"seen": timestamp(), "checkpoint": note}) + b"\n")
            write_durably(folder / "ledger.checkpoint", note.encode())
        return Witnessed(seen, kept.size if kept else None, fingerprint(unb64(keys.pub)))


def _kept(folder: Path) -> Checkpoint | None:
    path = folder / "ledger.checkpoint"
    if (folder / "ledger.jsonl").exists():
        raise InvalidInput(f"{folder} holds a ledger; give the witness a folder of its own")
    return parse_checkpoint(path.read_text("utf-8", "replace"), str(path)) if path.exists() else None


def _check_keys(seen: Checkpoint, keys: _Keys, folder: Path, trusted_key: bytes | None) -> None:
    ring = Keyring(unb64(keys.pub), [line.encode() for line in keys.rotations])
    if (folder / "ledger.checkpoint").exists():
        if read_public_key(folder / "ledger.pub") != ring.keys[0]:
            raise BadEvidence(f"the server's ledger has another key, {fingerprint(ring.keys[0])}")
        known = json.decode((folder / "rotations.json").read_bytes())
        if keys.rotations[: len(known)] != known:
            raise BadEvidence("the server has taken back a key rotation")
    if trusted_key and not ring.vouches(trusted_key, seen.size):
        raise BadEvidence(f"the server's ledger is not signed by the key {fingerprint(trusted_key)}")
    ring.check(seen, "the server's checkpoint")
    if seen.origin != origin_of(ring.keys[0]) or not seen.size:
        raise BadEvidence("the server's checkpoint is not this ledger's")


def _check_extension(kept: Checkpoint, seen: Checkpoint, fetch: Fetch) -> None:
    if seen.size < kept.size:
        raise BadEvidence(f"the ledger was rolled back from {kept.size:,} to {count(seen.size, 'record')}")
    proof = []
    if seen.size > kept.size:
        proof = _answer(fetch, f"/ledger/consistency?old={kept.size}&new={seen.size}", _Proof).proof
    if not merkle.is_consistent(kept.size, kept.root, seen.size, seen.root, [*map(unb64, proof)]):
        raise BadEvidence(
            f"the ledger was forked: its first {kept.size:,} records are not the ones seen before"
        )


def _answer(fetch: Fetch, path: str, shape: type) -> Any:
    try:
        return json.decode(fetch(path), type=shape)
    except (ValueError, RecursionError) as error:
        raise Unavailable(f"the answer to {path} is not what a Custos server sends: {error}") from None
