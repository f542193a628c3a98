"""Where a rule should stand to take effect, and which rules it then shares calls with."""

from typing import NamedTuple

from custos.policy import Policy, Rule
from custos.policy.conditions import checks
from custos.policy.implication import may_overlap
from custos.policy.linting import covering
from policies import adding


class Overlaps(NamedTuple):
    """The rules that may match a call that one rule matches."""

    #: Those that stand ahead of it, and so take such a call.
    earlier: list[Rule]
    #: Those that it takes calls from.
    later: list[Rule]
    #: The earlier ones leave it no call.
    never_applies: bool
    #: It asks less of a call than a later one would have.
    loosens: bool


def proposed_place(policy: Policy, new: Rule) -> str:
    """Return the id of the rule that `new` should go ahead of, or nothing for the last place."""
    rivals = _rivals(policy.rules, new)
    for at, rival in enumerate(rivals):
        if covering(new, [rival]) or _must_overtake(new, rival, rivals[at:]):
            break
    else:
        return ""
    # An import can't be split, so the place is ahead of its first rule.
    places, position = adding.places(policy), policy.rules.index(rival)
    start = next(at for at in range(position, -1, -1) if policy.rules[at].id in places)
    overtaken = _rivals(policy.rules[start:position], new)
    if new.decision == "allow" and any(rule.decision == "deny" for rule in overtaken):
        return ""
    return policy.rules[start].id


def _must_overtake(new: Rule, rival: Rule, rest: list[Rule]) -> bool:
    """A restriction goes ahead of all but denials. An allow overtakes only a hold on its own tools."""
    if new.decision != "allow":
        return rival.decision != "deny"
    names_tools = any(check.path == ("tool",) for check in checks(rival.when))
    hides_denial = any(rule.decision == "deny" and not covering(new, [rule]) for rule in rest)
    return rival.decision == "needs_approval" and names_tools and not hides_denial


def overlaps(policy: Policy, rule_id: str) -> Overlaps:
    position, rule = next(pair for pair in enumerate(policy.rules) if pair[1].id == rule_id)
    earlier, later = _rivals(policy.rules[:position], rule), _rivals(policy.rules[position + 1 :], rule)
    last = next((at for at, other in enumerate(later) if covering(rule, [other])), len(later))
    later = later[: last + 1]
    loosens = any(_asks_less(rule, other) for other in later)
    return Overlaps(earlier, later, bool(covering(rule, earlier)), loosens)


def _rivals(rules: tuple[Rule, ...], rule: Rule) -> list[Rule]:
    """A transform is no rival: the call that it changes is decided afresh."""
    return [other for other in rules if other.decision != "transform" and may_overlap(rule.when, other.when)]


def _asks_less(rule: Rule, other: Rule) -> bool:
    if rule.decision == other.decision == "needs_approval" and rule.approval and other.approval:
        return not rule.approval.is_as_strict_as(other.approval)
    return rule.decision not in ("deny", other.decision) and other.decision in ("deny", "needs_approval")
