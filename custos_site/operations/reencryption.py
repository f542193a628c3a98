"""Finding what the database holds under an earlier secret, and encrypting it under the current one."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from allauth.mfa.models import Authenticator
from django.db.models import Model, QuerySet, Value
from django.db.models.functions import Length

from accounts.models import AgentSession
from approvals.models import Approval, Grant, HistoryEntry, Payload, Vote
from approvals.notifications.models import Destination, SlackApp
from custos.lifecycle.state import FirstAnswer
from custos_base import encryption, secret
from custos_base.db import write
from decisions.models import Count, DecidedCall, HeldShare
from ledger.models import ReceiptRequest
from policies.models import LoggedInput

#: The most that one transaction rewrites, apart from one larger value. Agents' calls wait for it on SQLite.
ROWS, BYTES = 100, 2**20

#: Takes a ciphertext and its context. Returns a new ciphertext, or None if it needs none.
Renew = Callable[[Any, str], bytes | None]


def _whole(renew: Renew, value: Any, context: str) -> bytes | None:
    return renew(value, context)


def _in_answer(renew: Renew, value: Any, context: str) -> bytes | None:
    try:
        first = msgspec.msgpack.decode(value, type=FirstAnswer)
    except (msgspec.DecodeError, TypeError):
        return None
    comment = first.comment and renew(first.comment, f"answer\0{context}")
    shares = first.shares and renew(first.shares, "shares " + context.partition("\0")[2])
    if not (comment or shares):
        return None
    first.comment, first.shares = comment or first.comment, shares or first.shares
    return msgspec.msgpack.encode(first)


def _in_second_factor(renew: Renew, data: dict[str, Any], context: str) -> dict[str, Any] | None:
    renewed = {name: renew(b64decode(data[name]), context) for name in ("secret", "seed") if name in data}
    changes = {name: b64encode(value).decode() for name, value in renewed.items() if value}
    return data | changes if changes else None


class Column(NamedTuple):
    """An encrypted column. Its rows' `fields` fill the gaps in `context`."""

    model: type[Model]
    name: str
    context: str
    fields: tuple[str, ...] = ("pk",)
    renewed: Callable[[Renew, Any, str], Any] = _whole


COLUMNS = [
    Column(Authenticator, "data", "second factor", (), _in_second_factor),
    Column(Destination, "encrypted_address", "destination {} address"),
    Column(Destination, "encrypted_secret", "destination {} secret"),
    Column(SlackApp, "encrypted_bot_token", "slack bot token for {}", ("api_url",)),
    Column(SlackApp, "encrypted_app_token", "slack app token for {}", ("api_url",)),
    *(Column(Payload, part, f"approval {{}} {part}") for part in ("preview", "verdict", "call")),
    Column(Approval, "encrypted_comment", "approval {} text"),
    Column(Approval, "encrypted_summary", "approval {} text"),
    Column(Vote, "encrypted_comment", "approval {} text", ("approval_id",)),
    Column(HistoryEntry, "encrypted_detail", "approval {} text", ("approval_id",)),
    Column(Grant, "encrypted_summary", "approval {} text", ("approval_id",)),
    Column(ReceiptRequest, "answer", "receipt {}"),
    Column(AgentSession, "sources", "session {} {}", ("agent_id", "key")),
    Column(HeldShare, "amount", "counter {}", ("key",)),
    Column(Count, "totals", "counter {}", ("key",)),
    Column(LoggedInput, "encrypted", "input\0{}\0{}", ("agent", "call_id")),
    Column(DecidedCall, "answer", "{}\0{}", ("agent__name", "call_id"), _in_answer),
]


def one_pass() -> tuple[int, int]:
    """Read every encrypted value. Returns how many were under an earlier secret, and how many it renewed."""
    found = renewed = 0
    for column in COLUMNS:
        for pks in _chunks(column):
            rows = column.model._base_manager
            if not (stale := list(_new_values(column, rows.filter(pk__in=pks)))):
                continue
            found += len(stale)
            with write():
                # Waiting for a row could deadlock with a batch. The next pass finds those that are skipped.
                locked = rows.filter(pk__in=stale).select_for_update(skip_locked=True, of=["self"])
                for pk, value in _new_values(column, locked).items():
                    renewed += rows.filter(pk=pk).update(**{column.name: value})
    return found, renewed


def _new_values(column: Column, rows: QuerySet[Any]) -> dict[Any, Any]:
    renew = partial(encryption.reencrypt, secret.current())
    return {
        pk: new
        for pk, value, *fields in rows.values_list("pk", column.name, *column.fields)
        if value and (new := column.renewed(renew, value, column.context.format(*fields)))
    }


def _chunks(column: Column) -> Iterator[list[Any]]:
    """Yield the primary keys of the rows that exist now. Later rows are under the current secret."""
    rows = column.model._base_manager.order_by("pk")
    if (last := rows.values_list("pk", flat=True).last()) is None:
        return
    size = Value(1) if column.model is Authenticator else Length(column.name)
    rest = rows = rows.filter(pk__lte=last)
    while page := list(rest.values_list("pk", size)[:ROWS]):
        chunk, total = [], 0
        for pk, length in page:
            chunk.append(pk)
            if (total := total + (length or 0)) >= BYTES:
                break
        yield chunk
        rest = rows.filter(pk__gt=chunk[-1])
