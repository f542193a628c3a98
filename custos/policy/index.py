"""Finds the few rules that could match a call, so that a decision does not slow down as rules are added."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from custos.call import Actor, Call
from custos.policy.compiling import compile_condition
from custos.policy.conditions import AllOf, Check, Condition, conjuncts, exact_texts, paths_read
from custos.policy.facts import Facts, Path
from custos.policy.model import Rule, Ruling, Tool
from custos.policy.patterns import glob, is_glob
from custos.policy.prefilter import Prefilter, prefilter_regexes
from custos.policy.truth import Judge

TOOL = ("tool",)
#: Up to this many patterns on a path are quicker to try one by one than to prefilter.
FEW = 4
#: Up to this many rules, if none is prefiltered, are listed for each tool.
MAX_LISTED = 32
#: Agents choose tool names, so what is kept per name is bounded.
MAX_KEPT = 300_000

#: A rule's position, what is left to judge of it, the rule, and its ruling unless it rewrites.
Candidate = tuple[int, Judge, Rule, Ruling | None]


class CompiledRule:
    """A rule, split into what it asks of the tool's name and the rest. Each is compiled on first use."""

    def __init__(self, position: int, rule: Rule) -> None:
        self.position, self.rule = position, rule
        self.on_tool: list[Condition] = []
        self.rest: list[Condition] = []
        for part in conjuncts(rule.when):
            (self.on_tool if set(paths_read(part)) <= {TOOL} else self.rest).append(part)
        #: The only tools that it can match, where it lists them.
        self.names = next((found for found in map(exact_texts, self.on_tool) if found is not None), None)

    def _compile(self, parts: Iterable[Condition]) -> Judge:
        return compile_condition(AllOf(tuple(parts)), self.rule.decision == "allow")

    @cached_property
    def judge_tool(self) -> Judge:
        return self._compile(self.on_tool)

    @cached_property
    def past_tool(self) -> Candidate:
        return self.position, self._compile(self.rest), self.rule, ruling_of(self.rule)

    @cached_property
    def whole(self) -> Candidate:
        return self.position, self._compile(conjuncts(self.rule.when)), self.rule, ruling_of(self.rule)


def ruling_of(rule: Rule) -> Ruling | None:
    if rule.decision == "redirect" or rule.decision == "transform":
        return None
    verb = {"allow": "allowed", "needs_approval": "held", "deny": "denied"}[rule.decision]
    return Ruling(
        rule.decision, rule.id, rule.reason or f"{verb} by rule {rule.id}", rule.approval, rule.taints
    )


class Group:
    """Rules that are prefiltered by their patterns, wherever many look at the same path."""

    def __init__(self, members: Iterable[tuple[int, Sequence[Condition]]]) -> None:
        self.always: list[int] = []
        options = {
            position: {p.path: p for p in parts if isinstance(p, Check) and prefilter_regexes(p)}
            for position, parts in members
        }
        # A rule is prefiltered on the path that tells the most rules apart.
        variety: dict[Path, set[Check]] = defaultdict(set)
        for filterable in options.values():
            for path, check in filterable.items():
                variety[path].add(check)
        by_path: dict[Path, dict[int, Check]] = defaultdict(dict)
        for position, filterable in options.items():
            best = max(filterable, key=lambda path: len(variety[path]), default=None)
            if best is None or len(variety[best]) <= FEW:
                self.always.append(position)
            else:
                by_path[best][position] = filterable[best]
        self.prefilters = [Prefilter(path, members) for path, members in by_path.items()]

    def positions(self, facts: Facts) -> list[int]:
        found = self.always
        for prefilter in self.prefilters:
            found = found + prefilter.positions(facts)
        return found


class Plan:
    """What a policy holds for one tool. `rules` lists the candidates, unless they are many."""

    __slots__ = ("groups", "own", "rules", "tool")

    def __init__(self, tool: Tool | None, own: dict[int, Candidate]) -> None:
        self.tool, self.own = tool, own
        self.rules: list[Candidate] | None = None
        self.groups: list[Group] = []


class Index:
    def __init__(self, rules: Sequence[Rule], tools: Sequence[Tool]) -> None:
        self.compiled = [CompiledRule(position, rule) for position, rule in enumerate(rules)]
        self.plans: dict[str, Plan] = {}
        self._kept = 0
        self._groups: dict[tuple[int, ...], Group] = {}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_pattern: list[CompiledRule] = []
        self.general = tuple(rule.position for rule in self.compiled if not rule.on_tool)
        for rule in self.compiled:
            for name in set(rule.names or ()):
                self._by_name[name].append(rule.position)
            if rule.names is None and rule.on_tool:
                self._by_pattern.append(rule)
        self._tools = tools
        self._tool_globs = [(at, glob(tool.name)) for at, tool in enumerate(tools) if is_glob(tool.name)]
        self._tool_names = {tool.name: at for at, tool in reversed(list(enumerate(tools)))}

    def declared(self, name: str) -> Tool | None:
        """The first entry of `tools:` that fits."""
        by_glob = next((at for at, matches in self._tool_globs if matches(name)), len(self._tools))
        first = min(by_glob, self._tool_names.get(name, by_glob))
        return self._tools[first] if first < len(self._tools) else None

    def plan(self, name: str) -> Plan:
        return self.plans.get(name) or self._make_plan(name)

    def candidates(self, plan: Plan, facts: Facts) -> Iterable[Candidate]:
        """In order, every rule that is not known to be false."""
        if plan.rules is not None:
            return plan.rules
        positions: list[int] = []
        for group in plan.groups:
            positions += group.positions(facts)
        positions.sort()
        return (plan.own.get(position) or self.compiled[position].past_tool for position in positions)

    @cached_property
    def _patterned(self) -> Group:
        return Group((rule.position, rule.on_tool) for rule in self._by_pattern)

    def _group(self, positions: tuple[int, ...]) -> Group:
        group = self._groups.get(positions)
        if group is None:
            group = self._groups[positions] = Group((at, self.compiled[at].rest) for at in positions)
        return group

    @cached_property
    def _general_group(self) -> Group:
        return self._group(self.general)

    def _make_plan(self, name: str) -> Plan:
        if self._kept > MAX_KEPT:
            self.plans, self._groups, self._kept = {}, {}, 0
        facts = Facts(name, {}, "high", Call(name), Actor(""))
        own = {}
        for position in sorted(self._by_name.get(name, []) + self._patterned.positions(facts)):
            rule = self.compiled[position]
            if (truth := rule.judge_tool(facts)) is not False:
                own[position] = rule.past_tool if truth is True else rule.whole
        plan = Plan(self.declared(name), own)
        count = len(own) + len(self.general)
        if count > FEW:
            plan.groups = [self._general_group, self._group(tuple(own))]
        if count <= MAX_LISTED and not any(group.prefilters for group in plan.groups):
            positions = sorted((*own, *self.general))
            plan.rules = [own.get(at) or self.compiled[at].past_tool for at in positions]
        self._kept += len(own) + MAX_LISTED
        self.plans[name] = plan
        return plan
