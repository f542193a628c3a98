"""Before a call is held: answer at once what needs no person, or has none to ask."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from custos.call import Call
from custos.lifecycle import fingerprints
from custos.lifecycle.state import State
from custos.lifecycle.verdicts import Judgement
from custos.protocol.records import Overruled

if TYPE_CHECKING:
    from custos.policy.model import ApprovalTerms
    from custos.policy.policy import Policy

MAX_PENDING_BYTES = 256 * 2**20


class Screened(Struct):
    terms: ApprovalTerms
    #: Equal for the same call in the same session.
    fingerprint: str
    #: The call's entry in its session's `approved_rules`, if a yes to it lasts.
    lasting: str = ""
    assignee: str = ""
    grant: int | None = None
    #: A rejection's comment, which goes into the answer and never on the ledger.
    comment: str = ""


def screen(
    state: State, policy: Policy, call: Call, sent: bytes, judgement: Judgement, now: float
) -> Screened:
    """Overrule the hold in `judgement` if something settles it already. `sent` is `canonical(call.args)`."""
    verdict = judgement.verdict
    terms = verdict.approval or policy.approval
    found = Screened(terms, fingerprints.of_rejection(state, call, verdict, sent))

    def overrule(why: Overruled, reason: str) -> Screened:
        verdict.decision, verdict.approval, verdict.reason = why.decision, None, reason
        judgement.overruled = why
        return found

    if found.fingerprint and (comment := state.rejection(found.fingerprint)) is not None:
        found.comment = comment
        return overrule(Overruled.REFUSED_BEFORE, "a reviewer denied this call earlier in the session")
    # A caller that restricts a call asks for a person, and an earlier yes would answer in that one's place.
    if terms.lasts == "until_new_content" and verdict.rule and call.session and not call.restrict:
        found.lasting = f"{policy.hash[-16:]} {verdict.rule}"
        if found.lasting in judgement.session.approved_rules:
            return overrule(Overruled.APPROVED_BEFORE, "the user has approved such calls in this session")
    if terms.permits_grants:
        covering = [
            fingerprints.of_grant(state.blind, state.agent_key, policy, call, verdict, *scope)
            for scope in fingerprints.grant_scopes(verdict).items()
        ]
        found.grant = state.grant(covering, judgement.session.level)
        if found.grant:
            return overrule(Overruled.GRANT, f"a reviewer allowed such calls (grant {found.grant})")
    count, size = state.pending(now)
    if count >= state.max_pending or size >= MAX_PENDING_BYTES:
        excess = f"{count} calls" if count >= state.max_pending else f"{MAX_PENDING_BYTES >> 20} MiB of calls"
        reason = f"too many pending calls: this agent already has {excess} waiting for review"
        return overrule(Overruled.FLOOD, reason)
    if terms.by == "user" and not call.can_ask:
        if (assignee := state.assignee(call)) is None:
            who = "its user has no account" if call.user else "it names no user, and its agent has no owner"
            return overrule(Overruled.NO_USER, f"the call's user must approve it, but {who}")
        found.assignee = assignee
    return found
