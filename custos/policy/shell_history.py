"""Counts what a policy would have said to a coding agent's past calls."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from custos.call import DECISIONS, Actor, Call, Taint
from custos.policy.model import Verdict
from custos.policy.policy import Policy
from custos.policy.shell_reasons import reason_effects
from custos.shell.tools import SHELL_TOOLS


def summarise(
    policy: Policy, judged: Iterable[tuple[Call, Verdict]], *, actor: Actor, taint: Taint
) -> dict[str, Any]:
    """Returns counts of the decisions, and the reasons for holds and denials, commonest first."""
    totals = {"calls": dict.fromkeys(DECISIONS, 0), "shell_lines": dict.fromkeys(DECISIONS, 0)}
    causes: dict[tuple[str, str, str], Counter[str]] = {}
    for call, verdict in judged:
        totals["calls"][verdict.decision] += 1
        totals["shell_lines"][verdict.decision] += call.tool in SHELL_TOOLS
        if verdict.decision != "allow":
            programs = (effect.program for effect in reason_effects(policy, call, taint, actor))
            key = verdict.decision, verdict.rule, verdict.reason
            causes.setdefault(key, Counter())[next(programs, "") or call.tool] += 1
    reasons = [
        {
            "count": by.total(),
            "decision": decision,
            "rule": rule,
            "reason": reason,
            "programs": dict(by.most_common(4)),
        }
        for (decision, rule, reason), by in sorted(causes.items(), key=lambda item: -item[1].total())
    ]
    return {**totals, "reasons": reasons}
