"""Makes receipts. Each is signed as a whole, so a process without the ledger's key asks a worker."""

import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone

from custos.errors import Conflict, NotFound, RequestFailed, ServerBusy
from custos.evidence.call_history import call_of
from custos.evidence.merkle import StoredTree
from custos.evidence.receipts import make_receipt
from custos.evidence.records import timestamp
from custos.evidence.signing import unb64
from custos_base import encryption
from custos_base.db import write
from ledger import (
    archived_calls,
    archives,
    bootstrap,
    calls,
    completeness,
    keys,
    policy_sources,
    proofs,
    sealing,
    snapshot,
    waiting,
)
from ledger.call_ids import agents_that_used, only
from ledger.calls import SealedCall
from ledger.completeness import Completeness
from ledger.entries import Entry
from ledger.models import Head, ReceiptRequest

#: A request this old has lost the process that was waiting for it.
ABANDONED_AFTER = timedelta(minutes=5)


def for_call(agent_name: str, call_id: str) -> dict[str, Any]:
    return msgspec.json.decode(as_file(agent_name, call_id))


def as_file(agent_name: str, call_id: str, *, to_the_end: bool = False) -> bytes:
    """Returns the receipt. Raises `Conflict` while any of the call's events is not yet sealed.

    With `to_the_end`, every later record is read, so that even an old call's receipt is complete up to now.
    """
    try:
        return _signed(agent_name, call_id, to_the_end)
    except keys.WrongKey as error:
        if not settings.CUSTOS_CLUSTER:
            raise _lacking(error) from None
        return _from_a_worker(agent_name, call_id, error)


def _lacking(error: keys.WrongKey) -> ServerBusy:
    return ServerBusy(f"this server lacks the key that signs receipts: {keys.advice(error)}")


def for_auditor(agent_name: str, call_id: str, *, all_sealed: bool = False) -> bytes:
    """Returns any call's receipt, from the archives if need be. The agent may be left empty."""
    if agents := agents_that_used(call_id, agent_name):
        return as_file(only(agents), call_id)
    if waiting.holds_call(agent_name, call_id):
        return as_file(agent_name, call_id)
    if archives.size() and not keys.has_ledger_key():
        advice = "if it is archived, run `custos receipt` on a worker, which has the ledger's key"
        raise NotFound(f"the database has no sealed call {call_id!r}; {advice}")
    if not (found := archived_calls.search(call_id, agent_name)):
        raise NotFound(f"the ledger has no {'' if all_sealed else 'sealed '}call {call_id!r}")
    try:
        return of_archived(found[only(found)], (), to_the_end=False)
    except keys.WrongKey as error:
        raise _lacking(error) from None


def of_archived(decision: Entry, folders: Sequence[Path], *, to_the_end: bool = True) -> bytes:
    """Returns the receipt of a call whose decision is archived. This process must have the ledger's key."""
    agent_name, call_id = call_of(decision.record) or ("", "")
    now, head = _once_sealed(agent_name, call_id)
    call, reading = archived_calls.load(decision, head, folders, to_the_end=to_the_end)
    return _sign(call, reading, now, head, archives.tree(folders))


def _signed(agent_name: str, call_id: str, to_the_end: bool = False) -> bytes:
    now, head = _once_sealed(agent_name, call_id)
    call = calls.named(agent_name, call_id, head.size)
    return _sign(call, completeness.check(call, head, to_the_end=to_the_end), now, head, archives.tree())


def _once_sealed(agent_name: str, call_id: str) -> tuple[str, Head]:
    # The time, the queue, then the head: an event of before then that has left the queue is under the head.
    now = timestamp()
    if waiting.holds_call(agent_name, call_id):
        raise Conflict("the call is not sealed yet; ask again in a second", code="not_sealed")
    return now, bootstrap.head()


def _sign(call: SealedCall, reading: Completeness, now: str, head: Head, tree: StoredTree) -> bytes:
    if (fault := proofs.fault_in_call(call, head, tree)) or call.decision is None:
        raise Conflict(f"this call can have no receipt, as the ledger is damaged: {fault}", code="damaged")
    return make_receipt(
        signer=keys.ledger_signer(head.public),
        records=[(entry.seq, entry.line) for entry in call.entries],
        tree=tree,
        checkpoint=head.checkpoint,
        public=unb64(snapshot.first_public()),
        rotations=snapshot.rotations(head.size),
        policies=policy_sources.files(call.decision),
        salt=encryption.salt_for(
            call.decision.actor.id, call.decision.call_id or "", call.decision.salt_version
        ),
        complete_until=None if reading.doubt else min(now, reading.until or now),
    )


def _from_a_worker(agent_name: str, call_id: str, own_problem: keys.WrongKey) -> bytes:
    with write():
        pk = ReceiptRequest.objects.create(agent=agent_name, call_id=call_id).pk
    request, deadline = ReceiptRequest.objects.filter(pk=pk), time.monotonic() + sealing.PATIENCE_SECONDS
    try:
        while (answer := request.values_list("answer", flat=True).first()) is None:
            if time.monotonic() > deadline:
                advice = keys.advice(bootstrap.head().refusal or own_problem)
                raise ServerBusy(f"no worker signed the receipt. If one is running, {advice}")
            time.sleep(0.05)
    finally:
        with write():
            request.delete()
    if not (receipt := encryption.decrypt(answer, context=f"receipt {pk}")):
        raise Conflict("the call has just changed; ask again in a second", code="not_sealed")
    return receipt


def sign_requested() -> None:
    """Answers the waiting requests. The worker looks each call up itself, and signs only what it finds."""
    for request in ReceiptRequest.objects.order_by("pk"):
        row = ReceiptRequest.objects.filter(pk=request.pk)
        if timezone.now() - request.asked_at > ABANDONED_AFTER:
            with write():
                row.delete()
        elif request.answer is None:
            try:
                receipt = _signed(request.agent, request.call_id)
            except RequestFailed:  # The asker had checked all of this a moment ago.
                receipt = b""
            except keys.WrongKey:  # Another worker may have it.
                continue
            with write():
                row.filter(answer=None).update(
                    answer=encryption.encrypt(receipt, context=f"receipt {request.pk}")
                )
