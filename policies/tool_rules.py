"""What a policy does with one tool's calls, as far as can be said without their arguments."""

from collections.abc import Iterator
from typing import NamedTuple

from custos.policy import Policy, Rule
from custos.protocol.canonical import sha256


class Treatment(NamedTuple):
    """Hashes of all that bears on a tool's calls. They are of text, so that `1` is not `true`."""

    rules: str
    terms: str


def treatment(policy: Policy, tool: str) -> Treatment | None:
    """Return None for OPA, whose rules are not ours to see."""
    if policy.engine != "native":
        return None if policy.engine == "opa" else Treatment(policy.hash, policy.hash)
    rules = list(_reachable(policy, tool))
    declared = [policy.tool(name) for name in (tool, *(rule.to for rule in rules if rule.to))]
    redirected_to = {rule.to for rule in policy.rules}
    if any(
        policy.tool(name).max_calls_per_min for name in redirected_to & {tool, *(r.to for r in rules)} if name
    ):
        return Treatment(policy.hash, policy.hash)  # Calls of other tools may count against its limit.
    parts: list[object] = [policy.default, policy.mode, policy.context, policy.programs, declared]
    parts += [policy.tracks_trust, policy.approval_from, policy.on_taint, policy.taints_when]
    parts += [
        (rule.id, rule.decision, rule.when, rule.to, rule.set, rule.unset, rule.taints) for rule in rules
    ]
    terms = [policy.approval, *(rule.approval for rule in rules)]
    return Treatment(sha256(repr(parts).encode()), sha256(repr(terms).encode()))


def _reachable(policy: Policy, tool: str) -> Iterator[Rule]:
    """Yield the rules that a call of this tool may meet, also after redirects."""
    reached = [tool]
    for name in reached:
        for position in sorted((*policy.index.plan(name).own, *policy.index.general)):
            yield (rule := policy.rules[position])
            if rule.to and rule.to not in reached:
                reached.append(rule.to)


def rewrites(policy: Policy, tool: str) -> str:
    """Return a text that names the rules which may change this tool's arguments. It is empty if none may."""
    found = [(rule.when, rule.set, rule.unset) for rule in _reachable(policy, tool) if rule.set or rule.unset]
    return repr(found) if found else ""


def taints(policy: Policy, tool: str, rule_id: str | None) -> bool | None:
    """Return whether a tool's output taints, or None if that depends on arguments or on an unknown rule."""
    by_rules = [rule.id for rule in policy.rules if rule.taints]
    if (policy.tracks_trust and not policy.tool(tool).trusted) or rule_id in by_rules:
        return True
    return None if policy.taints_when or (by_rules and rule_id is None) else False
