"""A policy's counters as recorded calls would have filled them: at least so much, and at most so much."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count, product

from msgspec.structs import replace

from custos.call import Actor, Call, Taint
from custos.lifecycle import history, limits, verdicts
from custos.lifecycle.memory import MemoryState
from custos.lifecycle.state import Session, Share, Step
from custos.policy import Policy, Verdict
from custos.policy.history import UnknownHistory
from custos.policy.model import Amount
from policies.recorded_calls import Ending, RecordedCall
from policies.tool_rules import Counter

#: More than any limit allows.
UNBOUNDED = 10**400
#: A call is judged for each combination of its doubtful counters' bounds.
MOST_DOUBTFUL = 4
#: How long after its deadline for votes a held call may still be claimed.
CLAIM_SECONDS = 300


class CountBounds:
    """Give it calls in the order they came."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._surely, self._perhaps = (MemoryState(Actor(""), policy) for _ in range(2))
        terms = [policy.approval, *(rule.approval for rule in policy.rules if rule.approval)]
        #: A call that would have been held may have begun to count this much later.
        self.delay = max(each.timeout for each in terms) + CLAIM_SECONDS
        #: For each counter, agent and session: when a call last added something that is not known.
        self._unknown_at: dict[tuple[str, str, str | None], float] = {}
        #: Shares that count from a later record, by its number.
        self._due: list[tuple[int, int, float, tuple[Share, ...]]] = []
        self._order = count()
        #: The calls before the first one are not all at hand, so no counter has an upper bound.
        self.lacks_earlier_calls = False

    def verdicts(self, call: RecordedCall, whole: Call, level: Taint, reads: set[Counter]) -> list[Verdict]:
        """Return each verdict that the counters' bounds permit, or none if there are too many to try."""
        self._catch_up(call)
        unbounded = self.lacks_earlier_calls or any(self._is_unknown(each, call) for each in reads)
        # A refusal also looks for when there will be room, in windows that decide nothing.
        starts = {limits.start_of(each.seconds, call.time) for each in reads}
        doubtful: dict[tuple[str, float], None] = {}

        def judge(at_most: set[tuple[str, float]]) -> Verdict:
            def counted(key: str, since: float) -> Amount:
                more = UNBOUNDED if unbounded else self._perhaps.counted(key, since - self.delay, call.time)
                if more and since in starts:
                    doubtful[key, since] = None
                return self._surely.counted(key, since, call.time) + (more if (key, since) in at_most else 0)

            view = _View(call, self.policy, counted)
            return verdicts.with_counts(
                view, self.policy, whole, call.time, None, ("", Session(level))
            ).verdict

        found, tried = [judge(set())], 0
        while tried < len(doubtful) <= MOST_DOUBTFUL:  # Other bounds may lead to rules that read others.
            tried, windows = len(doubtful), list(doubtful)
            choices = product(*([None, window] for window in windows))
            found = [judge(set(filter(None, chosen))) for chosen in choices]
        return found if len(doubtful) <= MOST_DOUBTFUL else []

    def add(
        self, call: RecordedCall, whole: Call, verdict: Verdict, level: Taint, ending: Ending | None
    ) -> bool:
        """Count a call that runs as `verdict` says. Without its `ending` it only may have run.

        Returns False, and counts nothing, if what it adds depends on still earlier calls.
        """
        self._catch_up(call)
        view = _View(call, self.policy, lambda key, since: 0)
        facts = verdicts.facts_of(view, self.policy, whole, verdict, level)
        facts.history = past = UnknownHistory()
        scratch = Verdict("allow", "", "", verdict.tool, verdict.args)
        shares = limits.tighten(view, self.policy, scratch, facts, call.time)[0]
        begun, if_ok = history.marks(view, self.policy, facts) if whole.session else ((), ())
        if past.asked:
            return False
        shares, ended_ok = shares + begun, tuple(Share(key, 1, window) for key, window in if_ok)
        if ending is None:
            self._perhaps_add(shares + ended_ok, call.time)
        elif verdict.decision == "allow":
            self._surely.commit(Step(None, shares=shares), call.time)
            if not call.releases:  # It did not run at once then, so nothing says when it would have ended.
                self._perhaps_add(ended_ok, call.time)
                return True
        else:
            self._surely.count_as_held(shares, ending.settled_at or call.time + self.delay)
            if ending.claimed:
                heappush(self._due, (ending.claimed[0], next(self._order), ending.claimed[1], shares))
        if ending and ending.ok:
            heappush(self._due, (ending.ok[0], next(self._order), ending.ok[1], ended_ok))
        return True

    def add_unknown(self, call: RecordedCall, feeds: set[Counter]) -> None:
        """Note a call that may have added anything to these counters."""
        self._unknown_at |= {_scope(each, call): call.time for each in feeds}

    def _is_unknown(self, counter: Counter, call: RecordedCall) -> bool:
        at = self._unknown_at.get(_scope(counter, call))
        return at is not None and at + self.delay > limits.start_of(counter.seconds, call.time)

    def _perhaps_add(self, shares: tuple[Share, ...], now: float) -> None:
        longer = tuple(replace(each, window=each.window and each.window + self.delay) for each in shares)
        self._perhaps.commit(Step(None, shares=longer), now)

    def _catch_up(self, call: RecordedCall) -> None:
        while self._due and self._due[0][0] < call.seq:
            *_, at, shares = heappop(self._due)
            self._surely.commit(Step(None, shares=shares), at)


class _View(MemoryState):
    """The state of a call's agent, in which `counted` gives the totals."""

    def __init__(self, call: RecordedCall, policy: Policy, counted: Callable[[str, float], Amount]) -> None:
        super().__init__(call.agent, policy)
        self._counted = counted

    def counted(self, key: str, since: float, now: float) -> Amount:
        return self._counted(key, since)


def _scope(counter: Counter, call: RecordedCall) -> tuple[str, str, str | None]:
    return (
        counter.name,
        call.actor.id if counter.per_agent else "",
        call.session if counter.per_session else None,
    )
