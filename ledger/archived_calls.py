"""Finds a call whose decision is archived. No index covers that part, so the files are read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from custos.evidence.archives import read_archives
from custos.evidence.call_history import call_of
from custos.protocol.canonical import sorted_json
from custos.protocol.records import DecisionRecord
from ledger import archives, completeness
from ledger.calls import SealedCall
from ledger.entries import Entry
from ledger.models import Archive, Head


def decisions(call_id: str, folders: Sequence[Path], progress: Callable[[int], None]) -> dict[str, Entry]:
    """Returns each agent's last decision with this id, in those of the archives that can be found."""
    mention, found = b'"call_id":' + sorted_json(call_id), {}
    for stop in Archive.objects.order_by("stop").values_list("stop", flat=True):
        with suppress(archives.OutOfReach):
            file = archives.locate(Archive.objects.get(stop=stop), folders)
            seq = file.start
            for lines in read_archives([file], file.start, file.stop):
                for entry in (Entry(at, line) for at, line in enumerate(lines, seq) if mention in line):
                    call = call_of(entry.record)
                    if isinstance(entry.record, DecisionRecord) and call and call[1] == call_id:
                        found[call[0]] = entry
                progress(seq := seq + len(lines))
    return found


def load(
    decision: Entry, head: Head, folders: Sequence[Path]
) -> tuple[SealedCall, completeness.Completeness]:
    """Reads on from the decision to the ledger's end, or to the first archive that can't be found."""

    def batches() -> Iterator[list[bytes]]:
        with suppress(archives.OutOfReach):
            yield from archives.batches(head.size, decision.seq, folders)

    steps, reading = completeness.read(decision, batches(), head, archives.tree(folders))
    return SealedCall(steps or [decision]), reading
