"""The part of erasing a person that lies outside their account."""

from typing import Any

from django.db import connection

from accounts.models import User
from approvals.erasing import erase_comments
from approvals.notifications.models import Destination
from custos_base.db import query, write
from decisions import kept_answers
from decisions.models import DecidedCall
from policies.models import Draft, Simulation

#: Rows to a transaction. Agents' calls wait for it on SQLite.
BATCH = 100
#: Part of the reason of every answer that quotes a comment. The database finds it faster than we decode.
_QUOTING = b"denied this call earlier"


def erase_traces(user: User, **_: Any) -> None:
    erase_comments(user)
    _erase_quoted_comments()
    with write():
        Draft.objects.filter(author=user.username).delete()
        Simulation.objects.filter(author=user.username).delete()
        Destination.objects.filter(assignee=user.username).delete()


def _erase_quoted_comments() -> None:
    """An answer kept for retries may quote a denial's comment, and does not say whose. So all lose theirs."""
    position = "instr(answer, %s)" if connection.vendor == "sqlite" else "position(%s IN answer)"
    found = [pk for (pk,) in query(f"SELECT id FROM decisions_call WHERE {position} > 0", [_QUOTING])]
    for start in range(0, len(found), BATCH):
        with write():
            rows = DecidedCall.objects.select_for_update().filter(pk__in=found[start : start + BATCH])
            for row in rows.order_by("pk").only("answer"):
                if (first := kept_answers.decode(bytes(row.answer))).comment:
                    first.comment = b""
                    DecidedCall.objects.filter(pk=row.pk).update(answer=kept_answers.encode(first))
