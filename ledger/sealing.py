"""The sequencer: recorded events become signed records, each exactly once."""

import logging
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from django.conf import settings

from custos.errors import Conflict, CustosError
from custos.evidence import sealing
from custos.evidence.receipts import SIGNED_RECEIPTS
from custos.evidence.records import Event
from custos_base.db import write
from ledger import chain, checkpoint_file, decision_counts, index, keys, waiting
from ledger.models import Head, LedgerKey, LostCheckpoint

logger = logging.getLogger("custos.ledger")

#: How long a process without the ledger's key waits for a worker.
PATIENCE_SECONDS = 10.0
LONGEST_GIVING_WAY_SECONDS = 5

#: Held while this process seals. Long jobs wait for it, or they would take the interpreter from the sealer.
turn = threading.RLock()

Given = ParamSpec("Given")
Result = TypeVar("Result")


def seal_batch() -> int:
    """Seal the oldest waiting events, and return how many. Raises `HeadMoved` if another process did."""
    with turn:
        # The head before the events: had these been sealed since, the head would have moved.
        head = checkpoint_file.checked_head()
        ids, events = waiting.next_batch()
        if not ids:
            return 0
        index.catch_up(head.size)
        for event in events:
            if "type" not in event:
                event[SIGNED_RECEIPTS] = 2
        signer = keys.ledger_signer(head.public)
        sealed = sealing.seal(events, head.position(), signer)
        counts, rows = decision_counts.count(events), chain.index_rows(sealed)
        # A crash up to here leaves the events waiting. The signatures never left this process.
        with write():
            chain.extend(head, sealed, signer, rows)
            waiting.remove(ids)
            decision_counts.add(counts)
        # A crash from here on leaves them sealed, and the next sweep does the step that follows.
        # So it is harmless for a commit to succeed and report failure.
        checkpoint_file.keep(sealed.checkpoint)
        return len(events)


def seal_waiting() -> int:
    """See that everything recorded before this call is sealed. Returns how many this process sealed."""
    last, sealed = waiting.last_id(), 0
    if settings.CUSTOS_CLUSTER and not keys.has_ledger_key() and Head.objects.exists():
        _wait_for_a_worker(last)
        return 0
    while True:
        sealed += _retried(seal_batch)()
        if not waiting.any_up_to(last):
            return sealed


def drain() -> int:
    """Seal while full batches wait, and return the number of events. Later ones are left to gather."""
    sealed, count = 0, waiting.BATCH
    try:
        with turn:
            while count >= waiting.BATCH:
                sealed += (count := seal_batch())
    except chain.HeadMoved:
        pass
    except (CustosError, OSError) as error:
        if Head.objects.exclude(refusal=str(error)).exists():
            with write():
                Head.objects.update(refusal=str(error))
            logger.error("%s", str(error))  # It names keys and files, never a call's content.
            raise
    return sealed


def give_way() -> None:
    """Long work calls this often, to wait while this process seals."""
    if turn.acquire(timeout=LONGEST_GIVING_WAY_SECONDS):
        turn.release()


def _wait_for_a_worker(last: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while waiting.any_up_to(last):
        if time.monotonic() > deadline:
            raise keys.WrongKey(
                f"no worker sealed the waiting events, and {keys.path(keys.LEDGER)} is missing"
            )
        time.sleep(0.05)


def _retried(step: Callable[Given, Result]) -> Callable[Given, Result]:
    """Repeat a step for as long as other processes get in first."""

    @wraps(step)
    def retry(*args: Given.args, **kwargs: Given.kwargs) -> Result:
        while True:
            try:
                return step(*args, **kwargs)
            except chain.HeadMoved:
                continue

    return retry


@_retried
def accept_gap(*, by: str) -> int:
    """Go on after a restore that lost sealed records, by sealing a `ledger.gap` for each lost checkpoint.

    Returns how many there were: none if sealing was not halted.
    """
    head, lost = checkpoint_file.compare()
    if not lost:
        return 0
    signer = keys.ledger_signer(head.public)
    gaps = [sealing.gap(checkpoint.note, restored_size=head.size, by=by) for checkpoint in lost]
    sealed = sealing.seal(gaps, head.position(), signer)
    with write():
        for seq, checkpoint in enumerate(lost, head.size):
            LostCheckpoint.objects.filter(pk=checkpoint.pk).update(gap_seq=seq)
        chain.extend(head, sealed, signer)
    checkpoint_file.compare()
    return len(lost)


@_retried
def seal_now(event: Event, alongside: Callable[[int, bytes], None]) -> None:
    """Seals one event ahead of the queue. `alongside` gets its number and line, in the same transaction."""
    with turn:
        head = checkpoint_file.checked_head()
        signer = keys.ledger_signer(head.public)
        sealed = sealing.seal([event], head.position(), signer)
        with write():
            chain.extend(head, sealed, signer)
            alongside(head.size, sealed.lines[0])
        checkpoint_file.keep(sealed.checkpoint)


def rotate_key(*, by: str) -> tuple[str, str]:
    """Hand the ledger to `ledger.next.key`, which is drawn if it is absent. Returns both fingerprints."""
    old = keys.ledger_signer(checkpoint_file.checked_head().public)
    seal_waiting()
    # The new key is on disk before any record names it. Whoever next finds it named makes it the current one.
    new = keys.load(coming := keys.NEXT[keys.LEDGER], create=True)
    if LedgerKey.objects.filter(public=new.public_b64).exists():
        raise Conflict(f"{keys.path(coming)} has signed this ledger before: remove it to draw a new key")

    @_retried
    def hand_over() -> None:
        head = checkpoint_file.checked_head()
        if head.public != old.public_b64:
            raise Conflict("another process has just rotated the key")
        sealed = sealing.rotate(head.position(), old, new, by=by)
        with write():
            chain.extend(head, sealed, new)
        checkpoint_file.keep(sealed.checkpoint)

    hand_over()
    keys.ledger_signer(new.public_b64)
    return old.fingerprint, new.fingerprint
