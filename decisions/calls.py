"""Deciding a call: the policy's verdict, what only the server knows, the record and the answer."""

import time
from functools import partial

from approvals import holding
from custos import reporting
from custos.call import Call, Taint
from custos.errors import Conflict
from custos.evidence.signing import Signer
from custos.policy import Policy, Verdict, decide
from custos.reporting import Answer
from custos_base import encryption
from decisions import definitions
from decisions.batch_state import Books, Decided, Kept
from decisions.callers import Caller
from decisions.operations import LARGE_BYTES, Operation, Prejudged
from policies import store
from policies.inputs import KeptInput


def check_call(books: Books, caller: Caller, operation: Operation) -> Answer:
    taint = books.taint(caller, operation.body.session)
    if _sent_aside(caller, operation, taint):
        return {}
    verdict, _, _ = _judge(books, caller, operation, taint)
    return reporting.check_answer(verdict, caller.policy)


def decide_call(books: Books, caller: Caller, operation: Operation) -> Answer:
    call: Call = operation.body
    salt = encryption.salt_for(caller.name, operation.id)
    signer = books.token_signer if call.token else None
    if earlier := books.calls.get((caller.pk, operation.id)):
        if earlier.content != operation.content:
            raise Conflict("this id was already used for a different call", code="id_reused")
        return _answer(caller, call, earlier.kept, salt, signer, None)

    taint = books.taint(caller, call.session)
    if _sent_aside(caller, operation, taint):
        return {}
    policy = caller.policy
    verdict, overruled, changes = _judge(books, caller, operation, taint)
    grant, comment = None, b""
    if policy and verdict.decision == "needs_approval":
        screened = holding.screen(
            caller.agent,
            call,
            verdict,
            policy=policy,
            taint=taint,
            grantable=not changes,
            sent=operation.args,
        )
        verdict, overruled, grant = screened.verdict, screened.overruled or overruled, screened.grant
        if screened.comment:
            comment = encryption.encrypt(screened.comment.encode(), context=_context(caller, call))

    event = reporting.decision_event(
        call,
        operation.args,
        verdict,
        policy=policy,
        actor=caller.actor,
        taint=taint,
        salt=salt,
        point="server",
    )
    if overruled:
        event["overruled"] = overruled
    if grant:
        event["grant"] = grant
    books.events.append(event)
    trace_id = event["trace_id"]
    answer = reporting.verdict_answer(verdict, policy)
    kept = Kept(answer, trace_id, event["span_id"], time.time(), taint, verdict.rewritten, comment)
    decided = books.calls[caller.pk, operation.id] = Decided(None, operation.content, kept)

    if policy and verdict.decision == "needs_approval":
        kept.offers = definitions.offers(caller, call, verdict.tool)
        decided.approval_id = holding.hold(
            caller.agent,
            call,
            verdict,
            policy=policy,
            taint=taint,
            trace_id=trace_id,
            key_id=caller.key_id,
            definition_diff=changes,
            sent=operation.args,
        ).pk
    if verdict.counted and verdict.decision != "deny":
        books.count(caller, verdict.tool)
    if verdict.taints and verdict.decision == "allow" and taint == "clean" and call.session:
        books.raise_taint(
            caller, call.session, level="low", source=f"output of {verdict.tool}", trace_id=trace_id
        )
    if caller.keeps_inputs:
        books.inputs.append(KeptInput(caller.policy_name, caller.name, call, taint))
    return _answer(caller, call, kept, salt, signer, verdict)


def _sent_aside(caller: Caller, operation: Operation, taint: Taint) -> bool:
    """Another engine, or megabytes of arguments, would hold up everyone who shares this transaction."""
    policy, done = caller.policy, operation.prejudged
    if policy is None or caller.paused or (policy.engine == "native" and operation.size <= LARGE_BYTES):
        return False
    if done and (done.policy_hash, done.taint) == (policy.hash, taint):
        return False
    operation.detour = partial(_prejudge, caller, policy, operation, taint)
    return True


def _prejudge(caller: Caller, policy: Policy, operation: Operation, taint: Taint) -> None:
    asked = policy.ask(operation.body, caller.actor)
    verdict = decide(policy, operation.body, actor=caller.actor, taint=taint, asked=asked)
    operation.prejudged = Prejudged(policy.hash, taint, asked, verdict)


def _judge(books: Books, caller: Caller, operation: Operation, taint: Taint) -> tuple[Verdict, str, str]:
    """The verdict, the name of what overruled the policy if anything did, and a changed tool's diff."""
    call, policy, done = operation.body, caller.policy, operation.prejudged
    if caller.paused:
        return _denial(call, "an admin has paused this agent"), "paused", ""
    if policy is None:
        return _denial(call, f"the policy {caller.policy_name} has not been published"), "no_policy", ""
    if done and done.policy_hash != policy.hash:
        done = None
    if done and not done.verdict.counted:
        verdict = done.verdict
    else:
        recent = partial(books.recent, caller) if policy.has_rate_limits else None
        verdict = decide(
            policy, call, actor=caller.actor, taint=taint, recent=recent, asked=done and done.asked
        )
    if (
        (call.definition or caller.has_changed_tools)
        and verdict.decision != "deny"
        and policy.mode != "shadow"
    ):
        return definitions.hold_if_changed(books, caller, policy, call, verdict)
    return verdict, "", ""


def _denial(call: Call, reason: str) -> Verdict:
    return Verdict(
        decision="deny", rule="", reason=reason, tool=call.tool, args=call.args, risk=call.risk or "high"
    )


def _context(caller: Caller, call: Call) -> str:
    return f"answer\0{caller.name}\0{call.id}"


def _answer(
    caller: Caller, call: Call, kept: Kept, salt: bytes, signer: Signer | None, verdict: Verdict | None
) -> Answer:
    """The same for the first request, which has its `verdict`, and for every repeat."""
    answer = {"id": call.id, **kept.answer, "trace_id": kept.trace_id, "salt": salt.hex()}
    if kept.comment:
        answer["reason"] += f": {encryption.decrypt(kept.comment, context=_context(caller, call)).decode()}"
    if answer["decision"] != "allow":
        return answer
    tool, args = call.tool, call.args
    if kept.rewritten:
        # Arguments are not stored, but a repeat brings them, and that version rewrites them the same way.
        verdict = verdict or decide(
            store.by_hash(answer["policy_hash"]), call, actor=caller.actor, taint=kept.taint
        )
        tool, args = answer["tool"], answer["args"] = verdict.tool, verdict.args
    if signer and "advised" not in answer:
        answer["token"] = reporting.release_token(
            signer, tool=tool, args=args, trace_id=kept.trace_id, span_id=kept.span_id, at=kept.at
        )
    return answer
