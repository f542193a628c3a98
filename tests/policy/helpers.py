import pytest

from custos.call import Actor, Call
from custos.policy import PolicyError, decide, load_policy, policy_from_dict

AGENT = Actor("agent")
UNJUDGEABLE = "unjudgeable"


def judge(policy, tool="t", args=None, *, taint="clean", actor=AGENT, **fields):
    policy = load_policy(policy) if isinstance(policy, str | bytes) else policy
    call = Call(tool, args or {}, **fields)
    return decide(policy, call, actor=actor, taint=taint, asked=policy.ask(call, actor))


def one_rule(when, decision, default="deny"):
    return policy_from_dict({"default": default, "rules": [{"id": "r", "when": when, "decision": decision}]})


def truth(when, args=None, **fields):
    """A rule that holds calls shows all three truths: it holds, lets through, or denies."""
    verdict = judge(one_rule(when, "needs_approval", "allow"), args=args, **fields)
    assert verdict.rule == ("" if verdict.decision == "allow" else "r"), verdict.reason
    return {"needs_approval": True, "allow": False, "deny": UNJUDGEABLE}[verdict.decision]


def problems(source, **options):
    with pytest.raises(PolicyError) as refusal:
        load_policy(source, **options)
    return refusal.value.problems
