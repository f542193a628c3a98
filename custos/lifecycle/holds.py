"""The steps of a held call: it is opened, answered, and then claimed, cancelled or left to expire."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from custos.call import Call
from custos.errors import Conflict, NotFound
from custos.evidence.tokens import issue_token
from custos.lifecycle import counters, events, limits, taint, verdicts
from custos.lifecycle.events import approval_event
from custos.lifecycle.state import OPEN, FirstAnswer, Hold, KeptCall, NewHold, SessionChange, State, Step
from custos.lifecycle.verdicts import Judgement, Prejudged
from custos.policy.model import Verdict
from custos.protocol.answers import Answered, CallStatus, Cancelled, HoldStatus, Released, Status
from custos.protocol.canonical import canonical, sha256, sorted_json

if TYPE_CHECKING:
    from custos.lifecycle.screening import Screened
    from custos.protocol.records import DecisionRecord

#: An approval can be claimed until its card's deadline, and for at least this long.
CLAIM_SECONDS = 300
#: A claimant whose answer was lost may repeat its claim this long. Then the arguments are erased.
REPEAT_SECONDS = 300
ENDED = ("rejected", "denied", "expired", "cancelled")
EXPIRY = {"pending": "no reviewer decided in time", "approved": "approved, but not claimed in time"}
#: The reviewers that the ledger names for a local gate's callback, and for a user whose id is not known.
CALLBACK, SOME_USER = "(on_approve)", "(user)"


def new_hold(
    state: State,
    call: Call,
    sent: bytes,
    judgement: Judgement,
    screened: Screened,
    decision: DecisionRecord,
    first: FirstAnswer,
) -> NewHold:
    """Return the hold that follows a decision, and note in its `first` answer what a claim will need."""
    verdict, terms = judgement.verdict, screened.terms
    in_client = terms.by == "user" and call.can_ask
    first.offers = state.definition_offers(call, verdict.tool)
    first.reads, first.lasting = judgement.session.reads, screened.lasting
    if in_client:
        first.answer.ask, first.answer.scan, first.answer.trusted = True, verdict.taints, verdict.trusted
        if judgement.shares:
            first.shares = state.encrypt(counters.pack(judgement.shares), f"shares {call.id}")
    hold = Hold(
        agent=state.actor.id,
        call_id=call.id or "",
        trace_id=decision.trace_id,
        tool=verdict.tool,
        args_hash=decision.final_args_hash,
        status="pending",
        expires_at=first.at + terms.timeout,
        by="client" if in_client else terms.by,
        session=call.session or "",
        user=call.user.id if call.user else "",
    )
    return NewHold(
        hold=hold,
        call=call,
        verdict=verdict,
        terms=terms,
        taint=judgement.session.level,
        size=0 if in_client else len(sent) + len(sorted_json(call.context or "")),
        # A user who said no at a prompt may say yes at the next, and has no page on which to lift a no.
        fingerprint="" if in_client else screened.fingerprint,
        assignee=screened.assignee,
        definition_diff=judgement.definition_diff,
        shares=judgement.shares,
    )


def own_call(state: State, call_id: str) -> KeptCall:
    """Return the agent's call. Another agent's looks like a missing one."""
    if (call := state.call(call_id)) is None:
        raise NotFound("there is no call with this id")
    return call


def end(hold: Hold, status: HoldStatus, ending: str, action: str, now: float) -> Step:
    """Settle a call that will not run. An approver's comment would only mislead its agent now."""
    hold = replace(hold, status=status, ending=ending, comment="")
    return Step(too_late(hold), (approval_event(hold, action, now),), hold=hold)


def expire(hold: Hold, now: float) -> Step | None:
    """End a hold whose deadline has passed. Every step starts here, so deadlines need no worker."""
    if hold.status in OPEN and hold.expires_at <= now:
        return end(hold, "expired", EXPIRY[hold.status], "expire", now)
    return None


def claim_deadline(card_deadline: float, now: float) -> float:
    return max(card_deadline, now + CLAIM_SECONDS)


def decided_by(by: str, approved: bool) -> str:
    """Return what an agent is told of a decision that came with no comment. `by` is a `Hold.by`."""
    return f"{'approved' if approved else 'denied'} by {'a reviewer' if by == 'reviewer' else 'the user'}"


def too_late(hold: Hold) -> Conflict:
    """Return what an agent is told when its call is not in the status that it asked for."""
    ending = f": {hold.ending}" if hold.status in ENDED else ""
    return Conflict(f"the call is {hold.status}{ending}", code=hold.status)


