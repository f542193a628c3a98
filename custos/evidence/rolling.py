"""Rolls a local ledger over: its file joins the earlier ones, and a new file carries the chain on."""

import os
from hashlib import sha256
from pathlib import Path

from msgspec import to_builtins

from custos.errors import InvalidInput
from custos.evidence.archive_record import Archived
from custos.evidence.records import admin_event
from custos.evidence.rolled_files import FOLDER, first_line, last_in, rolled_from
from custos.evidence.sealing import ARCHIVE, CUSTOS, Head, chain
from custos.evidence.signing import Signer, b64
from custos.home import sync, write_durably

DEFAULT_MEGABYTES = 64
#: The other processes wait during the search for the last attestation, and an old ledger may be huge.
_MOST_SEARCHED_BYTES = 2**28


def limit_in_bytes() -> float:
    """Returns the size at which a ledger rolls over, which is infinite if it never does."""
    text = os.environ.get("CUSTOS_ROLL_OVER_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidInput("CUSTOS_ROLL_OVER_MB must be a whole number of megabytes, or 0 for never")
    return int(text) * 2**20 or float("inf")


def roll_over(ledger: Path, head: Head, signer: Signer) -> None:
    """The caller holds the lock, and has flushed the file, which ends at `head`."""
    with open(ledger, "rb") as file:
        earlier = rolled_from(first := first_line(file))
        latest = last_in(file, b'"ts":"')[6:].partition(b'"')[0]
        attestation = last_in(file, b'\n{"attestation":', ledger.stat().st_size - _MOST_SEARCHED_BYTES)
    start = earlier.stop if earlier else 0
    said = Archived(
        start=start,
        stop=head.size,
        file=_link(ledger, f"{start:012}-{sha256(first).hexdigest()[:8]}").name,
        file_hash="",
        latest=latest.decode(errors="replace"),
        last_hash=head.last_hash,
        frontier=b64(head.frontier),
        rotations=[],
        gaps=[],
        attestation=attestation.decode(errors="replace") or (earlier.attestation if earlier else ""),
    )
    # A crash up to here leaves the ledger as it was, with a second name that the next roll-over takes up.
    event = admin_event(ARCHIVE, by=CUSTOS, subject=said.file, **to_builtins(said))
    write_durably(ledger, chain([event], head, signer).lines[0] + b"\n")


def _link(ledger: Path, stem: str) -> Path:
    """Gives the file its lasting name. It keeps its own too, so at no moment is there no ledger."""
    folder = ledger.parent / FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"{stem}.jsonl"
    if path.exists() and not path.samefile(ledger):  # After a restore, it may be some records' only copy.
        path = folder / f"{stem}-{os.urandom(4).hex()}.jsonl"
    if not path.exists():
        os.link(ledger, path)
    sync(folder)
    sync(ledger.parent)
    return path
