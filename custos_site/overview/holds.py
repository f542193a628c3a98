"""Counting held calls: how they ended, how long they waited, and what held them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from django.db.models import FloatField, Func
from msgspec import Struct

from approvals import voters
from approvals.models import ASKED_IN_CLIENT, Approval, State
from custos.lifecycle.verdicts import CHANGED
from custos_site.overview.periods import Period

OUTCOMES = ("approved", "rejected", "unanswered", "waiting")
CHUNK = 1000
#: Approvals that it takes before a kind of call counts as always approved.
HABIT = 10


class Epoch(Func):
    """A time as seconds. Making `datetime` objects would cost more than all the counting."""

    template = "CAST(EXTRACT(EPOCH FROM %(expressions)s) AS double precision)"
    output_field = FloatField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "ROUND((julianday(%(expressions)s) - 2440587.5) * 86400, 3)"
        return self.as_sql(compiler, connection, template=template, **context)


class Held(NamedTuple):
    pk: int
    agent_id: int
    tool: str
    policy: str
    policy_hash: str
    rule: str
    reason: str
    risk: str
    taint: str
    group: str
    escalate_group: str
    escalated: bool
    assignee: str
    user: str
    quorum: int
    edited: bool
    status: str
    decision: str
    created: float
    expires: float
    decided: float | None

    @property
    def is_plain(self) -> bool:
        """Whether one reviewer decided it, with no taint or changed tool to weigh."""
        return self.quorum == 1 and not self.assignee and self.taint == "clean" and CHANGED not in self.reason

    def outcome(self, now: float) -> str:
        if self.decision:
            return "approved" if self.decision == "approve" else "rejected"
        return "waiting" if self.status == State.PENDING and self.expires > now else "unanswered"


class Cause(Struct, array_like=True):
    """The holds of one rule, agent or user. `policy_hash` and `reason` are those of the newest, `latest`."""

    latest: int
    policy_hash: str = ""
    reason: str = ""
    held: int = 0
    approved: int = 0
    rejected: int = 0

    @property
    def approved_share(self) -> float | None:
        return self.approved / decided if (decided := self.approved + self.rejected) else None

    def plus(self, other: "Cause") -> "Cause":
        newer = self if self.latest > other.latest else other
        sums = (self.held + other.held, self.approved + other.approved, self.rejected + other.rejected)
        return Cause(newer.latest, newer.policy_hash, newer.reason, *sums)


class Holds(Struct):
    """The calls that were held for one audience, or for several together."""

    #: For each outcome, a count for each column.
    outcomes: dict[str, list[int]]
    #: How many were decided after so many seconds, cut to two digits.
    waits: dict[int, int] = {}
    #: By policy and rule.
    rules: dict[tuple[str, str], Cause] = {}
    agents: dict[int, Cause] = {}
    users: dict[str, Cause] = {}

    @classmethod
    def none(cls, period: Period) -> "Holds":
        return cls({outcome: [0] * period.columns for outcome in OUTCOMES})

    def add(self, row: Held, outcome: str, column: int) -> None:
        """Rows come newest first."""
        self.outcomes[outcome][column] += 1
        if row.decided is not None:
            wait = _two_digits(row.decided - row.created)
            self.waits[wait] = self.waits.get(wait, 0) + 1
        if (rule := self.rules.get((row.policy, row.rule))) is None:
            rule = self.rules[row.policy, row.rule] = Cause(row.pk, row.policy_hash, row.reason)
        if (agent := self.agents.get(row.agent_id)) is None:
            agent = self.agents[row.agent_id] = Cause(row.pk)
        users = [self.users.setdefault(row.user, Cause(row.pk))] if row.user else []
        for cause in rule, agent, *users:
            cause.held += 1
            cause.approved += outcome == "approved"
            cause.rejected += outcome == "rejected"

    def total(self, *outcomes: str) -> int:
        return sum(sum(self.outcomes[outcome]) for outcome in outcomes or OUTCOMES)

    def wait_at(self, share: float) -> int | None:
        """The time within which this share of the decisions came."""
        left = share * sum(self.waits.values())
        for wait in sorted(self.waits):
            if (left := left - self.waits[wait]) <= 0:
                return wait
        return None


class Habit(Struct, array_like=True):
    """Calls of one tool by one agent that a rule held, and of which reviewers rejected or edited none."""

    agent_id: int
    tool: str
    policy: str
    rule: str
    risk: str
    approved: int


class Counted(Struct):
    by_audience: dict[voters.Audience, Holds]
    #: The strongest first.
    habits: list[Habit]

    def seen_by(self, groups: voters.Audience | None, period: Period) -> Holds:
        """What was shown to any of `groups`. None stands for all."""
        merged = Holds.none(period)
        for audience, holds in self.by_audience.items():
            if groups is not None and audience.isdisjoint(groups):
                continue
            for outcome, counts in holds.outcomes.items():
                merged.outcomes[outcome] = list(map(sum, zip(merged.outcomes[outcome], counts, strict=True)))
            merged.waits = Counter(merged.waits) + Counter(holds.waits)
            _merge(merged.rules, holds.rules)
            _merge(merged.agents, holds.agents)
            _merge(merged.users, holds.users)
        return merged


def count(period: Period, now: float) -> Counted:
    start = period.start(now)
    by_audience: dict[voters.Audience, Holds] = {}
    approved: Counter[tuple[int, str, str, str, str]] = Counter()
    objected = set()
    for row in _since(start):
        if row.assignee == ASKED_IN_CLIENT:  # It has no card.
            continue
        audience = voters.audience(row.group, row.escalate_group, row.escalated, row.assignee)
        if (holds := by_audience.get(audience)) is None:
            holds = by_audience[audience] = Holds.none(period)
        outcome = row.outcome(now)
        holds.add(row, outcome, min(int(row.created - start) // period.step, period.columns - 1))
        if outcome == "rejected" or row.edited:
            objected.add((row.agent_id, row.tool))
        elif outcome == "approved" and row.is_plain:
            approved[row.agent_id, row.tool, row.policy, row.rule, row.risk] += 1
    habits = [
        Habit(*kind, n) for kind, n in approved.most_common() if n >= HABIT and kind[:2] not in objected
    ]
    return Counted(by_audience, habits)


def are_many(start: int) -> bool:
    """Whether more than a chunk of calls was held since `start`."""
    beyond = Approval.objects.order_by("-pk").values_list("created_at", flat=True)[CHUNK : CHUNK + 1]
    return any(created.timestamp() >= start for created in beyond)


def _since(start: int) -> Iterator[Held]:
    """Newest first. Times have no index, but ids follow them."""
    times = (Epoch("created_at"), Epoch("expires_at"), Epoch("decided_at"))
    newest = Approval.objects.order_by("-pk").values_list(*Held._fields[: -len(times)], *times)
    rows: Iterable[Any] = newest[:CHUNK]
    while chunk := list(map(Held._make, rows)):
        yield from (row for row in chunk if row.created >= start)
        if len(chunk) < CHUNK or chunk[-1].created < start:
            return
        rows = newest.filter(pk__lt=chunk[-1].pk)[:CHUNK]


def _two_digits(seconds: float) -> int:
    whole = max(0, int(seconds))
    return whole if whole < 100 else whole - whole % 10 ** (len(str(whole)) - 2)


def _merge(into: dict[Any, Cause], causes: dict[Any, Cause]) -> None:
    for key, cause in causes.items():
        into[key] = into[key].plus(cause) if key in into else cause
