"""A held call as HTML. A card is the same for every reviewer, so it is rendered once for all of them."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from django.db.models import F
from django.template.loader import render_to_string

from approvals import layout, payloads, voters
from approvals.models import Approval, ApprovalQuerySet, Payload
from approvals.preview import Preview

logger = logging.getLogger("custos.approvals")

#: Cards that a page starts with, and that "Show more" adds.
PAGE = 25
_GRANT_SECONDS = (15 * 60, 3600, 8 * 3600, 24 * 3600)


class Card(NamedTuple):
    revision: int
    html: str
    damaged: bool = False


def render(ids: Collection[int], *, among: ApprovalQuerySet) -> dict[int, Card]:
    """The cards of those calls that are still pending, oldest first, in two queries."""
    if not ids:
        return {}
    rows = among.filter(pk__in=ids).waiting().annotate(encrypted=F("payload__preview"))
    return {
        approval.pk: _card(approval, approval.encrypted)
        for approval in rows.select_related("agent").prefetch_related("votes").order_by("pk")
    }


def require_intact(approval: Approval) -> None:
    """Nobody approves a call that its card can't show, or whose arguments can't be read."""
    for card in render([approval.pk], among=Approval.objects.all()).values():
        if card.damaged:
            raise payloads.Damaged
    for encrypted in Payload.objects.filter(pk=approval.pk).values_list("call", flat=True):
        if payloads.open_args(approval.pk, encrypted) is None:
            raise payloads.Damaged


def _card(approval: Approval, encrypted: bytes | None) -> Card:
    try:
        return Card(approval.revision, _html(approval, payloads.open_preview(approval.pk, encrypted)))
    except Exception as error:  # One call must not take the queue down. The error's text may quote it.
        logger.error("held call %d can't be shown: %s", approval.pk, type(error).__name__)
        return Card(approval.revision, _html(approval, Preview([]), damaged=True), damaged=True)


def _html(approval: Approval, preview: Preview, *, damaged: bool = False) -> str:
    rows = layout.rows_of(preview.fields, preview.unvouched)
    context = {
        "approval": approval,
        "preview": preview,
        "rows": rows,
        "damaged": damaged,
        "incomplete": preview.more or any(row.cut for row in rows),
        "definition": layout.unified(preview.definition_diff) if preview.definition_diff else (),
        "votes": approval.standing_votes,
        "barred": voters.barred_owner(approval),
        "grant_times": [*(s for s in _GRANT_SECONDS if s < preview.grant_seconds), preview.grant_seconds],
    }
    return render_to_string("approvals/_card.html", context).strip()
