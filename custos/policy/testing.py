"""Runs a policy's `tests:`."""

from msgspec import Struct

from custos.call import Decision
from custos.lifecycle.sequences import Sequence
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
    """Run each test from empty counts. A policy in shadow mode is tested on what it advises."""
    document = Document(*policy.sources[0])
    results = []
    for number, test in enumerate(policy.tests):
        assert test.expect is not None
        at, verdict, message = _run(policy, test)
        place = ("tests", number, "calls", at) if message and test.earlier else ("tests", number)
        name = test.name or f"test {number + 1} ({test.call.tool})"
        line = document.problem(Fault("", place=place)).line
        results.append(
            TestResult(name, not message, test.expect, _got(verdict), message, line, test, verdict)
        )
    return results


def _run(policy: Policy, test: PolicyTest) -> tuple[int, Verdict, str]:
    """Return the position and verdict of the first call that fails, and why; or else those of the last."""
    steps = (*test.earlier, test)
    sequence = Sequence(policy, session="test" if test.earlier or test.times > 1 else None)
    for at, step in enumerate(steps):
        sequence.now += step.wait
        for repeat in range(step.times):
            verdict = sequence.make(
                step.call, actor=step.actor, taint=step.taint, outcome=step.outcome, approved=step.approved
            ).verdict
            if message := _mismatch(step, verdict):
                where = [f"call {at + 1}"] * bool(test.earlier) + [f"time {repeat + 1}"] * (step.times > 1)
                return at, verdict, f"{', '.join(where)}: {message}" if where else message
    return at, verdict, ""


def _got(verdict: Verdict) -> Decision:
    return verdict.advised if verdict.advised and verdict.decision == "allow" else verdict.decision


def _mismatch(test: PolicyTest, verdict: Verdict) -> str:
    got = _got(verdict)
    if (
        test.expect in (None, got)
        and test.rule in (None, verdict.rule)
        and test.limit in (None, verdict.limit)
    ):
        return ""
    expected: str = test.expect or "a decision"
    expected += "" if test.rule is None else f" from {_origin(test.rule)}"
    expected += "" if test.limit is None else f" by the limit {test.limit}" if test.limit else " by no limit"
    origin = f"the limit {verdict.limit}" if verdict.limit else _origin(verdict.rule)
    return f"expected {expected}, got {got} from {origin}: {verdict.reason}"


def _origin(rule: str) -> str:
    return f"rule {rule}" if rule else "the default"
