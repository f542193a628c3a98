"""Judging a reviewer's edit of a held call, under the policy and the taint of the moment."""

import time
from dataclasses import dataclass
from typing import Any

from accounts import sessions
from approvals.models import Approval
from custos.call import Actor, Call
from custos.lifecycle import holds, verdicts
from custos.lifecycle.state import Session, State
from custos.policy import Policy, Verdict
from policies import store

by_rule = verdicts.cited


@dataclass
class Asked:
    """What Cedar or OPA said of a call. It is asked early, so that no lock waits for it."""

    args_hash: str
    prejudged: verdicts.Prejudged


@dataclass
class Judgement:
    policy: Policy
    verdict: Verdict

    def runs(self, tool: str, args: dict[str, Any]) -> bool:
        return holds.runs_as(self.verdict, tool, args)


class _EditState(State):
    def __init__(self, approval: Approval, policy: Policy) -> None:
        self.actor, self.policy, self._agent_pk = Actor(approval.agent.name), policy, approval.agent_id

    def session(self, key: str) -> Session:
        return sessions.read_one(self._agent_pk, key)


def ask(approval: Approval, call: Call, policy: Policy) -> Asked:
    return Asked(approval.args_hash, verdicts.prejudge(_EditState(approval, policy), policy, call))


def judge(approval: Approval, call: Call, asked: Asked | None) -> Judgement | None:
    """Return the verdict on an edited call, or None if its agent has no policy."""
    if (policy := store.current(approval.agent.policy)) is None:
        return None
    state = _EditState(approval, policy)
    done = asked.prejudged if asked and asked.args_hash == approval.args_hash else None
    _, session = verdicts.session_of(state, call, time.time())
    return Judgement(policy, verdicts.by_policy(state, policy, call, session.level, done))
