"""`DecisionPipeline`: judge a model's calls, select the best of those that pass, and learn from outcomes."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import EllipsisType
from typing import Any, Self

from custos.errors import InvalidInput, Unavailable
from custos.evidence.records import new_id
from custos.gate import Gate, Result
from custos.gate.flows import adrive, drive
from custos.selection import learning, recording
from custos.selection.actions import Action
from custos.selection.audit_trail import AuditTrail
from custos.selection.guarding import Round
from custos.selection.judging import Bench, check_actions
from custos.selection.learning import LEARNING_RATE, FeedbackLoop, Linkage, Outcome, SelectionPressure
from custos.selection.rulebook import ConditionVerifier, Rules, rulebook
from custos.selection.rules import Rule
from custos.selection.store import Store
from custos.selection.strategies import Candidate, Strategy, number
from custos.selection.triggers import TriggerEngine

#: Selected calls that wait for an outcome. Past this, the oldest can no longer be given one.
_PERMITS_KEPT = 1024
_VOTE_REWARDS = {"claimed": 1.0, "rejected": -1.0}


class DecisionPipeline:
    """Threads may share one, and processes may share its files. docs/selection.md describes it."""

    def __init__(
        self,
        store: Store | None = None,
        audit: AuditTrail | None = None,
        *,
        gate: Gate | None = None,
        enable_injection_detection: bool = False,
    ) -> None:
        self._store, self._gate, self._scans = store or Store(), gate, enable_injection_detection
        self.audit = audit or AuditTrail()
        #: The rules for a `guard` that is given none.
        self.gate = ConditionVerifier()
        self.trigger = TriggerEngine()
        self.selector, self.feedback = SelectionPressure(self._store), FeedbackLoop(self._store)
        self.linkage = Linkage(self.selector, self.feedback, self._store)
        self._permits: OrderedDict[str, Result] = OrderedDict()

    def guard(
        self,
        tool_calls: Iterable[Any],
        rules: Rules | None = None,
        strategy: str | None = None,
        top_k: int | None | EllipsisType = ...,
        context: Mapping[str, Any] | None = None,
        actions: Mapping[str, Action] | None = None,
        **parameters: Any,
    ) -> dict[str, Any]:
        """Run only what is in the result's `selected`, with the `name` and `arguments` given there.

        A policy file's `top_k` holds unless a number is passed. Otherwise it is 1, and None means no limit.
        """
        round = self._round(tool_calls, rules, strategy, top_k, context, actions, parameters)
        calls = (round.refused, round.ranked, round.strategy.top_k)
        if (gate := self._gate) is not None:
            return self._result(round, drive(recording.ask_gate(*calls), lambda call: gate.authorize(**call)))

        def answered() -> tuple[list[Result], dict[str, Any]]:
            answers = list(map(recording.local_answer, round.ranked))
            return answers, round.result(answers)

        ledger = self.audit.ledger(policy := round.bench.book.policy)
        answers, result = ledger.append_while(
            recording.local_records(policy, ledger.secret, *calls), answered
        )
        self._note(answers)
        return result

    async def aguard(
        self,
        tool_calls: Iterable[Any],
        rules: Rules | None = None,
        strategy: str | None = None,
        top_k: int | None | EllipsisType = ...,
        context: Mapping[str, Any] | None = None,
        actions: Mapping[str, Action] | None = None,
        **parameters: Any,
    ) -> dict[str, Any]:
        from asyncio import to_thread

        if (gate := self._gate) is None:
            return await to_thread(
                self.guard, tool_calls, rules, strategy, top_k, context, actions, **parameters
            )
        round = await to_thread(self._round, tool_calls, rules, strategy, top_k, context, actions, parameters)
        asking = recording.ask_gate(round.refused, round.ranked, round.strategy.top_k)
        answers = await adrive(asking, lambda call: gate.aauthorize(**call))
        return await to_thread(self._result, round, answers)

    def _round(
        self,
        tool_calls: Iterable[Any],
        rules: Rules | None,
        strategy: str | None,
        top_k: int | None | EllipsisType,
        context: Mapping[str, Any] | None,
        actions: Mapping[str, Action] | None,
        parameters: dict[str, Any],
    ) -> Round:
        if type(tool_calls) is not list and (
            isinstance(tool_calls, (str, bytes, Mapping)) or not isinstance(tool_calls, Iterable)
        ):
            raise InvalidInput("tool_calls must be a list of calls")
        if actions:
            check_actions(actions)
        book = rulebook(self.gate.rules if rules is None else rules)
        policy = book.policy
        if top_k is None or isinstance(top_k, EllipsisType):
            top_k = policy.top_k or (None if top_k is None else 1)
        parameters = policy.strategy_params | parameters
        if parameters.get("min_score") == "adaptive":
            parameters["min_score"] = self.adaptive_threshold()
        ranking = Strategy.of(strategy or policy.strategy or "softmax", top_k, parameters)
        bench = Bench(book, book.context(context), actions or {}, self._scans, new_id())
        return Round(tool_calls, bench, ranking, self._store)

    def _result(self, round: Round, answers: list[Result]) -> dict[str, Any]:
        self._note(answers)
        return round.result(answers)

    def _note(self, answers: list[Result]) -> None:
        """Keep the permits, count the selections, and learn from reviewers' votes."""
        selected = []
        for answer in answers:
            if answer.allowed:
                self._permits[answer.id] = answer
                selected.append(answer.tool)
            if answer.status in _VOTE_REWARDS:
                with _never_losing_the_answer():
                    self._store.learn(answer.tool, _VOTE_REWARDS[answer.status], LEARNING_RATE)
        self._store.count(selected)
        while len(self._permits) > _PERMITS_KEPT and len(self._permits) > len(selected):
            with suppress(KeyError):  # Another thread was first.
                self._permits.popitem(last=False)

    # Feedback.

    def finish(self, selected: Mapping[str, Any], output: Any = None, *, error: bool = False) -> None:
        """Report how an entry of `selected` ran: on the ledger, and as a reward of 1 or -1 for its tool.

        With a gate, `output` is scanned as its policy asks. If this raises, hide the output from the model.
        """
        if (permit := self._permits.pop(selected.get("call_id", ""), None)) is None:
            raise InvalidInput("this is not a call that the pipeline selected, or it already has its outcome")
        self._record_outcome(permit, output, error)
        with _never_losing_the_answer():
            self._store.learn(permit.tool, -1.0 if error else 1.0, LEARNING_RATE)

    def _record_outcome(self, permit: Result, output: Any, error: bool) -> None:
        if self._gate:
            self._gate.finish(permit, output, error=error)
            return
        with _never_losing_the_answer():
            recording.record_outcome_locally(self.audit, permit, output, error)

    def record_outcome(
        self,
        tool_name: str,
        reward: float | None = None,
        learning_rate: float = LEARNING_RATE,
        **comparison: Any,
    ) -> dict[str, Any]:
        """Move a tool's score by `reward`, or by what `strategy` makes of `expected` and `actual`."""
        if (reward is None) != bool(comparison):
            raise InvalidInput("give either a reward, or expected= and actual=")
        reward = learning.reward_for(**comparison) if comparison else number(reward, "reward")
        old, new = self._store.learn(tool_name, reward, learning.checked_rate(learning_rate))
        outcome = Outcome(tool_name, comparison.get("expected"), comparison.get("actual"), reward)
        scores = {"old_score": round(old, 4), "new_score": round(new, 4), "delta": round(new - old, 4)}
        return {"tool_name": tool_name, "reward": reward, "outcome": outcome, **scores}

    def record(
        self, decision_id: str, expected: Any, actual: Any, strategy: str = "binary", **options: Any
    ) -> Outcome:
        """Add to the average reward, without moving any tool's score."""
        return self.feedback.record(decision_id, expected, actual, strategy, **options)

    def adaptive_threshold(
        self, min_threshold: float = 0.3, max_threshold: float = 0.9, sensitivity: float = 0.3
    ) -> float:
        return self.selector.adaptive_threshold(
            self.feedback.average_reward(), min_threshold, max_threshold, sensitivity
        )

    def governance_report(self) -> dict[str, Any]:
        return learning.report(self._store)

    def reset_scores(self, tool_name: str | None = None) -> int:
        return self._store.reset_scores(tool_name)

    def selection_counts(self) -> dict[str, int]:
        return self._store.counts()

    def reset_selection_counts(self, label: str | None = None) -> int:
        return self._store.reset_counts(label)

    # The parts, one at a time. These release no tool, so they write no record.

    def set_gate_rules(self, rules: list[Rule]) -> Self:
        self.gate.rules += rules
        return self

    def verify_gate(self, context: Mapping[str, Any]) -> bool:
        return self.gate.verify(context)

    def evaluate_triggers(self, context: dict[str, Any]) -> list[dict[str, Any]]:
        return self.trigger.evaluate(context)

    def select(
        self, candidates: list[Candidate], strategy: str = "softmax", top_k: int | None = 1, **parameters: Any
    ) -> list[Candidate]:
        return self.linkage.run_cycle(candidates, top_k, strategy, **parameters)["selected"]

    def run_cycle(
        self,
        candidates: list[Candidate],
        context: dict[str, Any],
        strategy: str = "softmax",
        top_k: int | None = 1,
        **parameters: Any,
    ) -> dict[str, Any]:
        cycle = self.linkage.run_cycle(candidates, top_k, strategy, **parameters)
        return {
            **cycle,
            "gate_passed": self.verify_gate(context),
            "triggers_fired": self.evaluate_triggers(context),
        }

    def summary(self) -> dict[str, Any]:
        return {
            "gate": self.gate.summary(),
            "trigger": self.trigger.summary(),
            "selector": {"counts": self.selection_counts()},
            "feedback": self.feedback.summary(),
        }

    def audit_report(self, format: str = "json") -> Any:
        return self.audit.report(format)

    def close(self) -> None:
        """Close the ledger and the store. A gate is its owner's to close."""
        self.audit.close()
        self._store.close()


@contextmanager
def _never_losing_the_answer() -> Iterator[None]:
    """For bookkeeping after a release or a run, where raising would invite a second run."""
    try:
        yield
    except Unavailable as error:
        logging.getLogger("custos").warning("the pipeline could not keep a score or an outcome: %s", error)
