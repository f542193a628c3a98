"""A loaded policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from custos.call import Actor, Call, Decision, RiskName
from custos.policy.compiling import compile_condition
from custos.policy.conditions import Condition, paths_read
from custos.policy.counting import CompiledLimit, afters, remembered
from custos.policy.facts import Facts, Path, effects
from custos.policy.index import Index
from custos.policy.model import ApprovalTerms, Limit, OnTaint, PolicyTest, Rule, Ruling, Tool
from custos.policy.text_conditions import reads_folders
from custos.policy.tightening import risk_of
from custos.policy.truth import Judge
from custos.protocol.answers import Redaction
from custos.protocol.canonical import canonical, sha256

if TYPE_CHECKING:
    from custos.shell import Effect

UNDECLARED = Tool("*", risk="high")
UNTRACKED = Tool("*")
#: A policy with references lists this file after its own, and so has another hash than the same text had
#: when they were plain text. A hash then names one meaning for ever, in a database and on a ledger.
REFERENCES_MARK = b"# In this policy, `$` and a path is a reference.\n"


def policy_hash(file_hashes: list[str]) -> str:
    """Return a policy's hash, given those of its files in the order read."""
    return file_hashes[0] if len(file_hashes) == 1 else sha256(canonical(file_hashes))


def possible_hashes(files: Sequence[bytes]) -> tuple[str, str]:
    """Return the hashes that a policy of these files can have: without references, and with them."""
    hashes = [*map(sha256, files)]
    return policy_hash(hashes), policy_hash([*hashes, sha256(REFERENCES_MARK)])


@dataclass(eq=False, kw_only=True)
class Policy:
    """Made by `load_policy`. It does not change afterwards, and threads may share it."""

    #: Each file's name and bytes: the policy itself, then its imports in the order read.
    sources: tuple[tuple[str, bytes], ...] = field(repr=False)
    id: str = "default"
    description: str = ""
    format: Literal["custos", "cascade"] = "custos"
    engine: Literal["native", "cedar", "opa"] = "native"
    mode: Literal["enforce", "shadow"] = "enforce"
    default: Decision = "deny"
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    tools: tuple[Tool, ...] = field(default=(), repr=False)
    limits: tuple[Limit, ...] = field(default=(), repr=False)
    has_references: bool = False
    #: In a version stored before references, each text that would be one if it were published again.
    references_as_text: tuple[str, ...] = ()
    tests: tuple[PolicyTest, ...] = field(default=(), repr=False)
    tracks_trust: bool = False
    approval_from: RiskName = "critical"
    on_taint: OnTaint = "needs_approval"
    taints_when: Condition | None = field(default=None, repr=False)
    #: The kind of effect of each program that the policy describes.
    programs: dict[str, str] = field(default_factory=dict, repr=False)
    approval: ApprovalTerms = ApprovalTerms()
    redact: Redaction | None = None
    #: Selection settings, in cascade's format only.
    strategy: str | None = None
    top_k: int | None = None
    strategy_params: dict[str, Any] = field(default_factory=dict)
    #: Values for what a call's own context leaves out, in cascade's format only.
    context: dict[str, Any] = field(default_factory=dict)
    #: Cedar or OPA.
    external_engine: Callable[[Facts], Ruling] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._files = [source for _, source in self.sources] + [REFERENCES_MARK] * self.has_references
        self._hashes = [*map(sha256, self._files)]
        self.hash = policy_hash(self._hashes)
        self.has_rate_limits = any(tool.max_calls_per_min for tool in self.tools)
        self.compiled_limits = [*map(CompiledLimit, self.limits)]
        #: The kinds of call that some `after` asks about.
        self.remembered = remembered(self._conditions)
        #: Some decision depends on other calls, so the gate keeps counters.
        self.has_counters = bool(self.has_rate_limits or self.limits or self.remembered)
        #: Some counter is shared by several agents.
        self.shares_counters = not all(limit.is_per_agent for limit in self.limits)
        #: Some tool has `targets`, so trusted text is worth keeping to vouch for them.
        self.has_targets = any(tool.targets for tool in self.tools)
        self.records_values = any(rule.record for rule in self.rules)
        self.index = Index(self.rules, self.tools)
        self.judge_tainting = self.taints_when and compile_condition(self.taints_when, False)
        #: Some call's output can be untrusted, so sessions matter.
        self.can_taint = self.tracks_trust or bool(self.taints_when) or any(r.taints for r in self.rules)
        self.undeclared = UNDECLARED if self.tracks_trust else UNTRACKED
        reason = (
            "all rules hold"
            if self.format == "cascade"
            else f"no rule matched; the default is {self.default}"
        )
        self.fallback = Ruling(self.default, "", reason)

    @property
    def _conditions(self) -> list[tuple[Condition, bool]]:
        """Each condition, with whether its being true permits a call."""
        restricting = [*(limit.when for limit in self.limits), *filter(None, [self.taints_when])]
        return [(rule.when, rule.decision == "allow") for rule in self.rules] + [
            (condition, False) for condition in restricting
        ]

    @cached_property
    def after_judges(self) -> list[Judge]:
        """Each `after` on its own."""
        found = (each for condition, permits in self._conditions for each in afters(condition, permits))
        return [compile_condition(check, permits, negated) for check, permits, negated in found]

    @cached_property
    def rules_by_id(self) -> dict[str, Rule]:
        return {rule.id: rule for rule in self.rules}

    @cached_property
    def paths_read(self) -> frozenset[Path]:
        """Every path that a rule looks at, such as `("args", "to")` or `("taint",)`."""
        return frozenset(path for condition, _ in self._conditions for path in paths_read(condition))

    @cached_property
    def context_paths(self) -> tuple[Path, ...]:
        """The `context` paths that decisions read. Cedar and OPA get all of it, which is `("context",)`."""
        if self.external_engine is not None:
            return (("context",),)
        paths = {path for path in self.paths_read if path[0] == "context"}
        if any(path[0] == "effects" for path in self.paths_read):
            from custos.shell import CONTEXT_KEYS

            paths |= {("context", key) for key in CONTEXT_KEYS}
        if any(reads_folders(condition) for condition, _ in self._conditions):
            paths |= {("context", "cwd"), ("context", "home")}
        return tuple(sorted(paths))

    def effects(self, call: Call) -> "Sequence[Effect]":
        """Return what the call does, given the programs that this policy describes."""
        return effects(Facts(call.tool, call.args, "high", call, Actor(""), programs=self.programs))

    def tool(self, name: str) -> Tool:
        """What the policy says of a tool."""
        return self.index.plan(name).tool or self.undeclared

    def ask(self, call: Call, actor: Actor) -> Ruling | None:
        """What Cedar or OPA says, to pass to `decide` as `asked`. It may block, and never raises."""
        if self.external_engine is None:
            return None
        try:
            return self.external_engine(
                Facts(call.tool, call.args, risk_of(self.tool(call.tool), call), call, actor)
            )
        except Exception as error:  # its text may quote arguments
            return Ruling("deny", "", f"{self.engine} gave no answer ({type(error).__name__})")

    def snapshot(self) -> dict[str, bytes]:
        """Files from which `load_snapshot` rebuilds this policy, each named by the hash of its content."""
        files = {
            f"{digest.removeprefix('sha256:')}.yaml": source
            for digest, source in zip(self._hashes, self._files, strict=True)
        }
        if len(self._files) > 1:
            files[f"{self.hash.removeprefix('sha256:')}.json"] = canonical(self._hashes)
        return files
