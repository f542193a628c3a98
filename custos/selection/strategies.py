"""Ranking: each strategy turns scores into pressures, and the highest pressures are selected."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

from msgspec import Struct

from custos.call import Call
from custos.errors import InvalidInput
from custos.policy import Policy, Verdict

#: ucb1's bonus for a tool that was never selected: above any earned one, and still a JSON number.
_UNTRIED = 1e6
_PARAMETERS = ("temperature", "min_score", "exploration_weight")
_score = attrgetter("score")


@dataclass
class Candidate:
    """A call to be ranked. `label` is its tool."""

    id: Any
    label: str
    score: float = 0.0
    pressure: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)


def number(value: Any, name: str) -> float:
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise InvalidInput(f"{name} must be a finite number")
    return float(value)


class Strategy(Struct, frozen=True):
    """A way to rank, with its parameters. `top_k` None selects all that the strategy admits."""

    name: str = "softmax"
    top_k: int | None = 1
    temperature: float = 1.0
    min_score: float = 0.5
    exploration_weight: float = 1.0

    @classmethod
    def of(cls, name: str, top_k: int | None, parameters: Mapping[str, Any]) -> Self:
        if unknown := parameters.keys() - _PARAMETERS:
            raise InvalidInput(f"unknown parameter {min(unknown)!r}: choose from {', '.join(_PARAMETERS)}")
        return cls(name, top_k, **{key: number(value, key) for key, value in parameters.items()})

    def __post_init__(self) -> None:
        if self.name not in STRATEGIES:
            raise InvalidInput(f"unknown strategy {self.name!r}: choose from {', '.join(STRATEGIES)}")
        if self.top_k is not None and (type(self.top_k) is not int or self.top_k < 0):
            raise InvalidInput("top_k must be a whole number, 0 or more")
        if self.temperature <= 0:
            raise InvalidInput("temperature must be above 0")
        if self.exploration_weight < 0:
            raise InvalidInput("exploration_weight must be 0 or more")

    def rank(
        self, candidates: list[Candidate], counts: Callable[[], Mapping[str, int]] = dict
    ) -> list[Candidate]:
        """Set each pressure, and return the candidates best first. Equals keep their order."""
        if not candidates:
            return []
        pressures = STRATEGIES[self.name](self, candidates, counts)
        for candidate, pressure in zip(candidates, pressures, strict=True):
            candidate.pressure = round(pressure, 6)
        if self.name == "uniform" or len(candidates) == 1:
            return list(candidates)
        return sorted(candidates, key=lambda candidate: (-candidate.pressure, -candidate.score))

    def admits(self, candidate: Candidate) -> bool:
        """Only `threshold` turns a call away by itself: elsewhere a pressure of zero is the last rank."""
        return self.name != "threshold" or candidate.pressure > 0


def _shares(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total if total else 1 / len(weights) for weight in weights]


def _softmax(strategy: Strategy, candidates: list[Candidate], _: object) -> list[float]:
    best = max(map(_score, candidates))
    return _shares([math.exp((candidate.score - best) / strategy.temperature) for candidate in candidates])


def _linear(strategy: Strategy, candidates: list[Candidate], _: object) -> list[float]:
    return _shares([max(candidate.score, 0.0) for candidate in candidates])


def _uniform(strategy: Strategy, candidates: list[Candidate], _: object) -> list[float]:
    return _shares([1.0] * len(candidates))


def _threshold(strategy: Strategy, candidates: list[Candidate], _: object) -> list[float]:
    return [float(candidate.score >= strategy.min_score) for candidate in candidates]


def _ucb1(
    strategy: Strategy, candidates: list[Candidate], counts: Callable[[], Mapping[str, int]]
) -> list[float]:
    chosen = counts()
    spread = 2 * math.log(sum(chosen.values()) + 1)
    bonuses = [math.sqrt(spread / chosen[c.label]) if chosen.get(c.label) else _UNTRIED for c in candidates]
    return [
        c.score + strategy.exploration_weight * bonus for c, bonus in zip(candidates, bonuses, strict=True)
    ]


STRATEGIES: dict[str, Callable[[Strategy, list[Candidate], Any], list[float]]] = {
    "softmax": _softmax,
    "linear": _linear,
    "uniform": _uniform,
    "threshold": _threshold,
    "ucb1": _ucb1,
}


def mark_selected(policy: Policy, calls: Sequence[Call], verdicts: Sequence[Verdict]) -> list[bool]:
    """Which calls the policy's `strategy` and `top_k` select by confidence alone. Nothing learned is used."""
    strategy = Strategy.of(policy.strategy or "softmax", policy.top_k or 1, policy.strategy_params)
    passed = [
        Candidate(position, verdict.tool, call.confidence or 0.0)
        for position, (call, verdict) in enumerate(zip(calls, verdicts, strict=True))
        if verdict.decision == "allow"
    ]
    selected = [candidate.id for candidate in strategy.rank(passed) if strategy.admits(candidate)]
    chosen = set(selected[: strategy.top_k])
    return [position in chosen for position in range(len(calls))]
