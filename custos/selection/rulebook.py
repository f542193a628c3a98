"""A pipeline's rules, compiled by the one engine, with an account of each rule for the caller."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from custos.call import Actor, Call
from custos.errors import InvalidInput
from custos.gate.values import plain
from custos.lifecycle.memory import MemoryState
from custos.lifecycle.verdicts import Judgement, judge
from custos.policy import Policy, describe, load_policy_file, policy_from_dict
from custos.policy.compiling import compile_condition
from custos.policy.conditions import Check, Not
from custos.policy.deciding import as_sent
from custos.policy.facts import BLOCKED, Facts, getter
from custos.selection.proposals import propose
from custos.selection.rules import Rule, field_matches
from custos.selection.strategies import number

Rules = Iterable[Rule] | Rule | str | os.PathLike[str] | Policy

ACTOR = Actor("agent")
_CALL_TIMES = "_call_times"


class Rulebook:
    def __init__(self, policy: Policy, written: Iterable[Rule] = (), windows: Iterable[float] = ()) -> None:
        if policy.tracks_trust:
            raise InvalidInput(
                "a policy with `tools:` needs sessions: give it to a Gate, and pass that as gate="
            )
        if policy.has_counters:
            raise InvalidInput(
                "a policy with `limits:` or `after` needs counts: give it to a Gate, and pass that as gate="
            )
        self.policy = policy
        #: Nothing is ever committed to it: a pipeline has no sessions and no counters.
        self._state = MemoryState(ACTOR, policy)
        self._windows = tuple(windows)
        self._accounts = [_account(rule) for rule in policy.rules] if policy.format == "cascade" else []
        for (about, _, _), rule in zip(self._accounts, written, strict=False):
            about["rule"] = rule
            if "op" in rule:
                about.update(field=rule["field"], op=rule["op"], expected=rule.get("value"))

    def context(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """`given` as JSON, with the counts that `rate` rules read."""
        if not given:
            return {}
        if not isinstance(given, Mapping):
            raise InvalidInput("context must be a mapping")
        context = plain(given)
        if self._windows and isinstance(times := context.get(_CALL_TIMES), list):
            ages = [time.time() - number(at, f"each of {_CALL_TIMES}") for at in times]
            context |= {_count_field(window): sum(age < window for age in ages) for window in self._windows}
        return context

    def judge(self, call: Call) -> Judgement:
        return judge(self._state, call, 0)

    def details(self, call: Call) -> list[dict[str, Any]]:
        """How the call fares under each of cascade's rules. The engine holds them negated, as denials."""
        if self.policy.context:
            call = replace(call, context=self.policy.context | (call.context or {}))
        facts, _ = as_sent(self.policy, call, ACTOR)
        details = []
        for about, test, read in self._accounts:
            truth = test(facts)
            detail = {**about, "passed": truth is False}
            if isinstance(truth, str):
                detail["error"] = truth
            if read:
                actual = read(facts)
                detail["actual"] = None if actual is BLOCKED else actual
            details.append(detail)
        return details


def _account(rule: Any) -> tuple[dict[str, Any], Callable[[Facts], Any], Callable[[Facts], Any] | None]:
    """Return what is said of a rule, its test, and the reader of its field if it tests only one."""
    when = rule.when
    read = getter(when.part.path) if isinstance(when, Not) and isinstance(when.part, Check) else None
    return {"id": rule.id, "refuses_when": describe(rule)}, compile_condition(when, False), read


def rulebook(rules: Rules) -> Rulebook:
    """Compiled once for each distinct set of rules, and again when a file or one of its imports changes."""
    if isinstance(rules, Policy):
        return _of_policy(rules)
    if not isinstance(rules, list):
        if isinstance(rules, (str, os.PathLike)):
            return _of_file(os.path.abspath(rules))
        rules = [dict(rules)] if isinstance(rules, Mapping) else list(rules)
    try:
        return _of_json(msgspec.json.encode(rules, enc_hook=_type_name))
    except TypeError:
        raise InvalidInput("a rule holds a value that is not JSON") from None


def _type_name(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    raise TypeError


@lru_cache(maxsize=256)
def _of_policy(policy: Policy) -> Rulebook:
    return Rulebook(policy)


_files: dict[str, Rulebook] = {}


def _of_file(path: str) -> Rulebook:
    known = _files.get(path)
    if known is None or not all(_holds(name, source) for name, source in known.policy.sources):
        known = _files[path] = Rulebook(load_policy_file(path))
    return known


def _holds(path: str, source: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(source) + 1) == source
    except OSError:
        return False


@lru_cache(maxsize=256)
def _of_json(data: bytes) -> Rulebook:
    written = msgspec.json.decode(data)
    windows: set[float] = set()
    policy = policy_from_dict({"name": "pipeline", "rules": _without_rates(written, windows)})
    return Rulebook(policy, written, windows)


def _without_rates(rule: Any, windows: set[float]) -> Any:
    """The engine has no clock, so a `rate` rule becomes a comparison with a count made beforehand."""
    if isinstance(rule, list):
        return [_without_rates(part, windows) for part in rule]
    if not isinstance(rule, dict):
        return rule
    if "op" not in rule:
        return {key: _without_rates(part, windows) for key, part in rule.items()}
    if rule["op"] != "rate" or rule.get("field") != _CALL_TIMES or not isinstance(rule.get("value"), dict):
        return rule
    window = number(rule["value"].get("window", 60), "a rate's window")
    windows.add(window)
    return field_matches(_count_field(window), "lt", rule["value"].get("max"))


def _count_field(window: float) -> str:
    return f"_calls_in_{round(window * 1000)}_ms"


class ConditionVerifier:
    """Rules tried on one flat dict, with no ranking and no record."""

    def __init__(self, rules: list[Rule] | None = None) -> None:
        self.rules = list(rules or ())

    def add_rule(self, field: str, op: str, value: Any) -> Self:
        self.rules.append(field_matches(field, op, value))
        return self

    def verify(self, context: Mapping[str, Any]) -> bool:
        return self.evaluate(context)[0]

    def evaluate(self, context: Mapping[str, Any]) -> tuple[bool, list[dict[str, Any]]]:
        book = rulebook(self.rules)
        own = {field: context[field] for field in ("name", "arguments", "confidence") if field in context}
        call = propose({"name": "(unnamed)", **own}, book.context(context)).call
        return book.judge(call).verdict.decision == "allow", book.details(call)

    def summary(self) -> dict[str, Any]:
        return {"rule_count": len(self.rules), "rules": self.rules}
