"""The decision on one call: rules, rewrites, trust, shadow mode, then the caller's own restriction."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from custos.call import Actor, Call, Taint
from custos.policy.facts import Facts, History
from custos.policy.index import Candidate, Plan
from custos.policy.model import Ruling, Tool, Verdict
from custos.policy.policy import Policy
from custos.policy.rewriting import NotRewritable, rewritten_args
from custos.policy.tightening import has_value, restrict, risk_of, tighten
from custos.policy.truth import Maybe

if TYPE_CHECKING:
    from custos.shell import Effect

#: Lists the rules to try. Explanations and replays pass their own, and so share the loop below.
Candidates = Callable[[Plan, Facts], Iterable[Candidate]]


def decide(
    policy: Policy,
    call: Call,
    *,
    actor: Actor,
    taint: Taint = "clean",
    asked: object | None = None,
    history: History | None = None,
) -> Verdict:
    """Return the policy's verdict on a call. It is pure and never raises: what can't be judged is denied.

    `asked` is `policy.ask(call, actor)`. Limits are left to `custos.lifecycle`, which has the counts, and
    gives the `history` without which `after` is unjudgeable.
    """
    try:
        if policy.external_engine is None:
            ruling, facts, tool = follow_rules(policy, call, actor, policy.index.candidates, taint, history)
        else:
            ruling = (
                asked if isinstance(asked, Ruling) else Ruling("deny", "", f"{policy.engine} was not asked")
            )
            facts, tool = as_sent(policy, call, actor, taint)
            facts.history = history
        return conclude(policy, ruling, facts, tool, taint)
    except Exception as error:  # its text may quote arguments
        ruling = Ruling("deny", "", f"the call could not be judged ({type(error).__name__})")
        verdict = Verdict("deny", "", ruling.reason, call.tool, call.args, taints=policy.can_taint)
        return _answer(policy, verdict, ruling, call)


def as_sent(policy: Policy, call: Call, actor: Actor, taint: Taint = "clean") -> tuple[Facts, Tool]:
    tool = policy.tool(call.tool)
    return Facts(call.tool, call.args, risk_of(tool, call), call, actor, taint, policy.programs), tool


def ruling_on_effects(
    policy: Policy, call: Call, effects: "Sequence[Effect]", *, actor: Actor, taint: Taint = "clean"
) -> Ruling:
    """Return what the rules would say if the call had only these effects."""

    def candidates(plan: Plan, facts: Facts) -> Iterable[Candidate]:
        facts.effects = effects
        return policy.index.candidates(plan, facts)

    return follow_rules(policy, call, actor, candidates, taint)[0]


def follow_rules(
    policy: Policy,
    call: Call,
    actor: Actor,
    candidates: Candidates,
    taint: Taint,
    history: History | None = None,
) -> tuple[Ruling, Facts, Tool]:
    """The rules' ruling, with the call as they left it and the declaration of its tool."""
    if policy.context:
        call = replace(call, context=policy.context | (call.context or {}))
    name, args = call.tool, call.args
    applied: frozenset[int] = frozenset()
    doubtful: tuple[Ruling, ...] = ()
    while True:
        plan = policy.index.plan(name)
        tool = plan.tool or policy.undeclared
        facts = Facts(name, args, risk_of(tool, call), call, actor, taint, policy.programs, history)
        for position, judge, rule, ruling in candidates(plan, facts):
            if applied and position in applied and rule.decision == "transform":
                continue
            truth = judge(facts)
            if truth is True:
                if ruling is not None:
                    return _strictest(policy, doubtful, ruling) if doubtful else ruling, facts, tool
                break
            if truth is False or rule.decision == "allow":
                continue
            if type(truth) is not Maybe or ruling is None:
                return Ruling("deny", rule.id, f"rule {rule.id} could not judge {truth}"), facts, tool
            if rule.decision == "deny":
                return ruling, facts, tool
            doubtful += (ruling,)
        else:
            return _strictest(policy, doubtful, policy.fallback) if doubtful else policy.fallback, facts, tool
        if position in applied:
            return Ruling("deny", rule.id, f"rule {rule.id} redirects in a loop"), facts, tool
        applied |= {position}
        try:
            name, args = rule.to or name, rewritten_args(rule, args)
        except NotRewritable as error:
            return Ruling("deny", rule.id, f"rule {rule.id} could not rewrite {error}"), facts, tool


def _strictest(policy: Policy, doubtful: tuple[Ruling, ...], sure: Ruling) -> Ruling:
    """Return a ruling that is right whether or not the doubtful holds apply. Otherwise `sure` applies."""
    if sure.decision == "deny":
        return sure
    holds = (*doubtful, sure) if sure.decision == "needs_approval" else doubtful
    terms = [hold.approval or policy.approval for hold in holds]
    for hold, own in zip(holds, terms, strict=True):
        if all(map(own.is_as_strict_as, terms)):
            return replace(hold, taints=any(ruling.taints for ruling in (*doubtful, sure)))
    name = doubtful[0].rule
    return Ruling("deny", name, f"a value may name what rule {name} holds; expected it to be spelt as there")


def conclude(policy: Policy, ruling: Ruling, facts: Facts, tool: Tool, taint: Taint) -> Verdict:
    verdict = _verdict(policy, ruling, facts, tool)
    tighten(verdict, taint, policy.on_taint, policy.approval_from)
    if verdict.rewritten and policy.mode == "shadow":
        unchanged = _verdict(policy, ruling, *as_sent(policy, facts.call, facts.actor, taint))
        verdict = replace(unchanged, decision=verdict.decision, reason=verdict.reason)
    return _answer(policy, verdict, ruling, facts.call)


def _verdict(policy: Policy, ruling: Ruling, facts: Facts, tool: Tool) -> Verdict:
    call, args = facts.call, facts.args
    rewritten = args is not call.args or facts.tool != call.tool
    verdict = Verdict(
        ruling.decision, ruling.rule, ruling.reason, facts.tool, args, rewritten, None, facts.risk
    )
    taints = ruling.taints
    if policy.judge_tainting and not taints and (ruling.decision != "deny" or policy.mode == "shadow"):
        taints = policy.judge_tainting(facts) is not False
    if policy.tracks_trust or taints:
        verdict.trusted = tool.trusted and not taints
        verdict.taints = not verdict.trusted
        if tool.targets:
            verdict.targets = tool.targets
            verdict.unvouched = tuple(
                name for name in tool.targets if name not in call.vouched and has_value(args.get(name))
            )
    return verdict


def _answer(policy: Policy, verdict: Verdict, ruling: Ruling, call: Call) -> Verdict:
    if policy.mode == "shadow":
        verdict.advised, verdict.decision = verdict.decision, "allow"
    if call.restrict is not None:
        restrict(verdict, call.restrict.decision, call.restrict.reason or "the caller's own rules said so")
    if verdict.decision == "needs_approval":
        verdict.approval = ruling.approval or policy.approval
        if call.restrict is not None and call.restrict.decision == "needs_approval":
            # The caller asked for a person, and a grant would answer in that person's place.
            verdict.approval = replace(verdict.approval, remember=None, lasts="once")
    return verdict