def status(state: State, call_id: str, now: float) -> Step:
    call = own_call(state, call_id)
    hold = state.hold(call)
    # Told from the deadline alone, an expiry would not be on the ledger, and a clock could undo it.
    step = (hold and expire(hold, now)) or Step(None)
    step.answer = _status(call, step.hold or hold, now)
    return step


def _status(call: KeptCall, hold: Hold | None, now: float) -> CallStatus:
    first = call.first.answer
    found: Status = "allowed" if first.decision == "allow" else "denied"
    told = CallStatus(
        call.id, found, first.reason, first.decision, first.rule, first.policy_hash, call.first.trace_id
    )
    if hold:
        told.status, told.reason, told.tool = (
            hold.status,
            hold.comment or hold.ending or first.reason,
            hold.tool,
        )
        told.timeout = round(hold.expires_at - now, 3) if hold.status in OPEN else 0
    return told


def cancel(state: State, call_id: str, now: float) -> Step:
    _, hold = _held(state, call_id)
    if hold.status not in OPEN:
        raise too_late(hold)
    if expired := expire(hold, now):
        return expired
    step = end(hold, "cancelled", "cancelled by the agent", "cancel", now)
    step.answer = Cancelled(call_id, "cancelled")
    return step


def vote(state: State, call_id: str, approved: bool, now: float) -> Step:
    """Record what a local gate's callback said, and answer with the call's status."""
    call, hold = _held(state, call_id)
    if hold.status != "pending" or hold.expires_at <= now:
        return status(state, call_id, now)
    step = _voted(hold, approved, CALLBACK, now)
    step.answer = _status(call, step.hold, now)
    return step


def answer(state: State, call_id: str, approved: bool, now: float) -> Step:
    """Record what the client's user said at its prompt. A yes is also the claim.

    The client reports what has happened, so a yes is recorded even if the call has expired meanwhile.
    """
    call, hold = _held(state, call_id)
    if hold.by != "client":
        raise Conflict("this call was not put to the client's user", code="not_asked")
    first, step = call.first, Step(None)
    if hold.status in ("pending", "expired"):
        step = _voted(hold, approved, hold.user or SOME_USER, now, reported_by="client")
        if approved and step.hold:
            key = taint.session_key(hold.session, hold.user)
            verdict = Verdict("allow", "", "", hold.tool, {}, taints=bool(first.answer.scan))
            shares = counters.unpack(state.decrypt(first.shares, f"shares {call_id}")) if first.shares else ()
            judgement = Judgement(verdict, key, taint.current(state, key, now), shares)
            _release(state, step, step.hold, first, judgement, "", now)
    elif hold.status != ("claimed" if approved else "rejected"):
        raise too_late(hold)
    told = first.answer
    step.answer = Answered(
        call_id,
        "claimed" if approved else "rejected",
        hold.tool,
        told.rule,
        hold.trace_id,
        bool(told.scan),
        bool(told.trusted),
        state.redaction,
    )
    return step


def claim(
    state: State, call_id: str, claimant: str | None, now: float, done: Prejudged | None = None
) -> Step:
    """Release an approved call, once, if it is still what the policy of the moment would hold or allow."""
    call, hold = _held(state, call_id)
    if expired := expire(hold, now):
        return expired
    who = state.blind(claimant.encode()) if claimant else ""
    repeat = hold.status == "claimed" and bool(who) and who == hold.claimant and hold.expires_at > now
    if hold.status != "approved" and not repeat:
        raise too_late(hold)
    if state.paused:
        raise Conflict("the agent is paused, so nothing is released", code="paused")
    held, revoked = state.held_call(hold), state.key_revoked(hold)
    if repeat:
        if held is None or revoked:
            raise too_late(hold)
        return Step(_released(state, call, hold, held[1], state.claimed_verdict(hold)))
    if revoked:
        return end(hold, "denied", "the key that made it has been revoked", "claim", now)
    if held is None:
        return end(hold, "denied", "its stored arguments are damaged; ask again", "claim", now)
    if state.may_be_rolled_back():
        why = "the database may be from an older backup, so nothing is released until that is settled"
        raise Conflict(why, code="restored")
    if (policy := state.policy) is None:
        return end(hold, "denied", "the agent has no policy", "claim", now)
    (asked, args), first = held, call.first
    if not set(state.definition_offers(asked, hold.tool)).issubset(first.offers):
        return end(hold, "denied", "its tool's definition changed after it was held; ask again", "claim", now)
    reserved = state.held_shares(hold) if policy.has_counters else ()
    session = verdicts.session_of(state, asked, now)
    judgement = verdicts.with_counts(state, policy, asked, now, done, session, reserved)
    verdict = judgement.verdict
    objection = _objection(state, hold, args, verdict)
    if not objection and verdict.advised is None:
        objection = limits.unapproved(judgement.shares, reserved)
    if objection:
        return end(hold, "denied", objection, "claim", now)
    verdict.tool = hold.tool
    step = Step(None, claimed=verdict)
    if judgement.if_ok != first.if_ok:  # An edit or a new version has changed what the call is.
        step.call = replace(call, first=replace(first, if_ok=judgement.if_ok))
    values = None
    if hold.edited and policy.records_values:
        values = events.recorded(
            policy, verdict, verdicts.facts_of(state, policy, asked, verdict, session[1].level)
        )
    hold = _release(state, step, hold, first, judgement, who, now, recorded=values)
    step.answer = _released(state, call, hold, args, verdict)
    return step


