"""Judging a reviewer's edit of a held call, under the policy and the taint of the moment."""

from dataclasses import dataclass
from typing import Any

from accounts.models import Agent
from approvals.models import Approval
from custos.call import Call
from custos.lifecycle import holds, usage, verdicts
from custos.policy import Policy, Verdict
from policies import counters, store
from policies.counters import CountedState

by_rule = verdicts.cited


@dataclass
class Asked:
    """What Cedar or OPA said of a call. It is asked early, so that no lock waits for it."""

    args_hash: str
    prejudged: verdicts.Prejudged


@dataclass
class JudgedEdit:
    policy: Policy
    verdict: Verdict

    def runs(self, tool: str, args: dict[str, Any]) -> bool:
        return holds.runs_as(self.verdict, tool, args)


def ask(approval: Approval, call: Call, policy: Policy) -> Asked:
    return Asked(approval.args_hash, verdicts.prejudge(CountedState(approval.agent, policy), policy, call))


def lock_counters(agent_pk: int) -> Policy | None:
    """Lock an agent's counters for an edit, and return its policy. Do this before locking the card."""
    policy = store.current(Agent.objects.select_for_update(no_key=True).get(pk=agent_pk).policy)
    counters.lock_shared([policy] if policy else [])
    return policy


def judge(approval: Approval, call: Call, asked: Asked | None) -> JudgedEdit | None:
    """Return the verdict on an edited call, or None if its agent has no policy.

    The call's shares in its limits become the edit's, so the caller must roll back an edit that it refuses.
    """
    if (policy := store.current(approval.agent.policy)) is None:
        return None
    if policy.has_counters:
        lock_counters(approval.agent_id)
    state, hold = CountedState(approval.agent, policy), str(approval.pk)
    done = asked.prejudged if asked and asked.args_hash == approval.args_hash else None
    session = verdicts.session_of(state, call, state.now)
    found = verdicts.with_counts(state, policy, call, state.now, done, session, state.counters.held_by(hold))
    state.counters.give_back(hold)
    state.counters.hold(hold, found.shares)
    return JudgedEdit(policy, found.verdict)


def limits_used(approval: Approval) -> list[usage.Usage]:
    """Return how much is used of each limit that an open call counts in. Those that it passes come first."""
    if not (shares := counters.now().held_by(str(approval.pk))):
        return []
    state = CountedState(approval.agent, store.current(approval.agent.policy))
    return usage.of_shares(state, shares, state.now, counted=True)
