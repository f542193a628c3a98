"""What a policy does with one tool's calls, as far as can be said without their arguments."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from custos.call import RATE_WINDOW_SECONDS
from custos.policy import Limit, Policy, Rule
from custos.policy.conditions import Check, Condition, paths_read
from custos.policy.counting import afters
from custos.policy.facts import Path
from custos.policy.history import subject
from custos.policy.implication import may_overlap
from custos.protocol.canonical import sha256

#: What a decision's record holds of its call, in clear.
_RECORDED = {("tool",), ("session",), ("taint",), ("risk",), ("user", "id")}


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
    parts: list[object] = [policy.default, policy.mode, policy.context, policy.programs, declared]
    parts += [policy.tracks_trust, policy.approval_from, policy.on_taint, policy.taints_when]
    parts.append(
        [replace(limit, source=0, place=(), description="", reason="") for limit in _limits(policy, tool)]
    )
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


class Counter(NamedTuple):
    """A limit, a tool's rate, or the calls that one `after` asks about. `seconds` is None for a session."""

    name: str
    seconds: float | None
    per_agent: bool = True
    per_session: bool = False


class Counting(NamedTuple):
    """The counters that a tool's calls may read, and those that they may add to."""

    reads: set[Counter]
    feeds: set[Counter]
    #: Their verdicts, and what they add, depend on something that records don't hold.
    needs_input: bool
    is_rewritten: bool


def counting(policy: Policy, tool: str) -> Counting:
    rules, limits, names = list(_reachable(policy, tool)), _limits(policy, tool), _names(policy, tool)
    own = set(map(_counter, limits))
    own |= {
        Counter(f"rate {name}", RATE_WINDOW_SECONDS) for name in names if policy.tool(name).max_calls_per_min
    }
    conditions = _conditions(policy, rules, limits)
    paths: list[Path] = [path for condition, _ in conditions for path in paths_read(condition)]
    paths += [path for limit in limits for path in (*limit.by, limit.sum) if path]
    fed = set()
    for counter, check in _afters(_conditions(policy, policy.rules, policy.limits)):
        if _may_be_about(check.operand.when, names):
            fed.add(counter)
            paths += paths_read(check)
    is_rewritten = any(rule.to or rule.set or rule.unset for rule in rules)
    needs_input = policy.engine != "native" or is_rewritten
    needs_input |= any(
        path not in _RECORDED and path[0] not in ("actor", "server", "after") for path in paths
    )
    return Counting(
        own | {counter for counter, _ in _afters(conditions)}, own | fed, needs_input, is_rewritten
    )


def every_counter(policy: Policy) -> set[Counter]:
    """Return the policy's counters, with one for all its tools' rates."""
    found = set(map(_counter, policy.limits))
    found |= {counter for counter, _ in _afters(_conditions(policy, policy.rules, policy.limits))}
    return found | ({Counter("", RATE_WINDOW_SECONDS)} if policy.has_rate_limits else set())


def _counter(limit: Limit) -> Counter:
    return Counter(f"limit {limit.id}", limit.per, limit.is_per_agent, limit.per is None)


def _names(policy: Policy, tool: str) -> set[str]:
    return {tool, *(rule.to for rule in _reachable(policy, tool) if rule.to)}


def _limits(policy: Policy, tool: str) -> list[Limit]:
    names = _names(policy, tool) if policy.limits else set()
    return [limit for limit in policy.limits if _may_be_about(limit.when, names)]


def _may_be_about(condition: Condition, tools: set[str]) -> bool:
    return any(may_overlap(condition, Check(("tool",), "eq", tool)) for tool in tools)


def _conditions(
    policy: Policy, rules: Iterable[Rule], limits: Iterable[Limit]
) -> list[tuple[Condition, bool]]:
    """Return each condition, with whether its being true permits a call."""
    restricting = [*(limit.when for limit in limits), *filter(None, [policy.taints_when])]
    return [(rule.when, rule.decision == "allow") for rule in rules] + [(each, False) for each in restricting]


def _afters(conditions: list[tuple[Condition, bool]]) -> Iterator[tuple[Counter, Check]]:
    for condition, rule_permits in conditions:
        for check, permits, negated in afters(condition, rule_permits):
            name = subject(check.operand, permits, negated)
            yield Counter(name, check.operand.within, per_session=True), check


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
