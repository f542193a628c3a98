"""Judging a held call again, under the policy and the taint of the moment."""

from dataclasses import dataclass
from typing import Any

from accounts import sessions
from approvals.models import Approval
from custos.call import Actor, Call, Taint
from custos.policy import Policy, Verdict, decide
from custos.protocol.canonical import canonical
from policies import store


@dataclass
class Asked:
    """What Cedar or OPA said of a call. It is asked early, so that no lock waits for it."""

    policy_hash: str
    args_hash: str
    answer: object


@dataclass
class Judgement:
    policy: Policy
    verdict: Verdict
    taint: Taint

    def runs(self, tool: str, args: dict[str, Any]) -> bool:
        """Whether the policy would let exactly this run, and not some rewriting of it."""
        if self.verdict.advised is not None:  # Shadow mode rewrites nothing.
            return True
        same_args = self.verdict.args is args or canonical(self.verdict.args) == canonical(args)
        return self.verdict.tool == tool and same_args


def session_taint(approval: Approval) -> Taint:
    pair = (approval.agent_id, approval.session)
    return sessions.levels({pair}).get(pair, "clean") if approval.session else "clean"


def ask(approval: Approval, call: Call, policy: Policy) -> Asked:
    return Asked(policy.hash, approval.args_hash, policy.ask(call, Actor(approval.agent.name)))


def judge(approval: Approval, call: Call, asked: Asked | None) -> Judgement | None:
    """None if the agent has no policy. Rate limits counted the call when it was held."""
    policy = store.current(approval.agent.policy)
    if policy is None:
        return None
    if asked is None or (asked.policy_hash, asked.args_hash) != (policy.hash, approval.args_hash):
        asked = ask(approval, call, policy)
    taint = session_taint(approval)
    verdict = decide(policy, call, actor=Actor(approval.agent.name), taint=taint, asked=asked.answer)
    return Judgement(policy, verdict, taint)


def by_rule(verdict: Verdict) -> str:
    source = f"rule {verdict.rule}" if verdict.rule else "the policy"
    return f"{source}: {verdict.reason}" if verdict.reason else source
