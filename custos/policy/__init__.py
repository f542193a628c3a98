"""The policy engine: load a policy, then `decide` calls. docs/policies.md describes the language."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from custos.policy.deciding import decide
from custos.policy.describing import describe, describe_limit
from custos.policy.document import MAX_POLICY_BYTES
from custos.policy.loading import load_policy, load_policy_file, load_snapshot, policy_from_dict
from custos.policy.model import ApprovalTerms, Limit, PolicyTest, Remember, Rule, Tool, Verdict
from custos.policy.policy import Policy
from custos.policy.problems import PolicyError, Problem

if TYPE_CHECKING:
    from custos.policy.examples import starters
    from custos.policy.explaining import Explanation, Step, explain
    from custos.policy.linting import lint
    from custos.policy.partial import decide_without_args
    from custos.policy.schema import json_schema
    from custos.policy.testing import TestResult, run_tests

# Loaded on first use: a hook starts for each tool call, and needs none of these.
_LAZY = {
    "Explanation": "explaining",
    "Step": "explaining",
    "TestResult": "testing",
    "decide_without_args": "partial",
    "explain": "explaining",
    "json_schema": "schema",
    "lint": "linting",
    "run_tests": "testing",
    "starters": "examples",
}

__all__ = [
    "MAX_POLICY_BYTES",
    "ApprovalTerms",
    "Explanation",
    "Limit",
    "Policy",
    "PolicyError",
    "PolicyTest",
    "Problem",
    "Remember",
    "Rule",
    "Step",
    "TestResult",
    "Tool",
    "Verdict",
    "decide",
    "decide_without_args",
    "describe",
    "describe_limit",
    "explain",
    "json_schema",
    "lint",
    "load_policy",
    "load_policy_file",
    "load_snapshot",
    "policy_from_dict",
    "run_tests",
    "starters",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
