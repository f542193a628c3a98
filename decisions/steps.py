"""What an agent may do about a call once it is decided, and about its session."""

from functools import partial

from approvals import release
from approvals import status as approval_status
from custos import reporting
from custos.errors import Conflict, NotFound
from custos.evidence.records import new_id
from custos.reporting import Answer
from custos_base import encryption
from decisions import definitions
from decisions.batch_state import Books, Decided
from decisions.callers import Caller
from decisions.operations import Operation
from ledger import receipts


def _own_call(books: Books, caller: Caller, operation: Operation) -> Decided:
    """Another agent's call looks like a missing one."""
    if (call := books.calls.get((caller.pk, operation.id))) is None:
        raise NotFound("there is no call with this id")
    return call


def _held_call(books: Books, caller: Caller, operation: Operation) -> Decided:
    call = _own_call(books, caller, operation)
    if call.approval_id is None:
        raise Conflict(f"the call was not held: it was {_status(books, caller, operation)[0]} at once")
    books.record_events()
    return call


def _status(books: Books, caller: Caller, operation: Operation) -> tuple[str, str]:
    call = _own_call(books, caller, operation)
    answer = call.kept.answer
    if call.approval_id is None:
        return "allowed" if answer["decision"] == "allow" else "denied", answer["reason"]
    held = approval_status.of([call.approval_id])[call.approval_id]
    if held.status == "expired":
        # Told from the deadline alone, it would not be on the ledger, and a clock set back would revive it.
        books.record_events()
        release.record_expiry(caller.agent, operation.id)
        held = approval_status.of([call.approval_id])[call.approval_id]
    return held.status, held.reason or answer["reason"]


def status(books: Books, caller: Caller, operation: Operation) -> Answer:
    call = _own_call(books, caller, operation)
    now, reason = _status(books, caller, operation)
    if now == "pending" and operation.body.wait > 0:
        operation.parked_on = call.approval_id
    first = {name: call.kept.answer[name] for name in ("decision", "rule", "policy_hash")}
    return {"id": operation.id, "status": now, "reason": reason, **first}


def claim(books: Books, caller: Caller, operation: Operation) -> Answer:
    kept, signer = _held_call(books, caller, operation).kept, books.token_signer
    if caller.policy and caller.policy.engine != "native" and operation.found is None:
        return operation.look_up(lambda: [release.ask(caller.agent, operation.id)])
    asked = operation.found[0] if operation.found else None
    released = release.claim(
        caller.agent,
        operation.id,
        claimant=operation.body.claimant,
        asked=asked,
        redefined=partial(definitions.changed_since, caller, kept.offers),
    )
    books.forget_taint()
    tool, args = released.tool, released.args
    return {
        "id": operation.id,
        "tool": tool,
        "args": args,
        "edited": released.edited,
        "reason": released.comment,
        "token": reporting.release_token(
            signer, tool=tool, args=args, trace_id=kept.trace_id, span_id=kept.span_id, at=released.at
        ),
        **reporting.output_handling(released.verdict),
    }


def cancel(books: Books, caller: Caller, operation: Operation) -> Answer:
    _held_call(books, caller, operation)
    release.cancel(caller.agent, operation.id)
    return {"id": operation.id, "status": "cancelled"}


def outcome(books: Books, caller: Caller, operation: Operation) -> Answer:
    call, reported = _own_call(books, caller, operation), operation.body
    if (now := _status(books, caller, operation)[0]) not in ("allowed", "claimed"):
        raise Conflict(f"only a released call has an outcome, and this one is {now}")
    mark = f"{reported.leg} {reported.status}"
    last_leg = int(call.outcome.split()[0]) if call.outcome else -1
    if reported.leg == last_leg and mark != call.outcome:
        raise Conflict("another outcome is already recorded for this call")
    if reported.leg > last_leg:
        salt = encryption.salt_for(caller.name, operation.id)
        books.events.append(
            reporting.outcome_event(
                reported, actor_id=caller.name, call_id=operation.id, trace_id=call.kept.trace_id, salt=salt
            )
        )
        books.finish(call, mark)
    return {}


def receipt(books: Books, caller: Caller, operation: Operation) -> Answer:
    _own_call(books, caller, operation)
    return operation.found or operation.look_up(lambda: receipts.for_call(caller.name, operation.id))


def taint(books: Books, caller: Caller, operation: Operation) -> Answer:
    report = operation.body
    report.id = report.id or new_id()  # Drawn once, as a batch may be settled a second time.
    level = books.raise_taint(
        caller,
        operation.id,
        level=report.level,
        source=report.source,
        suspicious=report.suspicious,
        report_id=report.id,
    )
    return {"level": level}


def whoami(books: Books, caller: Caller, operation: Operation) -> Answer:
    policy_hash = caller.policy.hash if caller.policy else ""
    return {
        "name": caller.name,
        "policy": caller.policy_name,
        "policy_hash": policy_hash,
        "paused": caller.paused,
    }
