"""Admins and auditors see every call, as on the ledger. A reviewer sees only the calls held for them."""

from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from accounts.access import signed_in
from accounts.models import Agent
from approvals import voters
from approvals.models import ASKED_IN_CLIENT, Approval
from custos.errors import InvalidInput
from custos_site.overview import charts, checklist, suggestions, summaries
from custos_site.overview.charts import Series
from custos_site.overview.holds import Cause, Holds
from custos_site.overview.periods import DAY, MONTH, PERIODS
from ledger import health

TOP = 5
DECISION_SERIES = {
    "allow": ("Allowed", "ok"),
    "needs_approval": ("Held", "warn"),
    "deny": ("Denied", "danger"),
}
OUTCOME_SERIES = {
    "approved": ("Approved", "ok"),
    "rejected": ("Rejected", "danger"),
    "unanswered": ("Expired or cancelled", "quiet"),
    "waiting": ("Waiting", "warn"),
}


@login_required
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    if not user.roles:
        if voters.may_decide(user):
            return redirect("approvals:queue")
        return render(request, "overview/no_role.html")
    if (period := PERIODS.get(request.GET.get("period") or DAY.key)) is None:
        raise InvalidInput(f"The period must be one of {', '.join(PERIODS)}.")
    sees_all = user.has_perm("ledger.view_record")
    own = voters.groups_of(user) if voters.may_decide(user) else None
    summary = summaries.of(period)
    holds = summary.held.seen_by(None if sees_all else own, period)

    def over_time(names: dict[str, tuple[str, str]], counts: dict[str, list[int]]) -> charts.Chart:
        return charts.over_time(period, summary.at, [Series(*names[key], counts[key]) for key in names])

    context = _about(holds) | {
        "period": period,
        "periods": PERIODS.values(),
        "counted_at": datetime.fromtimestamp(summary.at, UTC),
        "since": f"{datetime.fromtimestamp(period.start(summary.at), UTC):%Y-%m-%dT%H:%M}",
        "sees_all": sees_all,
        "outcomes": over_time(OUTCOME_SERIES, holds.outcomes),
        "yours": voters.visible_to(own).waiting().count() if own else 0,
    }
    cards = Approval.objects.exclude(assignee=ASKED_IN_CLIENT)
    context["waiting"] = cards.waiting().count() if sees_all else context["yours"]
    if sees_all:
        context["decisions"] = over_time(DECISION_SERIES, summary.decisions)
        context |= {"health": health.health(), "verdict": health.last_verdict(), "gaps": health.gap_seqs()}
    if user.is_admin:
        month = summary if period == MONTH else summaries.of(MONTH)
        context |= {"steps": checklist.steps(), "suggestions": suggestions.from_habits(month.held.habits)}
    return render(request, "overview/overview.html", context)


def _about(holds: Holds) -> dict[str, Any]:
    agents, decided = _top(holds.agents), holds.total("approved", "rejected")
    named = Agent.objects.in_bulk([pk for pk, _ in agents])
    return {
        "held": holds.total(),
        "approved_share": holds.total("approved") / decided if decided else None,
        "waits": charts.of_waits(holds.waits),
        "median": holds.wait_at(0.5),
        "slow": holds.wait_at(0.9),
        "rules": [(*key, cause) for key, cause in _top(holds.rules)],
        "agents": [(named[pk].name, cause) for pk, cause in agents],
        "users": _top(holds.users),
    }


def _top(causes: dict[Any, Cause]) -> list[tuple[Any, Cause]]:
    return nlargest(TOP, causes.items(), key=lambda item: item[1].held)
