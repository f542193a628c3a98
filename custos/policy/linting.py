"""Warnings about a policy that loads but may not do what its author meant."""

import re
from collections.abc import Iterator

from custos.policy.conditions import QUANTIFIERS, Check, checks, conjuncts
from custos.policy.document import Document
from custos.policy.implication import implies, is_impossible
from custos.policy.index import TOOL
from custos.policy.model import ApprovalTerms, Rule
from custos.policy.patterns import is_glob
from custos.policy.policy import Policy
from custos.policy.problems import MAX_PROBLEMS, Fault, Problem, quoted

# Comparing rules in pairs is quadratic, so it stops here. Warnings may then be missing, never wrong.
_MAX_COMPARISONS = 200_000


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


def _covering_rules(policy: Policy) -> Iterator[Rule | None]:
    """For each rule, an earlier one that takes every call that it would."""
    index, budget = policy.index, _MAX_COMPARISONS
    for position, rule in enumerate(policy.rules):
        names = index.compiled[position].names
        rivals = (
            sorted((*index.plan(names[0]).own, *index.general)) if names and budget > 0 else range(position)
        )
        cover = None
        for at in rivals:
            budget -= 1
            if at >= position or budget < 0:
                break
            if _covers(policy.rules[at], rule):
                cover = policy.rules[at]
                break
        yield cover if policy.format == "custos" else None


def _covers(earlier: Rule, later: Rule) -> bool:
    # A call comes back past a transform that was applied.
    if earlier.decision == "transform":
        return False
    return implies(later.when, later.decision == "allow", earlier.when, earlier.decision == "allow")


def _rule(policy: Policy, rule: Rule, earlier: Rule | None) -> Iterator[tuple[str, str]]:
    if earlier:
        yield f"is unreachable: rule {quoted(earlier.id)} always matches first", "move it up, or remove it"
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
