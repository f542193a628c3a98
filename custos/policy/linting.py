"""Warnings about a policy that loads but may not do what its author meant."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from custos.policy.conditions import (
    ALWAYS,
    QUANTIFIERS,
    After,
    Check,
    Condition,
    checks,
    conjuncts,
    exact_texts,
)
from custos.policy.counting import afters
from custos.policy.document import Document
from custos.policy.facts import ROOTS
from custos.policy.implication import cases, implies, is_impossible
from custos.policy.index import TOOL
from custos.policy.model import ApprovalTerms, Limit, Rule
from custos.policy.patterns import is_glob
from custos.policy.policy import Policy
from custos.policy.problems import MAX_PROBLEMS, Fault, Problem, quoted
from custos.policy.references import texts_in

# Comparing rules in pairs is quadratic, so it stops here. Warnings may then be missing, never wrong.
_MAX_COMPARISONS = 200_000
_MAX_TOGETHER = 50


def lint(policy: Policy) -> list[Problem]:
    documents = [Document(*source) for source in policy.sources]
    found = [(0, fault) for fault in _settings(policy)]
    for rule, earlier in zip(policy.rules, _covering_rules(policy), strict=True):
        for message, hint in _rule(policy, rule, earlier):
            found.append((rule.source, Fault(f"rule {quoted(rule.id)} {message}", hint, rule.place)))
    for limit in policy.limits:
        for message, hint in _limit(policy, limit):
            found.append((limit.source, Fault(f"limit {quoted(limit.id)} {message}", hint, limit.place)))
    return [documents[source].problem(fault) for source, fault in found[:MAX_PROBLEMS]]


def references_warning(policy: Policy) -> str:
    """Return a warning for a stored version whose text would now read as references, or else ""."""
    if not (texts := policy.references_as_text):
        return ""
    listed = ", ".join(map(quoted, texts[:3])) + f" and {len(texts) - 3} more" * (len(texts) > 3)
    return (
        f"the stored version of {quoted(policy.id)} compares with {listed} as plain text; "
        "once it is published again, it will compare with the call's own values"
    )


def _settings(policy: Policy) -> Iterator[Fault]:
    for tool in policy.tools:
        first = policy.index.declared(tool.name)
        # A `?` in the earlier glob does not stand for all that a `*` does.
        if first and first is not tool and first != tool and not ("?" in first.name and "*" in tool.name):
            message = f"the entry {quoted(tool.name)} is never used: {quoted(first.name)} matches first"
            yield Fault(message, "move it up", ("tools", tool.name), on_key=True)
    if policy.references_as_text:
        yield Fault(references_warning(policy), "check that they should be references, and publish it again")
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
    for text in texts_in([value for _, value in rule.set]):
        yield f"sets the text {quoted(text)}: `set` takes no references", "compare with it in `when` instead"
    for check, permits, negated in afters(rule.when, rule.decision == "allow"):
        yield from _after(policy, rule, check.operand, permits, negated)


def _after(
    policy: Policy, rule: Rule, after: After, permits: bool, negated: bool
) -> Iterator[tuple[str, str]]:
    if never := _never_released(policy, after.when):
        yield f"looks for an earlier call that never runs: {never}", "check the tool's name, as rewritten"
    if permits and negated:
        hint = "allow the call with `after` in an earlier rule, and drop the `not` here"
        yield "is also passed by an earlier call that only waits, or that failed", hint
    if rule.decision == "deny" and not negated and after.same and _tools(after.when) & _tools(rule.when):
        hint = "allow the call with `not: {after: ...}`, which also counts calls that have not ended"
        yield "does not stop a duplicate that is made before the first call ends", hint


def _limit(policy: Policy, limit: Limit) -> Iterator[tuple[str, str]]:
    if is_impossible(conjuncts(limit.when)):
        yield "counts nothing: its conditions can never all hold", "use `any_of` for alternatives"
    elif never := _never_released(policy, limit.when):
        yield f"counts nothing: {never}", "check the tool's name, as rewritten"
    if limit.when == ALWAYS and (
        read := [path for path in (limit.sum, *limit.by) if path and path[0] == "args"]
    ):
        yield f"denies every call that has no {'.'.join(read[0])}", "name its tools in `when`"
    if limit.sum in limit.by:
        yield "keeps a count for each amount, so it adds up only equal ones", "take `sum`'s path out of `by`"
    for check in checks(limit.when):
        yield from _check(check, False)


def _tools(condition: Condition) -> set[str]:
    """Return the only tools that a condition can match, where it lists them."""
    on_tool = (part for part in conjuncts(condition) if isinstance(part, Check) and part.path == TOOL)
    return set(next(filter(None, map(exact_texts, on_tool)), ()))


def _never_released(policy: Policy, condition: Condition) -> str:
    """Return why no call that meets the condition can run, or "" if one may."""
    names = sorted(_tools(condition))
    if not names or policy.engine != "native" or policy.default != "deny" or policy.mode == "shadow":
        return ""
    positions = {*policy.index.general, *(at for name in names for at in policy.index.plan(name).own)}
    if any(policy.rules[at].decision in ("allow", "needs_approval") for at in positions):
        return ""
    return f"no rule allows or holds {' or '.join(map(quoted, names))}"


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
    for text in texts:
        root = re.fullmatch(r"\$([a-z]+)\.[\w.]+", text)
        if root and root[1] not in ROOTS and (close := get_close_matches(root[1], ROOTS, n=1)):
            yield f"compares with the text {quoted(text)}", f"a reference would start with `${close[0]}.`"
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
