"""Receipts: the evidence for one call, for its agent and for auditors."""

from typing import Any

import msgspec

from custos.errors import Conflict, NotFound
from custos.evidence.receipts import make_receipt
from custos.evidence.signing import unb64
from custos_base.encryption import salt_for
from ledger import bootstrap, calls, snapshot, store, waiting
from ledger.entries import Entry


def for_call(agent_name: str, call_id: str) -> dict[str, Any]:
    return msgspec.json.decode(as_file(agent_name, call_id))


def as_file(agent_name: str, call_id: str) -> bytes:
    """Raises `Conflict` while any of the call's events is not yet sealed: it would tell half the story."""
    # The queue before the head: an event that has left the first by now is under the second.
    if waiting.holds_call(agent_name, call_id):
        raise Conflict("the call is not sealed yet; ask again in a second", code="not_sealed")
    head = bootstrap.head()
    if not (records := calls.records_of(agent_name, call_id, before=head.size)):
        raise NotFound("the ledger has no such call")
    return make_receipt(
        records=records,
        tree=store.tree,
        checkpoint=head.checkpoint,
        public=unb64(snapshot.first_public()),
        rotations=snapshot.rotations(head.size),
        policies=calls.policy_files(Entry.of(records[0])),
        salt=salt_for(agent_name, call_id),
    )
