"""The newest checkpoint, kept outside the database so that a restore can't quietly rewind the ledger."""

import logging
from pathlib import Path

from django.conf import settings
from django.db import transaction

from custos.errors import CustosError
from custos.evidence import merkle
from custos.evidence.checkpoints import Checkpoint, parse_checkpoint, read_kept_checkpoint
from custos.evidence.signing import BadEvidence
from custos.home import write_durably
from custos.protocol.canonical import sha256
from custos_base.db import write
from ledger import archives, bootstrap, queries, store
from ledger.files import locked
from ledger.models import Head, LostCheckpoint

logger = logging.getLogger("custos.ledger")

# Asked before every batch, where building the query would cost more than running it.
_UNADMITTED = "SELECT * FROM ledger_lostcheckpoint WHERE gap_seq IS NULL ORDER BY id"


class BehindCheckpoint(CustosError):
    """The database lacks records that a checkpoint vouches for, so sealing would fork the ledger."""

    def __init__(self, lost_size: int, size: int) -> None:
        super().__init__(
            f"Sealing is halted: a checkpoint vouches for {lost_size:,} records, and the {size:,} in the "
            "database do not include them all. Restore a newer backup, or record the loss with "
            "`custos restore --accept-gap`."
        )


def path() -> Path:
    return settings.CUSTOS_HOME / "sealed.checkpoint"


def checked_head() -> Head:
    """Returns the head if it is safe to seal after. If not, every worker gets `BehindCheckpoint`."""
    head, lost = compare()
    if lost:
        raise BehindCheckpoint(max(checkpoint.size for checkpoint in lost), head.size)
    return head


def compare() -> tuple[Head, list[LostCheckpoint]]:
    """The head, and the checkpoints that it should extend but does not. This machine's joins those."""
    # The file first: it is written after a commit, so a head that is read later is never behind it.
    kept = read()
    head = bootstrap.head()
    if kept is None or extends(head, kept) or _admitted(kept):
        if kept is None or kept.note != head.checkpoint:
            keep(head.checkpoint, replacing=kept)
    elif not LostCheckpoint.objects.filter(digest=_digest(kept), gap_seq=None).exists():
        with write():
            lost = {"note": kept.note, "size": kept.size}
            row, _ = LostCheckpoint.objects.get_or_create(digest=_digest(kept), defaults=lost)
            # The race: the gap was accepted since we first asked. Only a mark with no record is taken back.
            if row.gap_seq is not None and not _admitted(kept):
                LostCheckpoint.objects.filter(pk=row.pk, gap_seq=row.gap_seq).update(gap_seq=None, **lost)
    return head, list(LostCheckpoint.objects.raw(_UNADMITTED))


def keep(note: str, *, replacing: Checkpoint | None = None) -> None:
    """Once it is committed, put `note` in the file, unless another process has put a later one there."""

    def save() -> None:
        with locked("checkpoint.lock"):
            kept = read()
            if kept in (None, replacing) or (kept and kept.size < parse_checkpoint(note).size):
                write_durably(path(), note.encode())

    transaction.on_commit(save)


def read() -> Checkpoint | None:
    try:
        return read_kept_checkpoint(path())
    except FileNotFoundError:
        return None
    except BadEvidence as error:
        raise BadEvidence(f"{error}. Put a witness's copy in its place, or remove it") from None


def extends(head: Head, kept: Checkpoint) -> bool:
    if kept.origin != head.origin or not 0 < kept.size <= head.size:
        return False
    try:
        proof = archives.tree().consistency(kept.size, head.size) if kept.size < head.size else []
    except archives.OutOfReach:
        # This machine was away while the ledger was sealed and archived past its checkpoint.
        logger.warning("sealed.checkpoint ends in an archive that can't be read here, so it was not compared")
        return True
    except LookupError:  # Records or nodes have been removed.
        return False
    return merkle.is_consistent(kept.size, kept.root, head.size, head.position().root, proof)


def _admitted(kept: Checkpoint) -> bool:
    """Whether the ledger itself, and not only a table beside it, says that this checkpoint was lost."""
    admitted = LostCheckpoint.objects.filter(digest=_digest(kept), gap_seq__isnull=False)
    seqs = [seq for seq in admitted.values_list("gap_seq", flat=True) if seq is not None]
    records = [queries.parse(*stored) for stored in store.lines_at(seqs)]
    return any(record.get("detail", {}).get("checkpoint") == kept.note for record in records)


def _digest(checkpoint: Checkpoint) -> str:
    return sha256(checkpoint.note.encode())
