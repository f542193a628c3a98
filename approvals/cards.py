"""A held call as HTML. A card is the same for every reviewer, so it is rendered once for all of them."""

from collections.abc import Collection
from typing import NamedTuple

from django.db.models import F
from django.template.loader import render_to_string

from approvals import electorate, layout, payloads
from approvals.models import Approval, ApprovalQuerySet
from approvals.preview import Preview

#: Cards that a page starts with, and that "Show more" adds.
PAGE = 25
_GRANT_SECONDS = (15 * 60, 3600, 8 * 3600, 24 * 3600)


class Card(NamedTuple):
    revision: int
    html: str


def render(ids: Collection[int], *, among: ApprovalQuerySet) -> dict[int, Card]:
    """The cards of those calls that are still pending, oldest first, in two queries."""
    if not ids:
        return {}
    rows = among.filter(pk__in=ids).waiting().annotate(sealed=F("payload__preview"))
    return {
        approval.pk: Card(
            approval.revision, _html(approval, payloads.open_preview(approval.pk, approval.sealed))
        )
        for approval in rows.select_related("agent").prefetch_related("votes").order_by("pk")
    }


def _html(approval: Approval, preview: Preview) -> str:
    rows = layout.rows_of(preview.fields, preview.unvouched)
    context = {
        "approval": approval,
        "preview": preview,
        "rows": rows,
        "incomplete": preview.more or any(row.cut for row in rows),
        "definition": layout.unified(preview.definition_diff) if preview.definition_diff else (),
        "votes": approval.standing_votes,
        "barred": electorate.barred_owner(approval),
        "grant_times": [*(s for s in _GRANT_SECONDS if s < preview.grant_seconds), preview.grant_seconds],
    }
    return render_to_string("approvals/_card.html", context).strip()
