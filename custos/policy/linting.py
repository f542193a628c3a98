"""Warnings about a policy that loads but may not do what its author meant."""

import re
from collections.abc import Iterator, Sequence

from custos.policy.conditions import QUANTIFIERS, Check, Condition, checks, conjuncts
from custos.policy.document import Document
from custos.policy.implication import cases, implies, is_impossible
from custos.policy.index import TOOL
from custos.policy.model import ApprovalTerms, Rule
from custos.policy.patterns import is_glob
from custos.policy.policy import Policy
from custos.policy.problems import MAX_PROBLEMS, Fault, Problem, quoted

# Comparing rules in pairs is quadratic, so it stops here. Warnings may then be missing, never wrong.
_MAX_COMPARISONS = 200_000
_MAX_TOGETHER = 50


def lint(policy: Policy) -> list[Problem]:
    documents = [Document(*source) for source in policy.sources]
    found = [(0, fault) for fault in _settings(policy)]
    for rule, earlier in zip(policy.rules, _covering_rules(policy), strict=True):
        for message, hint in _rule(policy, rule, earlier):
            found.append((rule.source, Fault(f"rule {quoted(rule.id)} {message}", hint, rule.place)))
    return [documents[source].problem(fault) for source, fault in found[:MAX_PROBLEMS]]


def _settings(policy: Policy) -> Iterator[Fault]:
    for tool in policy.tools:
        first = policy.index.declared(tool.name)
        # A `?` in the earlier glob does not stand for all that a `*` does.
        if first and first is not tool and first != tool and not ("?" in first.name and "*" in tool.name):
            message = f"the entry {quoted(tool.name)} is never used: {quoted(first.name)} matches first"
            yield Fault(message, "move it up", ("tools", tool.name), on_key=True)
    reads_taint = ("taint",) in policy.paths_read
    if policy.on_taint == "rules" and not reads_taint:
        yield Fault("nothing weighs taint: no rule looks at it", "add a rule on `taint`", ("on_taint",))
    if policy.on_taint == "rules" and policy.has_targets:
        yield Fault(
            "`targets` count only in the risk table, which is off", "remove one of them", ("on_taint",)
        )
    for message, hint in _terms(policy.approval):
        yield Fault(f"the policy {message}", hint, ("approval",), on_key=True)


def _covering_rules(policy: Policy) -> Iterator[list[Rule]]:
    """Yield for each rule the earlier ones that, between them, take every call that it would."""
    index, budget = policy.index, _MAX_COMPARISONS
    for position, rule in enumerate(policy.rules):
        if budget <= 0 or policy.format != "custos":
            yield []
            continue
        names = index.compiled[position].names
        near = {*index.general, *(at for name in names for at in index.plan(name).own)} if names else None
        earlier = [policy.rules[at] for at in sorted(near or range(position)) if at < position]
        budget -= len(near or earlier)
        yield covering(rule, earlier)


def covering(rule: Rule, earlier: Sequence[Rule]) -> list[Rule]:
    """Return those of `earlier` that leave no call to `rule`, or none if they may leave one."""
    # A call comes back past a transform that was applied.
    earlier = [other for other in earlier if other.decision != "transform"]

    def first_to_take(when: Condition) -> Rule | None:
        allows = rule.decision == "allow"
        return next(
            (one for one in earlier if implies(when, allows, one.when, one.decision == "allow")), None
        )

    if alone := first_to_take(rule.when):
        return [alone]
    if not 1 < len(earlier) <= _MAX_TOGETHER:
        return []
    found: dict[str, Rule] = {}
    for case in cases(rule.when, [other.when for other in earlier]):
        if (taker := first_to_take(case)) is None:
            return []
        found[taker.id] = taker
    return [other for other in earlier if other.id in found]


def _rule(policy: Policy, rule: Rule, earlier: list[Rule]) -> Iterator[tuple[str, str]]:
    if earlier:
        names = " or ".join(quoted(other.id) for other in earlier)
        yield f"is unreachable: rule {names} always matches first", "move it up, or remove it"
    elif is_impossible(conjuncts(rule.when)):
        yield "is unreachable: its conditions can never all hold", "use `any_of` for alternatives"
    if rule.approval and rule.approval != policy.approval:
        yield from _terms(rule.approval)
    for check in checks(rule.when):
        yield from _check(check, rule.decision == "allow" and policy.format == "custos")


def _terms(terms: ApprovalTerms) -> Iterator[tuple[str, str]]:
    if terms.escalate_after is not None and terms.escalate_after >= terms.timeout:
        yield "never escalates: the call expires first", "make `after` shorter than `timeout`"
    if terms.remember and terms.quorum > 1:
        yield "has a quorum, which no grant overrides", "remove `remember`"


def _check(check: Check, allows: bool) -> Iterator[tuple[str, str]]:
    op = check.op
    if op in QUANTIFIERS:
        for inner in check.operand:
            yield from _check(inner, allows)
        return
    texts = [
        t for t in (check.operand if isinstance(check.operand, tuple) else [check.operand]) if type(t) is str
    ]
    if check.path == TOOL and op in ("eq", "ne", "in", "not_in") and any(map(is_glob, texts)):
        yield f"has a wildcard in `{op}`, which compares literally", "globs work in a bare value or list"
    if check.path == TOOL and op != "regex" and any("," in text or text != text.strip() for text in texts):
        yield "has a tool's name with a comma or a stray space", "write several tools as a list: [a, b]"
    if not allows or not (op == "prefix" or (op == "is" and any(map(is_glob, texts)))):
        return
    if check.path[-1:] in (("command",), ("cmd",)):
        yield "also allows whatever follows `;` or `&&`", "use the `command` operator"
    open_host = r"https?://[^/]+$" if op == "prefix" else r"https?://(?:[^/]+[*?]|[*?][^/])"
    if any(re.match(open_host, text) for text in texts):
        yield "also allows other hosts whose URLs look alike", "use the `host` operator"
    elif op == "prefix" and re.fullmatch(r"(?:/\w+)+", check.operand):
        yield f"also allows {quoted(check.operand + '-other')}", "use `under` for a folder"
