"""Says in words what a call does, and which part of it was the reason for the policy's answer."""

from custos.call import Actor, Call, Taint
from custos.policy.deciding import ruling_on_effects
from custos.policy.policy import Policy
from custos.shell import Effect, describe

_MAX_TRIED = 200


def reason_effects(
    policy: Policy, call: Call, taint: Taint = "clean", actor: Actor | None = None
) -> list[Effect]:
    """Returns the effects of which each would, alone, be held or denied by the rule that holds the call."""
    if not any(path[0] == "effects" for path in policy.paths_read):
        return []

    def answer(*effects: Effect) -> tuple[str, str]:
        ruling = ruling_on_effects(policy, call, effects, actor=actor or Actor("agent"), taint=taint)
        return ruling.decision, ruling.rule

    effects = policy.effects(call)
    whole = answer(*effects)
    if whole[0] == "allow" or whole == answer():
        return []
    return [effect for effect in effects[:_MAX_TRIED] if answer(effect) == whole]


def explain_call(policy: Policy, call: Call, taint: Taint = "clean", actor: Actor | None = None) -> list[str]:
    """Returns lines for a person or the model. They quote the call, so they are never recorded."""
    return describe(policy.effects(call), reason_effects(policy, call, taint, actor))
