from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.actions import add_user
from approvals.actions import cast_vote
from approvals.models import Approval
from approvals.tasks import keep_deadlines
from custos_site.overview import charts, holds, summaries
from custos_site.overview.tasks import summarise_busy_periods
from custos_site.overview.templatetags.figures import percent
from ledger.models import DecisionCount, Waiting
from policies.actions import publish
from tests.approvals.office import POLICY, Bot, make_due
from tests.overview.steps import page, totals

pytestmark = pytest.mark.django_db


def tally(hours_ago, decision, count, agent="bot"):
    hour = timezone.now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)
    DecisionCount.objects.create(
        hour=hour, agent=agent, policy="office", rule="r", decision=decision, count=count
    )


def test_decisions_are_counted_in_their_period(auditor):
    tally(0, "allow", 5)
    tally(0, "allow", 2, agent="other")
    tally(3, "deny", 1)
    tally(48, "needs_approval", 4)
    tally(24 * 20, "allow", 1000)
    tally(24 * 31, "deny", 9)
    day, week, month = (page(auditor, f"/?period={key}") for key in ("day", "week", "month"))
    assert totals(day.context["decisions"]) == {"Allowed": 7, "Denied": 1}
    assert totals(week.context["decisions"]) == {"Allowed": 7, "Held": 4, "Denied": 1}
    assert 'aria-label="Decisions: 1,007 allowed, 4 held, 1 denied.' in month.text
    allowed, _, denied = day.context["decisions"].series
    assert allowed.counts.index(7) - denied.counts.index(1) == 3


def test_held_calls_are_counted_by_outcome_wait_rule_and_agent(bot, sam, admin):
    for vote, seconds in ("approve", 4), ("approve", 45), ("deny", 1000):
        held = bot.ask("fetch", n=seconds)
        cast_vote(held.pk, vote, by=sam)
        Approval.objects.filter(pk=held.pk).update(
            created_at=F("decided_at") - timedelta(seconds=seconds + 0.5)
        )
    make_due(bot.ask("other"))
    Bot("second").ask("other")
    seen = page(admin).context
    assert totals(seen["outcomes"]) == {"Approved": 2, "Rejected": 1, "Expired or cancelled": 1, "Waiting": 1}
    assert (seen["median"], seen["slow"], seen["waiting"]) == (45, 1000, 1)
    assert seen["waits"].series[0].counts == [1, 0, 1, 0, 0, 1, 0]
    assert [(rule, cause.held, cause.approved_share) for _, rule, cause in seen["rules"]] == [
        ("routine", 3, 2 / 3),
        ("rest", 2, None),
    ]
    assert [(name, cause.held) for name, cause in seen["agents"]] == [("bot", 4), ("second", 1)]


@pytest.mark.parametrize("busy", [False, True])
def test_a_reviewer_learns_nothing_of_another_groups_calls(bot, ana, lee, monkeypatch, busy):
    payer = Bot("treasury")
    bot.ask("fetch")
    payer.ask("pay", amount=5000)
    tally(0, "needs_approval", 2)
    if busy:
        monkeypatch.setattr(holds, "CHUNK", 1)
        summarise_busy_periods()
    theirs, other = page(ana), page(lee)
    assert (theirs.context["held"], theirs.context["waiting"]) == (2, 2) and "treasury" in theirs.text
    assert (other.context["held"], other.context["waiting"]) == (1, 1)
    for word in "treasury", "rule-large", "sign off", "Decisions", "Sealed records", "Get started":
        assert word not in other.text


def test_an_escalated_call_counts_once_and_for_both_groups(bot, ana, lee):
    make_due(bot.ask("pay", amount=5000), "escalate_at")
    keep_deadlines()
    both = add_user("both", roles=["reviewer"], groups=["finance", "leads"], by="root")
    assert [page(user).context["held"] for user in (ana, lee, both)] == [1, 1, 1]


def test_a_user_without_a_role_is_told_so(bot):
    bot.ask("fetch")
    text = page(add_user("new", roles=[], by="root")).text
    assert "You have no role yet" in text and "Held" not in text


def test_a_busy_period_comes_from_the_worker_with_the_same_figures(bot, sam, admin, monkeypatch):
    def figures():
        with CaptureQueriesContext(connection) as queries:
            seen = page(admin).context
        return [seen[name] for name in ("held", "median", "rules", "agents")], len(queries)

    for n in range(31):
        cast_vote(bot.ask("other", n=n).pk, "deny", by=sam)
    quiet, _ = figures()
    monkeypatch.setattr(holds, "CHUNK", 2)
    without_worker, many = figures()
    summarise_busy_periods()
    with_worker, few = figures()
    assert quiet == without_worker == with_worker and few < many - 20

    bot.ask("other")
    summarise_busy_periods()
    assert (page(admin).context["held"], page(admin).context["waiting"]) == (31, 1)
    later = summaries.time.time() + 61
    monkeypatch.setattr(summaries.time, "time", lambda: later)
    summarise_busy_periods()
    assert page(admin).context["held"] == 32


def test_the_checklist_follows_the_first_run_and_then_goes(admin, auditor):
    def done():
        return [step.title for step in page(admin).context["steps"] if step.done]

    assert done() == [] and "Get started" in page(admin).text and "Get started" not in page(auditor).text
    publish(POLICY, by="root")
    Bot("bot")
    tally(0, "allow", 1)
    assert done() == ["Publish a policy", "Add an agent", "Make the first call"]
    add_user("rui", roles=["reviewer"], by="root")
    assert "Get started" not in page(admin).text


def test_a_stalled_ledger_is_shown(auditor):
    assert "Up to date" in page(auditor).text
    Waiting.objects.update(recorded_at=1)
    assert "Not being sealed" in page(auditor).text


def test_an_agents_words_stay_text(bot, admin):
    Approval.objects.filter(pk=bot.ask("fetch").pk).update(reason='"><b>{{ 7 }}\u202e')
    text = page(admin).text
    assert "&quot;&gt;&lt;b&gt;{{ 7 }}⟨U+202E⟩" in text and "\u202e" not in text


def test_an_unknown_period_is_refused(admin):
    assert page(admin, "/?period=year").status_code == 400


def test_one_denial_among_a_million_is_seen():
    series = [charts.Series("Allowed", "ok", [10**6] * 24), charts.Series("Denied", "danger", [1] + [0] * 23)]
    chart = charts.over_time(charts.DAY, 0, series)
    assert [column.parts[1].height for column in chart.columns[:2]] == [charts.SLIVER, 0]
    assert [percent(share) for share in (0, 1e-6, 1 - 1e-6, 1)] == ["0%", "1%", "99%", "100%"]
