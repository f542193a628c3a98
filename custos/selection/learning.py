"""The learning loop: rewards for outcomes, a selector that remembers, and the link between them."""

from dataclasses import asdict, dataclass, field
from typing import Any

from custos.errors import InvalidInput
from custos.evidence.records import timestamp
from custos.selection.store import Store
from custos.selection.strategies import STRATEGIES, Candidate, Strategy, number

LEARNING_RATE = 0.1


@dataclass
class Outcome:
    """How a decision turned out. `expected` and `actual` may be a tool's result, so they are never stored."""

    decision_id: str
    expected: Any = None
    actual: Any = None
    reward: float = 0.0
    timestamp: str = field(default_factory=timestamp)


def reward_for(expected: Any, actual: Any, strategy: str = "binary", tolerance: float = 0.1) -> float:
    if strategy == "binary":
        return 1.0 if actual == expected else -1.0
    if strategy not in FeedbackLoop.STRATEGIES:
        raise InvalidInput(f"unknown reward {strategy!r}: choose from {', '.join(FeedbackLoop.STRATEGIES)}")
    difference = number(actual, "actual") - number(expected, "expected")
    if strategy == "proportional":
        return number(difference, "the reward")
    # Rounded, so that 1.1 is within 0.1 of 1.
    return 1.0 if round(abs(difference), 12) <= number(tolerance, "tolerance") else -1.0


def checked_rate(learning_rate: float) -> float:
    if number(learning_rate, "learning_rate") < 0:
        raise InvalidInput("learning_rate must be 0 or more")
    return float(learning_rate)


class FeedbackLoop:
    STRATEGIES = ("binary", "proportional", "threshold")

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store()

    def record(
        self, decision_id: str, expected: Any, actual: Any, strategy: str = "binary", tolerance: float = 0.1
    ) -> Outcome:
        outcome = Outcome(decision_id, expected, actual, reward_for(expected, actual, strategy, tolerance))
        self._store.add_reward(str(decision_id), outcome.reward)
        return outcome

    def recent(self, n: int = 10) -> list[Outcome]:
        return [
            Outcome(subject, reward=reward, timestamp=at) for subject, reward, at in self._store.rewards(n)
        ]

    def average_reward(self, last_n: int | None = None) -> float:
        if last_n:
            rewards = [outcome.reward for outcome in self.recent(last_n)]
            count, total = len(rewards), sum(rewards)
        else:
            count, total = self._store.reward_totals()
        return total / count if count else 0.0

    def summary(self) -> dict[str, Any]:
        return {
            "total_outcomes": self._store.reward_totals()[0],
            "avg_reward": self.average_reward(),
            "recent": [asdict(outcome) for outcome in self.recent(5)],
        }


class SelectionPressure:
    """The strategies, with the selection counts that `ucb1` needs."""

    STRATEGIES = tuple(STRATEGIES)

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store()

    def rank(
        self, candidates: list[Candidate], strategy: str = "softmax", **parameters: Any
    ) -> list[Candidate]:
        return Strategy.of(strategy, None, parameters).rank(candidates, self._store.counts)

    def select(self, candidates: list[Candidate], top_k: int | None = 1) -> list[Candidate]:
        return sorted(candidates, key=lambda candidate: -candidate.pressure)[:top_k]

    def record_selection(self, selected: list[Candidate]) -> None:
        self._store.count([candidate.label for candidate in selected])

    def selection_counts(self) -> dict[str, int]:
        return self._store.counts()

    def reset_counts(self, label: str | None = None) -> int:
        return self._store.reset_counts(label)

    @staticmethod
    def adaptive_threshold(
        avg_reward: float = 0.0,
        min_threshold: float = 0.3,
        max_threshold: float = 0.9,
        sensitivity: float = 0.3,
    ) -> float:
        """A `min_score` that rises while outcomes are good."""
        return max(min_threshold, min(max_threshold, min_threshold + sensitivity * avg_reward))

    def save_state(self, tag: str, candidates: list[Candidate]) -> bool:
        return self._store.save(f"ranking:{tag}", {"candidates": candidates})

    def load_state(self, tag: str) -> list[Candidate] | None:
        state = self._store.load(f"ranking:{tag}")
        return None if state is None else [Candidate(**fields) for fields in state["candidates"]]


class Linkage:
    """The loop for candidates that you hold yourself: select, then move their scores by each outcome."""

    def __init__(
        self,
        selector: SelectionPressure | None = None,
        feedback: FeedbackLoop | None = None,
        store: Store | None = None,
    ) -> None:
        self._store = store or Store()
        self._selector = selector or SelectionPressure(self._store)
        self._feedback = feedback or FeedbackLoop(self._store)

    def run_cycle(
        self, candidates: list[Candidate], top_k: int | None = 1, strategy: str = "softmax", **parameters: Any
    ) -> dict[str, Any]:
        admits = Strategy.of(strategy, top_k, parameters).admits
        ranked = self._selector.rank(candidates, strategy, **parameters)
        selected = list(filter(admits, ranked))[:top_k]
        self._selector.record_selection(selected)
        return {"ranked": ranked, "selected": selected, "strategy": strategy, "top_k": top_k}

    def adjust_pressure(
        self, candidate: Candidate, outcome_reward: float, learning_rate: float = LEARNING_RATE
    ) -> Candidate:
        candidate.score += checked_rate(learning_rate) * number(outcome_reward, "the reward")
        candidate.metadata["last_adjustment"] = outcome_reward
        return candidate

    def record_outcome(
        self,
        decision_id: str,
        expected: Any,
        actual: Any,
        candidates: list[Candidate] | None = None,
        strategy: str = "binary",
        learning_rate: float = LEARNING_RATE,
        tolerance: float = 0.1,
    ) -> dict[str, Any]:
        outcome = self._feedback.record(decision_id, expected, actual, strategy, tolerance)
        matching = [candidate for candidate in candidates or () if candidate.id == decision_id]
        adjusted = [self.adjust_pressure(candidate, outcome.reward, learning_rate) for candidate in matching]
        return {"outcome": outcome, "adjusted_candidates": adjusted}

    def save_cycle(self, tag: str, state: dict[str, Any]) -> bool:
        return self._store.save(f"cycle:{tag}", state)

    def load_cycle(self, tag: str) -> dict[str, Any] | None:
        return self._store.load(f"cycle:{tag}")


def report(store: Store) -> dict[str, Any]:
    scores, feedback = store.scores(), FeedbackLoop(store).summary()
    return {
        "scores": scores,
        "selections": store.counts(),
        "n_tools_tracked": len(scores),
        "total_feedback": feedback["total_outcomes"],
        "average_reward": round(feedback["avg_reward"], 4),
        "recent_feedback": feedback["recent"],
    }
