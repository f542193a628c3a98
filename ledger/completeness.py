"""Finds a call's records by reading the ledger itself, so that a changed index row can't hide one."""

from collections.abc import Iterable
from typing import NamedTuple

from custos.evidence import merkle
from custos.evidence.call_history import call_of
from custos.evidence.checkpoints import parse_checkpoint
from custos.protocol.canonical import sorted_json
from ledger import archives, health, index, store
from ledger.calls import SealedCall
from ledger.entries import Entry
from ledger.models import Head

#: A request reads this many records past a call's last known one, and at most this many in all.
READ_ON, READ_AT_MOST = 2 * store.PAGE, 32 * store.PAGE
#: No record of a call can follow these.
_FINAL = ("denied", "rejected", "cancelled")


class Completeness(NamedTuple):
    """`doubt` says why the call may have other records. `until` is set if the reading ended early."""

    doubt: str | None = None
    until: str | None = None


def check(call: SealedCall, head: Head, *, to_the_end: bool = False) -> Completeness:
    """Compares the records that the index gave with those that the lines from the decision on hold."""
    if not index.is_whole(call.seq, head.size):
        return Completeness("later records were removed from the search index")
    stop = head.size
    if not to_the_end:
        stop = min(stop, call.entries[-1].seq + READ_ON, call.seq + READ_AT_MOST)
    batches = archives.batches(stop, call.seq, pages=8)
    found, reading = read(call.first, batches, head, archives.tree())
    if not reading.doubt and [it.seq for it in found] != [it.seq for it in call.entries if it.seq < stop]:
        return Completeness("the search index was changed, and hides some")
    if call.status in _FINAL and call.entries[-1].seq < stop:
        return Completeness(reading.doubt)
    return reading


def read(
    decision: Entry, batches: Iterable[list[bytes]], head: Head, tree: merkle.StoredTree
) -> tuple[list[Entry], Completeness]:
    """Returns the call's records among lines that begin with its decision, and proves that no line changed.

    The caller checks the signature of the head's checkpoint.
    """
    if (call := call_of(decision.record)) is None:
        return [], Completeness("its decision can't be read")
    checkpoint, mention = parse_checkpoint(head.checkpoint), b'"call_id":' + sorted_json(call[1])
    found, seq, reached = [], decision.seq, decision.line
    try:
        frontier = tree.frontier(seq)
        for lines in filter(None, batches):
            mentions = (Entry(at, line) for at, line in enumerate(lines, seq) if mention in line)
            found += [entry for entry in mentions if call_of(entry.record) == call]
            frontier = merkle.grow(frontier, seq, merkle.leaf_hashes(lines))
            seq, reached = seq + len(lines), lines[-store.PAGE :][0]
        proof = tree.consistency(seq, checkpoint.size)
        proven = merkle.is_consistent(seq, merkle.root_of(frontier), checkpoint.size, checkpoint.root, proof)
    except (LookupError, ValueError, TypeError):
        proven = False
    if not proven:
        return found, Completeness("records that came after its decision were changed or deleted")
    if health.failed_verification():
        return found, Completeness("the ledger failed its last verification")
    if health.lost_records_after(decision.seq):
        return found, Completeness("a restore lost records that were sealed after it began")
    # The time of a line some way before the end, since neighbouring records are not stamped in order.
    return found, Completeness(until=Entry(seq, reached).ts if seq < checkpoint.size else None)
