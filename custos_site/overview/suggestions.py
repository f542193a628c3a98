"""Allow rules for what reviewers always approve. Such a rule may lift one plain hold and nothing else."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from accounts.models import Agent
from custos.call import RISKS, Actor, Call
from custos.policy import Policy, Rule
from custos.policy.compiling import compile_condition
from custos.policy.conditions import checks, conjuncts
from custos.policy.deciding import as_sent
from custos.text import one_line
from custos_site.overview.holds import Habit
from decisions.models import ToolDefinition
from policies import adding, store

MOST_SHOWN = 3
MOST_WEIGHED = 200


class Suggestion(NamedTuple):
    agent: str
    habit: Habit


def from_habits(habits: Sequence[Habit]) -> list[Suggestion]:
    habits = habits[:MOST_WEIGHED]
    agents = Agent.objects.in_bulk({habit.agent_id for habit in habits})
    offers = ToolDefinition.objects.filter(agent__in=list(agents)).exclude(offered_hash="")
    passed_over = set(offers.values_list("agent_id", "name"))
    current = cache(store.current)
    found: list[Suggestion] = []
    for habit in habits:
        agent, kind = agents[habit.agent_id], (habit.agent_id, habit.tool)
        # An admin can't check a rule for a name with characters that don't show.
        if kind in passed_over or agent.policy != habit.policy or one_line(habit.tool) != habit.tool:
            continue
        if (policy := current(agent.policy)) and _lifts_only_its_hold(policy, habit, Actor(agent.name)):
            found.append(Suggestion(agent.name, habit))
            passed_over.add(kind)
            if len(found) == MOST_SHOWN:
                break
    return found


def _lifts_only_its_hold(policy: Policy, habit: Habit, actor: Actor) -> bool:
    """The new rule goes just ahead of the one that holds, so it also takes the calls of all later rules."""
    if not adding.takes_rules(policy) or policy.mode == "shadow":
        return False
    risks = (habit.risk, policy.tool(habit.tool).risk or "none")
    if max(map(RISKS.index, risks)) >= RISKS.index(policy.approval_from):
        return False
    rules = list(_reachable(policy, habit.tool, actor))
    place = next((at for at, rule in enumerate(rules) if rule.id == habit.rule), None)
    if place is None or (rules[place].source and habit.rule not in adding.places(policy)):
        return False
    holding, *later = rules[place:]
    terms = holding.approval or policy.approval
    plain = holding.decision == "needs_approval" and terms.quorum == 1 and not terms.not_owner
    return (
        plain and not holding.taints and all(rule.decision == "allow" and not rule.taints for rule in later)
    )


def _reachable(policy: Policy, tool: str, actor: Actor) -> Iterator[Rule]:
    """The rules that some call of this tool by this agent may meet. The default is one without an id."""
    facts, _ = as_sent(policy, Call(tool), actor)
    for position in sorted((*policy.index.plan(tool).own, *policy.index.general)):
        rule = policy.index.compiled[position].rule
        truths = [
            compile_condition(part, rule.decision == "allow", False)(facts)
            if all(check.path[0] in ("tool", "actor") and check.op != "under" for check in checks(part))
            else None
            for part in conjuncts(rule.when)
        ]
        if not any(truth is False for truth in truths):
            yield rule
        if all(truth is True for truth in truths):
            return
    yield Rule("", policy.default)
