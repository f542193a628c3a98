"""Sealing: events become chained, signed lines under a checkpoint. Nothing here reads or writes."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct, json

from custos.evidence import merkle
from custos.evidence.checkpoints import origin_of, parse_checkpoint, sign_checkpoint
from custos.evidence.records import Event, admin_event
from custos.evidence.signing import Signer, b64
from custos.protocol.canonical import sorted_json

NO_RECORD = "sha256:" + "0" * 64
#: Each record whose `seq` is a multiple of this has `prev_root`, the Merkle root of the lines before it.
#: Nothing else vouches for every byte before a damaged line: the chain leaves out signatures, and the
#: checkpoint no longer matches.
ROOT_EVERY = 4096

#: The `action` of the admin records that are about the ledger itself.
CREATE, ROTATE, GAP, ARCHIVE = "ledger.create", "ledger.rotate", "ledger.gap", "ledger.archive"
#: Stands for Custos in records that no person asked for.
CUSTOS = "(custos)"


class Head(Struct, frozen=True):
    """All that is needed to go on sealing. `Head()` is an empty ledger's."""

    size: int = 0
    last_hash: str = NO_RECORD
    frontier: bytes = b""
    origin: str = ""

    @property
    def root(self) -> bytes:
        return merkle.root_of(self.frontier)

    def after(
        self, lines: list[bytes], last_hash: str, signer: Signer, nodes: list[merkle.Node] | None = None
    ) -> "Head":
        frontier = merkle.grow(self.frontier, self.size, merkle.leaf_hashes(lines), nodes)
        return Head(self.size + len(lines), last_hash, frontier, self.origin or origin_of(signer.public))

    def checkpoint(self, signer: Signer) -> str:
        return sign_checkpoint(self.origin or origin_of(signer.public), self.size, self.root, signer)

    def to_json(self) -> str:
        return json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Head":
        return json.decode(text, type=cls)


class Sealed(Struct):
    """A sealed batch. `lines` have no newline; `nodes` are what `merkle.StoredTree` will ask for."""

    lines: list[bytes]
    head: Head
    nodes: list[merkle.Node]
    checkpoint: str = ""


def seal(events: Iterable[Event], head: Head, signer: Signer) -> Sealed:
    """Chain and sign `events` after `head`, and sign a checkpoint. The events are left unchanged."""
    sealed = chain(events, head, signer)
    sealed.checkpoint = sealed.head.checkpoint(signer)
    return sealed


def chain(events: Iterable[Event], head: Head, signer: Signer) -> Sealed:
    """`seal`, less the checkpoint."""
    lines, last_hash = link(events, head, signer)
    nodes: list[merkle.Node] = []
    return Sealed(lines, head.after(lines, last_hash, signer, nodes), nodes)


def link(events: Iterable[Event], head: Head, signer: Signer) -> tuple[list[bytes], str]:
    """Return the signed lines that follow `head`, and the last one's hash."""
    lines: list[bytes] = []
    seq, last_hash, sign = head.size, head.last_hash, signer.sign_as_text
    for event in events:
        record = {**event, "seq": seq, "prev_hash": last_hash}
        if not seq % ROOT_EVERY and seq:
            record["prev_root"] = b64(head.after(lines, last_hash, signer).root)
        digest = sha256(sorted_json(record)).digest()
        record["record_hash"] = last_hash = "sha256:" + digest.hex()
        record["sig"] = sign(digest)
        lines.append(sorted_json(record))
        seq += 1
    return lines, last_hash


def genesis(signer: Signer, *, writer: str = "server") -> Event:
    """Record 0: it names the first key, and says that a missing checkpoint is a fault."""
    origin = origin_of(signer.public)
    return admin_event(
        CREATE, by=CUSTOS, subject=origin, checkpoints=True, pubkey=signer.public_b64, writer=writer
    )


def rotate(head: Head, old: Signer, new: Signer, *, by: str) -> Sealed:
    """Seal the one record that hands the ledger from `old` to `new`. `new` signs all that follows."""
    consent = new.sign_as_text(consent_text(old.public_b64, new.public_b64, head.last_hash))
    event = admin_event(
        ROTATE, by=by, subject=head.origin, previous=old.public_b64, pubkey=new.public_b64, consent=consent
    )
    sealed = chain([event], head, old)
    sealed.checkpoint = sealed.head.checkpoint(new)
    return sealed


def consent_text(old_b64: str, new_b64: str, prev_hash: str) -> bytes:
    """What the new key signs, which ties it to this place in this ledger."""
    return f"{ROTATE}\n{old_b64}\n{new_b64}\n{prev_hash}\n".encode()


def gap(lost_checkpoint: str, *, restored_size: int, by: str) -> Event:
    """The admission that a restore went back behind a checkpoint, so that sealed records are gone."""
    lost = parse_checkpoint(lost_checkpoint)
    return admin_event(
        GAP,
        by=by,
        subject=lost.origin,
        checkpoint=lost.note,
        lost_size=lost.size,
        restored_size=restored_size,
    )
