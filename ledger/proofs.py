"""Checking a few stored records against the current checkpoint, for the pages that show them."""

from custos.evidence import merkle
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.keyring import Keyring
from custos.evidence.signing import BadEvidence, unb64
from ledger import snapshot, store
from ledger.calls import SealedCall
from ledger.entries import Entry
from ledger.models import Head


def fault_in_call(call: SealedCall, head: Head, tree: merkle.StoredTree = store.tree) -> str | None:
    return fault_in(call.entries, head, tree) or (
        "its records are not all one call's" if call.damaged else None
    )


def fault_in(entries: list[Entry], head: Head, tree: merkle.StoredTree = store.tree) -> str | None:
    """Why the signed checkpoint does not vouch for every byte of these records, if it does not."""
    if missing := [entry.seq for entry in entries if not entry.line]:
        return f"record {missing[0]} was deleted from the database"
    try:
        checkpoint = parse_checkpoint(head.checkpoint)
        Keyring(unb64(snapshot.first_public()), snapshot.rotations(head.size)).check(checkpoint)
        for seq, line in ((entry.seq, entry.line) for entry in entries):
            [leaf], proof = merkle.leaf_hashes([line]), tree.inclusion(seq, checkpoint.size)
            if not merkle.is_included(leaf, seq, checkpoint.size, proof, checkpoint.root):
                return f"record {seq}, or one near it, is not what the checkpoint covers"
    except BadEvidence as error:
        return str(error)
    except (LookupError, ValueError, TypeError):
        return "records or hashes that the proof needs are missing"
    return None
