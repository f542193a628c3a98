"""Runs a policy's `tests:`."""

from msgspec import Struct

from custos.call import Decision
from custos.policy.deciding import decide
from custos.policy.document import Document
from custos.policy.model import PolicyTest, Verdict
from custos.policy.policy import Policy
from custos.policy.problems import Fault


class TestResult(Struct, frozen=True):
    """`message` says what went wrong, and is empty for a test that passed."""

    __test__ = False  # not one for pytest

    name: str
    passed: bool
    expected: Decision
    got: Decision
    message: str
    line: int
    test: PolicyTest
    verdict: Verdict


def run_tests(policy: Policy) -> list[TestResult]:
    """A policy in shadow mode is tested on what it advises."""
    document = Document(*policy.sources[0])
    results = []
    for number, test in enumerate(policy.tests):
        asked = policy.ask(test.call, test.actor)
        verdict = decide(policy, test.call, actor=test.actor, taint=test.taint, asked=asked)
        got = verdict.advised if verdict.advised and verdict.decision == "allow" else verdict.decision
        passed = got == test.expect and test.rule in (None, verdict.rule)
        expected = test.expect if test.rule is None else f"{test.expect} from {_origin(test.rule)}"
        message = (
            "" if passed else f"expected {expected}, got {got} from {_origin(verdict.rule)}: {verdict.reason}"
        )
        name = test.name or f"test {number + 1} ({test.call.tool})"
        line = document.problem(Fault("", place=("tests", number))).line
        results.append(TestResult(name, passed, test.expect, got, message, line, test, verdict))
    return results


def _origin(rule: str) -> str:
    return f"rule {rule}" if rule else "the default"
