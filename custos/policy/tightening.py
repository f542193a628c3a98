"""Trust: what risk and taint add to the rules' decision. They never loosen it."""

from typing import Any

from custos.call import DECISIONS, RISKS, Call, Decision, RiskName, Taint
from custos.policy.model import OnTaint, Tool, Verdict

RANK = {name: rank for rank, name in enumerate(RISKS)}
_CAUSES = {"high": "several suspicious items", "critical": "a prompt injection"}


def risk_of(tool: Tool, call: Call) -> RiskName:
    if tool.risk and call.risk:
        return tool.risk if RANK[tool.risk] >= RANK[call.risk] else call.risk
    return tool.risk or call.risk or "high"


def restrict(verdict: Verdict, decision: Decision, reason: str) -> None:
    """Make `decision` the verdict's, if it is stricter."""
    if DECISIONS.index(decision) > DECISIONS.index(verdict.decision):
        verdict.decision, verdict.reason = decision, reason


def has_value(value: Any) -> bool:
    return value not in (None, "", [], (), {})


def tighten(verdict: Verdict, taint: Taint, on_taint: OnTaint, approval_from: RiskName) -> None:
    if taint != "clean" and on_taint != "rules":
        _weigh_taint(verdict, taint, on_taint)
    if RANK[verdict.risk] >= RANK[approval_from]:
        restrict(verdict, "needs_approval", f"a call of {verdict.risk} risk needs approval")


def _weigh_taint(verdict: Verdict, taint: Taint, on_taint: Decision) -> None:
    highest: RiskName = "low" if taint == "low" else "none"
    objection = ""
    if verdict.unvouched:
        objection = f"nobody vouched for {', '.join(f'args.{name}' for name in verdict.unvouched)}"
    elif verdict.targets and not any(has_value(verdict.args.get(name)) for name in verdict.targets):
        objection = "the call names no target to vouch for"
    elif verdict.targets and taint == "low":
        highest = "high"
    if not objection and RANK[verdict.risk] > RANK[highest]:
        objection = f"the call's risk is {verdict.risk}"
    if objection and taint == "low":
        restrict(verdict, on_taint, f"the session has read untrusted content (taint low), and {objection}")
    elif objection:
        restrict(verdict, "deny", f"the session has read {_CAUSES[taint]} (taint {taint}), and {objection}")
