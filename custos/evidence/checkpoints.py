"""Checkpoints: C2SP signed notes that state a ledger's size and Merkle root."""

import re
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from custos.evidence.signing import BadEvidence, Signer, b64, is_signed, unb64

MAX_CHECKPOINT_BYTES = 2**16

_NOTE = r"(([^\s+]+)\n(0|[1-9][0-9]{0,18})\n(\S{44})\n)\n((?:— \S+ \S+\n)+)"


class Checkpoint(Struct, frozen=True):
    """A parsed note. Nothing in it is to be believed before `is_signed_by`."""

    origin: str
    size: int
    root: bytes
    note: str
    signed_text: bytes
    signatures: tuple[bytes, ...]

    def is_signed_by(self, public: bytes) -> bool:
        """Other signatures, such as a witness's, are passed over."""
        wanted = _key_id(self.origin, public)
        return any(is_signed(public, s[4:], self.signed_text) for s in self.signatures if s[:4] == wanted)


def origin_of(first_public: bytes) -> str:
    """A ledger's name, which it keeps when its key is rotated."""
    return "custos/" + sha256(first_public).hexdigest()[:32]


def sign_checkpoint(origin: str, size: int, root: bytes, signer: Signer) -> str:
    text = f"{origin}\n{size}\n{b64(root)}\n"
    return f"{text}\n— {origin} {b64(_key_id(origin, signer.public) + signer.sign(text.encode()))}\n"


def parse_checkpoint(note: str, name: str = "the checkpoint") -> Checkpoint:
    found = re.fullmatch(_NOTE, note)
    if not found or len(root := unb64(found[4])) != 32:
        cause = "its line ends were changed to CRLF" if "\r\n" in note else "it is not a signed note"
        raise BadEvidence(f"{name} can't be read: {cause}")
    lines = [line.split(" ") for line in found[5].splitlines()]
    signatures = tuple(unb64(signature) for _, signer, signature in lines if signer == found[2])
    return Checkpoint(found[2], int(found[3]), root, note, found[1].encode(), signatures)


def read_note(path: Path) -> str | None:
    """The text of a ledger's own checkpoint, or None if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            # A local gate overwrites it in place, so one read may straddle two versions.
            before, data = None, file.read(MAX_CHECKPOINT_BYTES)
            while data != before and file.seek(0) == 0:
                before, data = data, file.read(MAX_CHECKPOINT_BYTES)
    except FileNotFoundError:
        return None
    return data.decode(errors="replace")


def read_kept_checkpoint(path: Path | str) -> Checkpoint:
    """A checkpoint that someone saved, perhaps by way of an editor or an email."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(MAX_CHECKPOINT_BYTES).strip().split("\n")
    return parse_checkpoint("".join(line.strip() + "\n" for line in lines), str(path))


def _key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n\1" + public).digest()[:4]
