"""Finds a call whose decision is archived. No index covers that part, so the files are read."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from custos.errors import ServerBusy
from custos.evidence.archives import read_archives
from custos.evidence.call_history import call_of
from custos.evidence.records import timestamp
from custos.protocol.canonical import sorted_json
from custos.protocol.records import DecisionRecord
from ledger import archives, completeness
from ledger.calls import SealedCall
from ledger.entries import Entry
from ledger.models import Archive, Head

#: How long a page or the API searches. The command has no limit.
SEARCH_SECONDS = 20
_searching = threading.Lock()


def decisions(call_id: str, folders: Sequence[Path], progress: Callable[[int], None]) -> dict[str, Entry]:
    """Returns each agent's last decision with this id, in those of the archives that can be found."""
    found: dict[str, Entry] = {}
    for stop in Archive.objects.order_by("stop").values_list("stop", flat=True):
        with suppress(archives.OutOfReach):
            found |= _in_file(call_id, stop, folders)
        progress(stop)
    return found


def search(call_id: str, agent: str) -> dict[str, Entry]:
    """Returns the decisions with this id, by agent, from the likeliest file that has one. It is bounded."""
    if not _searching.acquire(blocking=False):
        raise ServerBusy("another call is being looked for in the archives; ask again")
    try:
        deadline, unreached = time.monotonic() + SEARCH_SECONDS, None
        for stop in _likeliest_first(call_id):
            if time.monotonic() > deadline:
                raise archives.OutOfReach(
                    f"the call was not in the archives that could be read in {SEARCH_SECONDS} seconds; "
                    "to search them all, run `custos receipt` on the server"
                )
            try:
                found = _in_file(call_id, stop, ())
            except archives.OutOfReach as error:
                unreached = unreached or error
                continue
            if found := {name: entry for name, entry in found.items() if agent in ("", name)}:
                return found
    finally:
        _searching.release()
    if unreached:
        raise archives.OutOfReach(f"the call was not found, but {unreached}")
    return {}


def _likeliest_first(call_id: str) -> list[int]:
    """Returns the archives' ends, newest first. An id that Custos drew says when, so its files lead."""
    files = list(Archive.objects.order_by("stop").values_list("stop", "latest"))
    drawn = _likely_time(call_id)
    likely = [stop for stop, latest in files if drawn and latest >= drawn][:3]
    return [*likely, *(stop for stop, _ in reversed(files) if stop not in likely)]


def _likely_time(call_id: str) -> str | None:
    """Unlike `drawn_at`, this also reads the ids of 0.1.0, which have no mark. It may be wrong."""
    return timestamp(int(call_id[:12], 16) / 1000) if re.fullmatch("0[0-9a-f]{31}", call_id) else None


def _in_file(call_id: str, stop: int, folders: Sequence[Path]) -> dict[str, Entry]:
    file = archives.locate(Archive.objects.get(stop=stop), folders)
    mention, found, seq = b'"call_id":' + sorted_json(call_id), {}, file.start
    for lines in read_archives([file], file.start, file.stop):
        for entry in (Entry(at, line) for at, line in enumerate(lines, seq) if mention in line):
            call = call_of(entry.record)
            if isinstance(entry.record, DecisionRecord) and call and call[1] == call_id:
                found[call[0]] = entry
        seq += len(lines)
    return found


def load(
    decision: Entry, head: Head, folders: Sequence[Path], *, to_the_end: bool
) -> tuple[SealedCall, completeness.Completeness]:
    """Reads on from the decision, but no further than the first archive that can't be found."""
    stop = head.size if to_the_end else min(head.size, decision.seq + completeness.READ_AT_MOST)

    def batches() -> Iterator[list[bytes]]:
        with suppress(archives.OutOfReach):
            yield from archives.batches(stop, decision.seq, folders)

    steps, reading = completeness.read(decision, batches(), head, archives.tree(folders))
    return SealedCall(steps or [decision]), reading
