"""The warning, at publishing, of a quorum that nobody can reach."""

from typing import Any

from accounts import lookups
from accounts.models import Agent
from approvals import voters
from custos.policy import ApprovalTerms, Policy


def unreachable_quorums(policy: Policy, **_: Any) -> list[str]:
    owners = dict(Agent.objects.filter(policy=policy.id, owner__isnull=False).values_list("owner", "name"))
    held = {
        f"rule {rule.id}": rule.approval or policy.approval
        for rule in policy.rules
        if rule.approval or rule.decision == "needs_approval"
    }
    if policy.default == "needs_approval" or policy.approval != ApprovalTerms():
        held["the policy's default approval"] = policy.approval
    problems = {terms: _problem(terms, owners) for terms in set(held.values())}
    return [f"{where}: {problems[terms]}" for where, terms in held.items() if problems[terms]]


def _problem(terms: ApprovalTerms, owners: dict[Any, str]) -> str:
    if terms.by == "user":
        return ""
    escalates = terms.escalate_after is not None
    groups = set(map(str, voters.audience(terms.group or "", terms.escalate_group or "", escalates)))
    reviewers = _reviewers(groups, most=terms.quorum + 1)
    needs = f"its quorum of {terms.quorum} can't be reached"
    if len(reviewers) < terms.quorum:
        where = "" if "" in groups else " in " + " or ".join(sorted(groups))
        there = "is 1 reviewer" if len(reviewers) == 1 else f"are {len(reviewers)} reviewers"
        return f"{needs}: there {there}{where}"
    if terms.not_owner and len(reviewers) == terms.quorum and (barred := reviewers & owners.keys()):
        return f"{needs} for agent {owners[min(barred)]}, whose owner may not approve"
    for group in sorted(groups - {""}):
        if not _reviewers({group}, most=1):
            return f"group {group} has no reviewers"
    return ""


def _reviewers(groups: set[str], most: int) -> set[int]:
    return set(lookups.reviewers(groups).values_list("pk", flat=True)[:most])
