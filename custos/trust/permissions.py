"""A TrustBoundary's own rules as a policy, and its session as the lifecycle's state in memory."""

import time
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from custos.call import RISKS, Actor, Call, Decision, Restrict, Taint
from custos.errors import InvalidInput
from custos.forks import memory_lock
from custos.lifecycle import taint, verdicts
from custos.lifecycle.memory import MemoryState
from custos.lifecycle.state import Step
from custos.policy import Policy, policy_from_dict
from custos.protocol.requests import TaintReport

_ACTOR = Actor("agent")
_SESSION = "boundary"


class Risk(IntEnum):
    NONE = 0  #: reading what is public
    LOW = 1  #: reading the user's own data
    MEDIUM = 2  #: changing data
    HIGH = 3  #: deleting, sending, paying
    CRITICAL = 4  #: running code, administering


_RISK_OF: dict[Any, Risk] = {spelling: risk for risk in Risk for spelling in (risk.value, RISKS[risk])}


def as_risk(value: int | str) -> Risk:
    if isinstance(value, bool) or not isinstance(value, (int, str)) or value not in _RISK_OF:
        raise InvalidInput(f"a risk is a `Risk`, a number from 0 to 4, or one of {', '.join(RISKS)}")
    return _RISK_OF[value]


class Permission(NamedTuple):
    max_risk: Risk
    max_calls_per_min: int
    targets: tuple[str, ...]


class BoundaryVerdict(NamedTuple):
    decision: Decision
    reason: str
    risk: Risk
    blocked_by: str = ""


class Permissions:
    """Names may be globs. An exact name comes before any glob, and a block before everything."""

    def __init__(self) -> None:
        self._allowed: dict[str, Permission] = {}
        self._blocked: tuple[str, ...] = ()
        self._approval_from = Risk.CRITICAL
        self._policy: Policy | None = None
        self._state = MemoryState(_ACTOR)

    def allow(
        self, tool: str, max_risk: int | str, max_calls_per_min: int, targets: str | Iterable[str]
    ) -> None:
        names = (targets,) if isinstance(targets, str) else tuple(targets)
        with memory_lock:
            self._allowed[tool], self._policy = Permission(as_risk(max_risk), max_calls_per_min, names), None

    def block(self, tool: str) -> None:
        with memory_lock:
            self._blocked, self._policy = (*self._blocked, tool), None

    def require_approval(self, risk: int | str) -> None:
        with memory_lock:
            self._approval_from, self._policy = as_risk(risk), None

    @property
    def taint(self) -> Taint:
        return self._state.session(_SESSION).level

    def report(self, level: Taint, suspicious: int = 0) -> None:
        """Raise the session's taint."""
        with memory_lock:
            now = time.monotonic()
            self._state.commit(
                taint.report(self._state, _SESSION, TaintReport(level, "", suspicious), now), now
            )

    def start_session(self) -> None:
        """Forget the taint and the counted calls."""
        with memory_lock:
            self._state = MemoryState(_ACTOR)

    def judge(self, call: Call, risk: int | str | None, *, count: bool = True) -> BoundaryVerdict:
        """Decide a call. With `count`, rate limits apply, and the call counts unless it is denied."""
        with memory_lock:
            if self._policy is None:
                self._policy = _policy(tuple(self._allowed.items()), self._blocked, self._approval_from)
            state, policy, now = self._state, self._policy, time.monotonic()
            permission = self._allowed.get(policy.tool(call.tool).name)
            level = as_risk(risk) if risk is not None else permission.max_risk if permission else Risk.HIGH
            state.policy, call.session, call.risk = policy, _SESSION, RISKS[level]
            if permission and level > permission.max_risk:
                highest = RISKS[permission.max_risk]
                call.restrict = Restrict(
                    "deny", f"the call's risk is {call.risk}, and the tool's limit is {highest}"
                )
            judged = verdicts.judge(state, call, now) if count else None
            verdict = judged.verdict if judged else verdicts.by_policy(state, policy, call, self.taint, None)
            if verdict.decision != "deny":
                if judged and judged.shares:
                    state.commit(Step(None, shares=judged.shares), now)
                return BoundaryVerdict(verdict.decision, verdict.reason, level)
            if verdict.rule == "blocked_tool":
                return BoundaryVerdict("deny", verdict.reason, level, "blocked_tool")
            if call.restrict:
                return BoundaryVerdict("deny", call.restrict.reason, level, "tool_policy")
            return BoundaryVerdict("deny", verdict.reason, level, "rate_limit" if verdict.limit else "taint")


# A boundary is made for each request, mostly with the same rules.
@lru_cache(maxsize=256)
def _policy(
    allowed: tuple[tuple[str, Permission], ...], blocked: tuple[str, ...], approval_from: Risk
) -> Policy:
    # Every tool is declared at no risk, so the call's own risk stands.
    tools: dict[str, dict[str, Any]] = {}
    for name, permission in sorted(allowed, key=lambda entry: "*" in entry[0] or "?" in entry[0]):
        settings = {"targets": permission.targets, "max_calls_per_min": permission.max_calls_per_min}
        tools[name] = {"risk": "none", **{key: value for key, value in settings.items() if value}}
    tools.setdefault("*", {"risk": "none"})
    block = {
        "id": "blocked_tool",
        "when": {"tool": blocked},
        "decision": "deny",
        "reason": "the tool is blocked",
    }
    rest = {"id": "allowed", "decision": "allow", "reason": "allowed"}
    return policy_from_dict(
        {
            "version": 1,
            "id": "trust-boundary",
            "approval_from": RISKS[approval_from],
            "tools": tools,
            "rules": [block, rest] if blocked else [rest],
        }
    )
