"""Following a ledger's signing key from the first one through its rotations."""

from collections.abc import Iterable
from typing import Any

from custos.evidence.checkpoints import Checkpoint, origin_of
from custos.evidence.lines import BadRecord, check_signature, digest_of, parse
from custos.evidence.sealing import ROTATE, consent_text
from custos.evidence.signing import BadEvidence, b64, fingerprint, is_signed_as_text, unb64


class Keyring:
    """The keys of one ledger in order, each with the first record that it signs."""

    def __init__(self, first: bytes, rotations: Iterable[bytes] = ()) -> None:
        self.keys = [first]
        self.starts = [0]
        for line in rotations:
            self.rotate(line)

    @property
    def current(self) -> bytes:
        return self.keys[-1]

    def at(self, size: int) -> bytes:
        """The key that signs record number `size`, and the checkpoint of that size."""
        return self.keys[sum(start <= size for start in self.starts) - 1]

    def rotate(self, line: bytes) -> None:
        """Take on the key in a rotation record, if the old key and the new both signed it."""
        record = parse(line)
        seq, detail = record["seq"], detail_of(record, ROTATE)
        if detail is None or seq < self.starts[-1]:
            raise BadRecord("bad_rotation", "it is not the next key rotation", seq)
        check_signature(record, digest_of(record), self.current)
        old, new = b64(self.current), unb64(detail.get("pubkey"))
        consent = consent_text(old, b64(new), str(record.get("prev_hash")))
        if detail.get("previous") != old or not is_signed_as_text(new, detail.get("consent"), consent):
            raise BadRecord("bad_rotation", "it rotates to a key that did not sign it", seq)
        self.keys.append(new)
        self.starts.append(seq + 1)

    def check(self, checkpoint: Checkpoint, name: str = "the checkpoint") -> None:
        key = self.at(checkpoint.size)
        if not checkpoint.is_signed_by(key):
            raise BadEvidence(f"{name} is not signed by the ledger's key {fingerprint(key)}")

    def check_against(self, trusted: bytes, checkpoint: Checkpoint) -> None:
        """Checks that the checkpoint is this ledger's, and that the trusted key or a successor signed it."""
        if not self.vouches(trusted, checkpoint.size):
            raise BadRecord("wrong_key", f"it is signed by another key, {fingerprint(self.current)}")
        self.check(checkpoint)
        if checkpoint.origin != origin_of(self.keys[0]):
            raise BadEvidence("the checkpoint is another ledger's")

    def vouches(self, trusted: bytes, size: int) -> bool:
        """Whether trust in one key extends to whoever signs at `size`. It passes forwards only."""
        return any(
            key == trusted and start <= size for key, start in zip(self.keys, self.starts, strict=True)
        )


def detail_of(record: dict[str, Any], action: str) -> dict[str, Any] | None:
    """The detail of an admin record with this action; None for any other record."""
    if record.get("action") != action or record.get("type") != "admin":
        return None
    detail = record.get("detail")
    return detail if isinstance(detail, dict) else {}
