"""The client's side of a held call: finding it, waiting for it, claiming it and withdrawing it."""

import copy
import functools
import os
import time
from typing import Any

from custos.errors import Conflict, CustosError, NotFound
from custos.gate.flows import Flow, Work
from custos.gate.result import RELEASED, Result, change_notice
from custos.gate.transport import Request, Transport
from custos.gate.values import plain, released_args
from custos.protocol.answers import CallStatus, Released

#: How long an interrupted caller waits for its card to be withdrawn.
CANCEL_SECONDS = 2.0
#: How often an approved call is claimed again while its agent is paused.
PAUSED_SECONDS = 1.0
_TAKEN = "the call was already released"


def new_claimant() -> str:
    return os.urandom(16).hex()


def look_up(call_id: str) -> Flow[Result]:
    """Return what is known of a call from its id alone. Its arguments come only with a claim."""
    found: CallStatus = yield Request("status", call_id, {})
    status = "duplicate" if found.status in RELEASED else found.status
    return Result(
        id=call_id,
        tool=found.tool,
        args={},
        decision=found.decision,
        status="pending" if status == "approved" else status,
        rule=found.rule,
        reason=_TAKEN if status == "duplicate" else found.reason,
        policy_hash=found.policy_hash,
        trace_id=found.trace_id,
        shared=True,
        by_id=True,
        url=found.url or "",
        expires_at=time.time() + found.timeout,
    )


def wait_for(transport: Transport, held: Result, wait: float | None) -> Flow[Result]:
    """Wait until a call is settled or `wait` seconds have passed, and claim it if it is approved."""
    if held.status != "pending":
        return held
    held = copy.copy(held)  # Of two waiters on one call, only one may end up with a release.
    give_up = None if wait is None else time.monotonic() + wait
    try:
        while (answer := (yield from transport.review(held, wait))).status in ("approved", "claimed"):
            yield from _claim(held)
            wait = None if give_up is None else max(0, give_up - time.monotonic())
            if held.status != "pending" or wait == 0:
                return held
            yield _sleep(min(PAUSED_SECONDS, wait or PAUSED_SECONDS))
    except GeneratorExit:
        raise
    except BaseException:
        if not held.shared:
            yield from withdraw(held.id)
        raise
    held.status, held.reason = answer.status, answer.reason or held.reason
    return held


def _claim(held: Result) -> Flow[None]:
    try:
        answer: Released = yield Request("claim", held.id, {"claimant": new_claimant()})
    except Conflict as refusal:
        held.reason = str(refusal)
        if refusal.code in ("expired", "cancelled"):  # It ended between the approval and this claim.
            held.status = refusal.code
        elif refusal.code == "claimed":
            held.status, held.reason = "duplicate", _TAKEN
        elif refusal.code != "paused" and not (held.shared and refusal.code == "restored"):
            yield from withdraw(held.id)
            held.status = "denied"
        return
    held.status, held.reason, held.released_at = "claimed", answer.reason or held.reason, time.time()
    held.edited, held.token = answer.edited, answer.token or None
    held.scan, held.trusted, held.redact = answer.scan, answer.trusted, answer.redact or None
    if held.by_id and not answer.edited:  # There is nothing to compare them with.
        held.tool, held.args = answer.tool, answer.args
    else:
        take_changes(held, answer.tool, answer.args, answer.reason if answer.edited else "")


def take_changes(result: Result, tool: str, args: dict[str, Any], comment: str = "") -> None:
    """Replace a result's tool and arguments with the released ones, and word the notice of any change."""
    asked = (result.tool, plain(result.args))
    result.notice = change_notice(asked, (tool, args), edited=result.edited, comment=comment)
    result.tool, result.args = tool, released_args(result.args, args)


def withdraw(call_id: str) -> Flow[bool]:
    """Cancel a call's card, if it has one. False if the server has not heard of the call."""
    try:
        yield Request("cancel", call_id, {}, CANCEL_SECONDS)
    except CustosError as refusal:
        return not isinstance(refusal, NotFound)
    return True


def _sleep(seconds: float) -> Work:
    import asyncio

    return Work(functools.partial(time.sleep, seconds), functools.partial(asyncio.sleep, seconds))
