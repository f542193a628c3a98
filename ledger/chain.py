"""The only writes to the sealed ledger. The caller signs first, then opens the transaction."""

from typing import Any

from django.db import connection
from django.utils import timezone

from custos.errors import Conflict
from custos.evidence.sealing import Sealed
from custos.evidence.signing import Signer
from custos_base.db import insert, query
from ledger import index, store
from ledger.models import Head, LedgerKey


class HeadMoved(Conflict):
    """Another process sealed, or halted sealing, after the head was read. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("another process is sealing; try again")


def index_rows(sealed: Sealed) -> list[index.Row]:
    return index.rows_of(enumerate(sealed.lines, sealed.head.size - len(sealed.lines)))


def begin(sealed: Sealed, signer: Signer) -> None:
    Head.objects.create(pk=1, **_head_after(sealed, signer))
    _add(0, sealed, index_rows(sealed))
    _add_key(0, signer)


def extend(head: Head, sealed: Sealed, signer: Signer, rows: list[index.Row] | None = None) -> None:
    """Adds a batch that was sealed after `head`. `signer` is the key of what follows it.

    A large batch brings its `index_rows`, so that the transaction is not held open while they are made.
    """
    # The race: two workers read the same head and signed different batches. Only one finds the row.
    values = _head_after(sealed, signer)
    values["sealed_at"] = connection.ops.adapt_datetimefield_value(values["sealed_at"])
    if not query(
        f"UPDATE ledger_head SET {', '.join(f'{name} = %s' for name in values)} WHERE last_hash = %s"
        " AND NOT EXISTS (SELECT 1 FROM ledger_lostcheckpoint WHERE gap_seq IS NULL) RETURNING id",
        [*values.values(), head.last_hash],
    ):
        raise HeadMoved
    _add(head.size, sealed, rows or index_rows(sealed))
    if signer.public_b64 != head.public:
        _add_key(head.size, signer)


def _head_after(sealed: Sealed, signer: Signer) -> dict[str, Any]:
    return {
        "size": sealed.head.size,
        "last_hash": sealed.head.last_hash,
        "frontier": sealed.head.frontier,
        "origin": sealed.head.origin,
        "checkpoint": sealed.checkpoint,
        "public": signer.public_b64,
        "sealed_at": timezone.now(),
        "refusal": "",
    }


def _add(first: int, sealed: Sealed, rows: list[index.Row]) -> None:
    store.append_rows("ledger_record", {"seq": "int8", "line": "bytea"}, list(enumerate(sealed.lines, first)))
    index.add(rows)
    insert("ledger_node", ("id", "hash"), sealed.nodes)


def _add_key(seq: int, signer: Signer) -> None:
    LedgerKey.objects.create(seq=seq, public=signer.public_b64, fingerprint=signer.fingerprint)
