"""What the pages say about a policy: its errors, warnings and tests, and its rules as a table."""

import json
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice, zip_longest
from typing import NamedTuple

from django.db.models import Sum
from django.utils import timezone

from custos.policy import (
    Limit,
    Policy,
    PolicyError,
    PolicyTest,
    Problem,
    Rule,
    TestResult,
    describe_limit,
    lint,
    run_tests,
)
from custos.policy.conditions import conjuncts
from custos.policy.describing import describe_condition, duration
from custos.policy.document import Document
from custos.policy.problems import Fault
from ledger.decision_counts import LONGEST_NAME
from ledger.models import DecisionCount
from policies import checks, importers
from policies.approvers import terms_in_words
from policies.drafts import Edit
from policies.entries import test_key

HIT_DAYS = 7
MOST_FINDINGS = 50
MOST_STEPS = 8
#: Checked as the admin types. Publishing checks them all.
MOST_IMPORTERS = 20


class Finding(NamedTuple):
    """`line` is in the text being edited; it is None for what lies in an import or nowhere."""

    severity: str
    message: str
    hint: str = ""
    line: int | None = None
    column: int = 1


class Examination(NamedTuple):
    """`policy` is None if the text does not load."""

    policy: Policy | None
    found: list[Finding]
    tests: Sequence[TestResult] = ()

    @property
    def tests_passed(self) -> int:
        return sum(test.passed for test in self.tests)

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.found)

    @property
    def shown(self) -> list[Finding]:
        return self.found[:MOST_FINDINGS]


def examine(edit: Edit) -> Examination:
    def finding(severity: str, problem: Problem) -> Finding:
        if problem.source == edit.name:
            return Finding(severity, problem.message, problem.hint, problem.line, problem.column)
        return Finding(severity, f"{problem.source}, line {problem.line}: {problem.message}", problem.hint)

    try:
        policy = edit.policy
    except PolicyError as error:
        return Examination(None, [finding("error", problem) for problem in error.problems])
    # A half-typed address must not be asked, so an OPA policy's tests wait until it is published.
    tests = [] if policy.engine == "opa" else run_tests(policy)
    found = [Finding("error", f"{t.name} fails: {t.message}", line=t.line) for t in tests if not t.passed]
    found += [finding("warning", problem) for problem in lint(policy)]
    found += [Finding("warning", warning) for warning in checks.installation_warnings(policy)]
    found += [Finding("warning", warning) for warning in checks.changes_of_meaning([edit.name]).values()]
    for version, rebuilt in islice(importers.rebuild(edit.name, policy.sources), MOST_IMPORTERS):
        where = f"In `{version.policy.name}`, which imports this"
        found += [
            Finding("warning", f"{where}: {said}")
            for said in checks.changes_of_meaning([version.policy.name]).values()
        ]
        found += [Finding("error", f"{where}: {cause}") for cause in checks.importer_problems(rebuilt)]
    return Examination(policy, sorted(found, key=lambda one: one.severity != "error"), tests)


class Row(NamedTuple):
    rule: Rule
    when: list[str]
    effect: str
    hits: int
    imported_from: str
    line: int | None


class LimitRow(NamedTuple):
    limit: Limit
    when: list[str]
    allows: str
    imported_from: str


class Table(NamedTuple):
    rows: list[Row]
    limits: list[LimitRow]
    left_out: int
    default_hits: int
    days: int = HIT_DAYS


def table(policy: Policy, names: Sequence[str], *, most: int | None = None, lines: bool = False) -> Table:
    """`names` are those of its sources. Hits are counted by rule id, across the policy's versions."""
    recent = DecisionCount.objects.filter(
        policy=policy.id[:LONGEST_NAME], hour__gte=timezone.now() - timedelta(days=HIT_DAYS)
    )
    hits = dict(recent.values_list("rule").annotate(Sum("count")))
    document = Document(*policy.sources[0])
    rows = [
        Row(
            rule,
            _conditions(rule),
            effect(rule),
            hits.get(rule.id[:LONGEST_NAME], 0),
            names[rule.source] if rule.source else "",
            document.problem(Fault("", place=rule.place)).line if lines and not rule.source else None,
        )
        for rule in policy.rules[:most]
    ]
    limits = [
        LimitRow(
            limit, _conditions(limit), describe_limit(limit), names[limit.source] if limit.source else ""
        )
        for limit in policy.limits[:most]
    ]
    return Table(rows, limits, len(policy.rules) - len(rows), hits.get("", 0))


class TestRow(NamedTuple):
    """`result` is None for an OPA policy, whose tests wait until it is published."""

    key: str
    test: PolicyTest
    result: TestResult | None

    @property
    def steps(self) -> list[tuple[PolicyTest, str, str]]:
        """Its last few calls, each with its arguments and the wait before it as text."""
        return [
            (step, json.dumps(step.call.args, ensure_ascii=False), duration(step.wait))
            for step in (*self.test.earlier, self.test)[-MOST_STEPS:]
        ]

    @property
    def left_out(self) -> int:
        return max(0, len(self.test.earlier) + 1 - MOST_STEPS)


def test_rows(policy: Policy, results: Sequence[TestResult], *, most: int) -> list[TestRow]:
    """Return the first tests, and any later one that fails."""
    return [
        TestRow(test_key(index, test), test, result)
        for index, (test, result) in enumerate(zip_longest(policy.tests, results))
        if index < most or (result and not result.passed)
    ][: 2 * most]


def _conditions(rule: Rule | Limit) -> list[str]:
    """What must all hold, a line for each."""
    return [describe_condition(part) for part in conjuncts(rule.when)] or ["always"]


def effect(rule: Rule) -> str:
    """Return what a rule does besides deciding: its rewrites, or who approves."""
    parts = [f"calls {rule.to}"] if rule.to else []
    parts += [f"sets {'.'.join(path)}" for path, _ in rule.set]
    parts += [f"removes {'.'.join(path)}" for path in rule.unset]
    if rule.approval and rule.decision == "needs_approval":
        parts.append(terms_in_words(rule.approval))
    return ", ".join(parts)