def runs_as(verdict: Verdict, tool: str, args: dict[str, Any]) -> bool:
    """Whether the policy would let exactly this run, and not some rewriting of it."""
    if verdict.advised is not None:  # Shadow mode rewrites nothing.
        return True
    return verdict.tool == tool and (verdict.args is args or canonical(verdict.args) == canonical(args))


def token(state: State, first: FirstAnswer, tool: str, args: bytes, at: float) -> str:
    """Return the token of a release. `args` are the canonical bytes of what may run."""
    return issue_token(
        state.token_signer,
        trace_id=first.trace_id,
        span_id=first.span_id,
        tool=tool,
        args_hash=sha256(args),
        at=at,
    )


def _held(state: State, call_id: str) -> tuple[KeptCall, Hold]:
    call = own_call(state, call_id)
    if (hold := state.hold(call)) is None:
        verb = "allowed" if call.first.answer.decision == "allow" else "denied"
        raise Conflict(f"the call was not held: it was {verb} at once")
    return call, hold


def _voted(hold: Hold, approved: bool, reviewer: str, now: float, **fields: Any) -> Step:
    hold = replace(hold, status="approved" if approved else "rejected", ending=decided_by(hold.by, approved))
    if approved:
        hold.expires_at = claim_deadline(hold.expires_at, now)
    choice = "approve" if approved else "deny"
    event = approval_event(hold, "vote", now, reviewer=reviewer, vote=choice, quorum=1, **fields)
    return Step(None, (event,), hold=hold)


def _objection(state: State, hold: Hold, args: dict[str, Any], verdict: Verdict) -> str:
    if verdict.decision == "deny":
        return f"it is now refused by {verdicts.cited(verdict)}"
    if not runs_as(verdict, hold.tool, args):
        return "the policy now rewrites it to something that no reviewer saw"
    terms = verdict.approval
    # A reviewer's approval of a changed tool stands for its user's too; a user's never for a reviewer's.
    if terms and ((hold.by, terms.by) == ("user", "reviewer") or state.approvals(hold, terms) < terms.quorum):
        return f"it now needs a stricter approval than it got, under {verdicts.cited(verdict)}"
    return ""


def _release(
    state: State,
    step: Step,
    hold: Hold,
    first: FirstAnswer,
    judgement: Judgement,
    claimant: str,
    now: float,
    **fields: Any,
) -> Hold:
    step.hold = hold = replace(hold, status="claimed", claimant=claimant, expires_at=now + REPEAT_SECONDS)
    step.records += (approval_event(hold, "claim", now, **fields),)
    session = judgement.session
    if first.lasting and session.reads == first.reads and not hold.edited:
        approved = tuple(dict.fromkeys((*session.approved_rules, first.lasting)))
        after = replace(session, approved_rules=approved, changed_at=now)
        step.session = SessionChange(judgement.session_key, session, after)
    verdicts.release(state, step, judgement, hold.trace_id, now)
    return hold


def _released(state: State, call: KeptCall, hold: Hold, args: dict[str, Any], verdict: Verdict) -> Released:
    signed = token(state, call.first, hold.tool, canonical(args), hold.expires_at - REPEAT_SECONDS)
    return Released(
        call.id,
        hold.tool,
        args,
        hold.edited,
        hold.comment,
        signed,
        verdict.taints,
        verdict.trusted,
        state.redaction,
    )
