"""What a batch does with each operation of the agent API: mostly, one step of the lifecycle."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings

from approvals import payloads
from approvals.models import Approval, State
from custos.call import User
from custos.errors import Conflict, ServerBusy
from custos.evidence.records import new_id
from custos.lifecycle import calls, holds, taint, verdicts
from custos.policy import Policy
from custos.protocol.answers import ChangedTools, Identity
from custos.tools.screening import always_denied
from decisions import definitions, refused_outcomes
from decisions.agent_state import AgentState
from decisions.operations import LARGE_BYTES, Operation
from ledger import receipts
from policies.inputs import KeptInput


def _judged_aside(state: AgentState, operation: Operation) -> bool:
    """Another engine, or megabytes of arguments, would hold up everyone who shares this transaction."""
    policy, done = state.policy, operation.prejudged
    if policy is None or state.paused or (policy.engine == "native" and operation.size <= LARGE_BYTES):
        return False
    level = verdicts.session_of(state, operation.body, state.batch.now)[1].level
    if done and (done.policy_hash, done.taint) == (policy.hash, level):
        return False
    operation.prejudge(partial(verdicts.prejudge, state, policy, operation.body, level))
    return True


def _require_history(state: AgentState, operation: Operation) -> None:
    if (
        state.policy
        and state.policy.remembered
        and refused_outcomes.overtakes(operation.key, operation.arrived)
    ):
        raise ServerBusy("an earlier call's outcome was not recorded; send that again first")


def _check(state: AgentState, operation: Operation) -> Any:
    if state.is_personal:
        operation.body.user = state.person
    if _judged_aside(state, operation):
        return None
    return calls.check(state, operation.body, state.batch.now, operation.prejudged).answer


def _call(state: AgentState, operation: Operation) -> Any:
    if state.is_personal:
        operation.body.user = state.person
    _require_history(state, operation)
    if state.call(operation.id) is None and _judged_aside(state, operation):
        return None
    step = calls.decide(state, operation.submitted, state.batch.now, operation.prejudged)
    answer = state.commit(step)
    if step.call and state.keeps_inputs:
        state.batch.inputs.append(
            KeptInput(state.policy_name, state.name, operation.body, step.call.first.taint)
        )
    if answer.decision == "needs_approval" and not answer.ask:
        answer.url = _card_url(state, operation)
    return answer


def _card_url(state: AgentState, operation: Operation) -> str:
    card = Approval(pk=holds.own_call(state, operation.id).hold_row)
    return settings.CUSTOS_PUBLIC_URL.rstrip("/") + card.get_absolute_url()


def _status(state: AgentState, operation: Operation) -> Any:
    answer = state.commit(holds.status(state, operation.id, state.batch.now))
    if answer.status == "pending" and not holds.own_call(state, operation.id).first.answer.ask:
        answer.url = _card_url(state, operation)
    if answer.status == "pending" and operation.body.wait > 0:
        operation.parked_on = holds.own_call(state, operation.id).hold_row
    return answer


def _claim(state: AgentState, operation: Operation) -> Any:
    _require_history(state, operation)
    policy, done = state.policy, operation.prejudged
    hold_row = holds.own_call(state, operation.id).hold_row
    if policy and policy.engine != "native" and (done is None or done.policy_hash != policy.hash):
        person = state.person if state.is_personal else None
        return operation.prejudge(partial(_ask_about_claim, state, policy, hold_row, person))
    return state.commit(holds.claim(state, operation.id, operation.body.claimant, state.batch.now, done))


def _ask_about_claim(
    state: AgentState, policy: Policy, hold_row: int | None, person: User | None
) -> verdicts.Prejudged:
    """Ask Cedar or OPA about an approved call. Its arguments can no longer be edited."""
    try:
        for approval in Approval.objects.filter(pk=hold_row or 0, status=State.APPROVED):
            call = payloads.held(approval).call
            call.user = person or call.user
            return verdicts.prejudge(state, policy, call)
    except Conflict:  # The claim says why.
        pass
    return verdicts.Prejudged(policy.hash, None)


def _answer(state: AgentState, operation: Operation) -> Any:
    return state.commit(holds.answer(state, operation.id, operation.body.approved, state.batch.now))


def _cancel(state: AgentState, operation: Operation) -> Any:
    return state.commit(holds.cancel(state, operation.id, state.batch.now))


def _outcome(state: AgentState, operation: Operation) -> Any:
    refused_outcomes.forget(operation.key, operation.id)
    return state.commit(calls.finish(state, operation.id, operation.body, state.batch.now))


def _receipt(state: AgentState, operation: Operation) -> Any:
    holds.own_call(state, operation.id)
    if operation.found is None:
        operation.look_up(lambda: receipts.for_call(state.name, operation.id))
    return operation.found


def _taint(state: AgentState, operation: Operation) -> Any:
    operation.body.id = operation.body.id or new_id()  # Drawn once, as a batch may be settled a second time.
    key = operation.id
    if state.is_personal and key.startswith(taint.SHARED):
        key = taint.session_key(None, state.person.id)
    return state.commit(taint.report(state, key, operation.body, state.batch.now))


def _whoami(state: AgentState, operation: Operation) -> Any:
    return Identity(state.name, state.policy_name, state.policy.hash if state.policy else "", state.paused)


def _describe(state: AgentState, operation: Operation) -> Any:
    changed = definitions.describe(state.batch, state.agent, operation.body)
    state.has_changed_tools = state.has_changed_tools or bool(changed)
    names = [tool["name"] for tool in operation.body.tools]
    return ChangedTools(changed, always_denied(state.policy, names, operation.body.server, state.actor))


#: Each returns the answer, or None if it has sent the operation on a detour.
HANDLERS: dict[str, Callable[[AgentState, Operation], Any]] = {
    "call": _call,
    "check": _check,
    "status": _status,
    "claim": _claim,
    "answer": _answer,
    "cancel": _cancel,
    "outcome": _outcome,
    "receipt": _receipt,
    "taint": _taint,
    "whoami": _whoami,
    "describe": _describe,
}
