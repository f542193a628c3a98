"""What an agent that waits is told."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db import connection
from django.utils import timezone

from approvals.models import State, decrypt_text
from approvals.transitions import EXPIRY
from custos_base.db import query

_SELECT = "SELECT id, status, expires_at <= %s, reason, ending, encrypted_comment FROM approvals_approval"


class Status(NamedTuple):
    status: str
    reason: str


def of(ids: Iterable[int]) -> dict[int, Status]:
    """Each approval's status, with deadlines applied as of now. A reviewer's comment is the reason."""
    listed = ",".join(str(int(pk)) for pk in ids)
    if not listed:
        return {}
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    return {
        pk: Status(State.EXPIRED.value, EXPIRY[status])
        if late and status in EXPIRY
        else Status(status, decrypt_text(pk, comment) or ending or reason)
        for pk, status, late, reason, ending, comment in query(f"{_SELECT} WHERE id IN ({listed})", [now])
    }
