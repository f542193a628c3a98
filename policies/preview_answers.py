"""What a verdict does to a recorded call, in the form that a preview compares."""

from typing import NamedTuple

from custos.call import Decision
from custos.policy import ApprovalTerms, Verdict
from custos.protocol.canonical import canonical, salted
from custos_base import encryption
from policies.recorded_calls import RecordedCall


class Answer(NamedTuple):
    """All that a verdict does to a call. In shadow mode `decision` is the advice."""

    decision: Decision
    rule: str
    #: What would run.
    tool: str
    #: The salted hash of the arguments that it would get. If that is unknown, the rewrites as text.
    args: str
    #: Whether its output would taint the session. None if that depends on arguments that are not kept.
    taints: bool | None
    approval: ApprovalTerms | None = None
    #: The limit that denies or holds it.
    limit: str = ""

    @property
    def knows_args(self) -> bool:
        return self.args.startswith("hmac-")

    @classmethod
    def refusal(cls, call: RecordedCall) -> "Answer":
        return cls("deny", "", call.tool, call.args_hash, False)

    @classmethod
    def recorded(cls, call: RecordedCall, taints: bool | None) -> "Answer":
        decision: Decision = "needs_approval" if call.overruled else call.decision
        return cls(
            decision, call.policy.rule, call.final_tool, call.final_args_hash, taints, None, call.limit or ""
        )


def final_args_hash(call: RecordedCall, verdict: Verdict) -> str:
    if not verdict.rewritten:
        return call.args_hash
    return salted(
        encryption.salt_for(call.actor.id, call.call_id, call.salt_version), canonical(verdict.args)
    )


def answer_of(verdict: Verdict, args: str) -> Answer:
    decision = verdict.advised if verdict.advised and verdict.decision == "allow" else verdict.decision
    return Answer(decision, verdict.rule, verdict.tool, args, verdict.taints, None, verdict.limit)


def agreed(answers: list[Answer | None]) -> Answer | None:
    """Return the answer if all of these do the same to a call, by whichever rule."""
    if len(answers) == 1:
        return answers[0]
    effects = {one and ("deny" if one.decision == "deny" else one._replace(rule="")) for one in answers}
    return answers[0] if len(effects) == 1 else None
