"""A held call as HTML. A card is the same for every reviewer, so it is rendered once for all of them."""

import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from django.template.loader import render_to_string

from accounts.lookups import all_paused
from accounts.models import Agent
from accounts.names import folded
from approvals import blocks, judging, layout, payloads
from approvals.models import Approval, ApprovalQuerySet, HistoryEntry
from approvals.preview import Preview
from custos.errors import Conflict
from custos.lifecycle.verdicts import CHANGED

logger = logging.getLogger("custos.approvals")

#: Cards that a page starts with, and that "Show more" adds.
PAGE = 25
_GRANT_SECONDS = (15 * 60, 3600, 8 * 3600, 24 * 3600)


class Card(NamedTuple):
    revision: int
    html: str
    damaged: bool = False


def render(ids: Collection[int], *, among: ApprovalQuerySet) -> dict[int, Card]:
    """Return the cards of those calls that are still pending, oldest first."""
    if not ids:
        return {}
    rows = among.filter(pk__in=ids).waiting()
    rows = rows.select_related("agent").prefetch_related("votes", "history").order_by("pk")
    return {approval.pk: _card(approval, part) for approval, part in payloads.with_part(rows, "preview")}


def paused_agents() -> set[str]:
    """Return the names of the agents whose approved calls would not be released."""
    agents = Agent.objects.all() if all_paused() else Agent.objects.filter(paused=True)
    return set(agents.values_list("name", flat=True))


def require_intact(approval: Approval) -> None:
    """Raise `Damaged` unless the call's card can be shown and its arguments can be read."""
    if any(card.damaged for card in render([approval.pk], among=Approval.objects.all()).values()):
        raise payloads.Damaged
    try:
        payloads.unparsed(approval)
    except payloads.Damaged:
        raise
    except Conflict:  # It has just been settled or edited, which the vote finds out under its lock.
        pass


def _card(approval: Approval, encrypted: bytes | None) -> Card:
    try:
        return Card(approval.revision, _html(approval, payloads.open_preview(approval.pk, encrypted)))
    except Exception as error:  # One call must not take the queue down. The error's text may quote it.
        logger.error("held call %d can't be shown: %s", approval.pk, type(error).__name__)
        return Card(approval.revision, _html(approval, Preview([]), damaged=True), damaged=True)


def _html(approval: Approval, preview: Preview, *, damaged: bool = False) -> str:
    def load_args() -> dict[str, Any]:
        with suppress(Conflict):  # The card then shows what its preview has, until its next revision.
            return payloads.held(approval).args
        return {}

    rows = layout.rows_of(preview.fields, preview.unvouched, load_args)
    accepted = [each.name for each in approval.history.all() if each.kind == HistoryEntry.Kind.ACCEPT]
    context = {
        "approval": approval,
        "reason": approval.stated_reason.replace(CHANGED, "the tool's definition had changed")
        if accepted
        else approval.stated_reason,
        "folded_user": "" if approval.assignee else folded(approval.user),
        "preview": preview,
        "rows": rows,
        "context_rows": layout.rows_of(preview.context),
        "limits": judging.limits_used(approval) if preview.has_limits else [],
        "damaged": damaged,
        "definition": blocks.unified(preview.definition_diff) if preview.definition_diff else (),
        "accepted_by": accepted[-1] if accepted else "",
        "votes": approval.standing_votes,
        "grant_times": [*(s for s in _GRANT_SECONDS if s < preview.grant_seconds), preview.grant_seconds],
    }
    context["incomplete"] = preview.is_partial or any(each.is_shortened for each in rows)
    return render_to_string("approvals/_card.html", context).strip()
