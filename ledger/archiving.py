"""Moves old records to archives, one file at a time: write it, read it back, record it, delete its rows."""

import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from pathlib import Path

from django.conf import settings
from django.utils import timezone
from msgspec import json, to_builtins

from custos.evidence import merkle
from custos.evidence.archive_record import Archived
from custos.evidence.archives import ArchiveFile, file_hash, file_name, read_archives
from custos.evidence.bundles import verify_bundle
from custos.evidence.keyring import detail_of
from custos.evidence.lines import parse
from custos.evidence.periods import stamps
from custos.evidence.records import admin_event, timestamp
from custos.evidence.sealing import ARCHIVE, CUSTOS, GAP
from custos.evidence.signing import BadEvidence, b64, unb64
from custos.home import sync
from custos_base.db import marks, query, write
from ledger import archives, checkpoint_file, health, jobs, queries, sealing, snapshot, store
from ledger.bundles import SignedBundle
from ledger.checks import RETRY_AFTER
from ledger.models import Archive, IndexRow, Job, LedgerKey

#: A multiple of `store.PAGE`. Reading one record of an archive means unpacking those before it.
RECORDS_PER_FILE = 65_536
ROWS_PER_DELETE = 256
#: The worker waits for a file's worth of old records, but no longer than this.
GATHER_FOR = timedelta(days=1)

#: Called every few milliseconds with a number of records done. It may wait, or raise to end the work.
Step = Callable[[int], None]


class _Overtaken(Exception):
    """Another process has archived these records."""


def archive(
    folder: Path, before: datetime, *, by: str, step: Step = lambda done: None, whole_files: bool = False
) -> Iterator[Archived]:
    """Archives the oldest records, up to the first that is stamped at or after `before`. Yields each file."""
    folder, size = folder.expanduser().absolute(), store.size()
    while True:
        _delete_archived_rows(step)  # Also those that a crash left.
        previous = archives.last()
        start = previous.stop if previous else 0
        full = start - start % RECORDS_PER_FILE + RECORDS_PER_FILE
        try:
            stop, times = _old_records(start, min(size, full), queries.stamp(before), step)
            if stop == start or (whole_files and stop < full):
                return
            yield _archive_range(folder, previous, range(start, stop), times, by, step)
        except (_Overtaken, BadEvidence, archives.OutOfReach):
            if archives.size() == start:
                raise


def _old_records(start: int, limit: int, before: str, step: Step) -> tuple[int, tuple[str, str]]:
    """Returns where the run of old records ends, and its earliest and latest time."""
    now, old = timestamp(), 0
    times: list[str] = []
    for lines in archives.batches(limit, start):
        for stamp in stamps(lines, start + len(times)):
            # A stamp in the future is a clock's mistake, and must not hold back the old records after it.
            if before <= stamp <= now:
                break
            times.append(stamp)
            old = len(times) if stamp < before else old
        else:
            step(0)
            continue
        break
    return start + old, (min(times[:old], default=""), max(times[:old], default=""))


def _archive_range(
    folder: Path, previous: Archive | None, span: range, times: tuple[str, str], by: str, step: Step
) -> Archived:
    head = checkpoint_file.checked_head()
    path = folder / file_name(head.origin, span.start, span.stop)
    _write(path, SignedBundle.of_archive(head, span, *times), span, step)
    # A crash up to here leaves the database as it was, and at most a file that the next run takes up.
    [(_, last)] = store.lines_at([span.stop - 1])
    if not last:
        raise _Overtaken
    earlier = Archived.read(bytes(previous.line)) if previous else None
    gaps, attestation = _carried_over(ArchiveFile(span.start, span.stop, path), earlier, step)
    said = Archived(
        start=span.start,
        stop=span.stop,
        file=path.name,
        file_hash=file_hash(path),
        latest=max(times[1], earlier.latest if earlier else ""),
        last_hash=json.decode(last)["record_hash"],
        frontier=b64(archives.tree().frontier(span.stop)),
        rotations=[line.decode() for line in snapshot.rotations(span.stop)],
        gaps=gaps,
        attestation=attestation,
    )
    _check_the_rest_can_follow(said, head.size, head.position().root)

    def register(seq: int, line: bytes) -> None:
        # The race: two processes archived from the same record. The head's row orders their commits.
        if archives.size() != span.start:
            raise _Overtaken
        Archive.objects.create(stop=span.stop, seq=seq, line=line, latest=said.latest, folder=str(folder))

    sealing.seal_now(admin_event(ARCHIVE, by=by, subject=path.name, **to_builtins(said)), register)
    # A crash from here on leaves rows that are also in the file, and the next run deletes them.
    return said


def _carried_over(file: ArchiveFile, earlier: Archived | None, step: Step) -> tuple[list[str], str]:
    """Returns every admission of a loss so far, and the last attestation. They come from verified lines."""
    gaps, attestation = (list(earlier.gaps), earlier.attestation) if earlier else ([], "")
    for lines in read_archives([file], file.start, file.stop):
        for line in (line for line in lines if b'"ledger.gap"' in line or b'"attestation"' in line):
            if detail_of(record := parse(line), GAP) is not None:
                gaps.append(line.decode())
            elif record.get("type") == "attestation":
                attestation = line.decode()
        step(0)
    return gaps, attestation


def _check_the_rest_can_follow(said: Archived, size: int, root: bytes) -> None:
    proof, archived_root = archives.tree().consistency(said.stop, size), merkle.root_of(unb64(said.frontier))
    if not merkle.is_consistent(said.stop, archived_root, size, root, proof):
        raise BadEvidence("Nothing more was archived, because the stored Merkle hashes were changed.")


def _write(path: Path, bundle: SignedBundle, span: range, step: Step) -> None:
    """Puts the file on disk and reads it back. One that is already there is checked, and never replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(".custos-*.part"):
        if left.stat().st_mtime < time.time() - GATHER_FOR.total_seconds():
            left.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        if not path.exists():
            with open(draft, "wb") as file:
                file.writelines(bundle.chunks(lambda _: step(0), level=6))
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            _read_back(path, span, step)
        else:
            _read_back(draft, span, step)
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)
    sync(path.parent.parent)


def _read_back(path: Path, span: range, step: Step) -> None:
    report = verify_bundle(path, trusted_key=unb64(snapshot.first_public()), progress=lambda _: step(0))
    if report.problem:
        raise BadEvidence(f"Nothing more was archived. {path} fails verification: {report.problem.message}")
    written = read_archives([ArchiveFile(span.start, span.stop, path)], span.start, span.stop)
    stored = snapshot.Snapshot(span.stop, "", "", [], span.start).export(lambda _: step(0)).batches()
    if any(one != other for one, other in zip_longest(*map(chain.from_iterable, (written, stored)))):
        raise BadEvidence(f"Nothing more was archived. {path} holds other records: use another folder.")


def _delete_archived_rows(step: Step) -> None:
    """Deletes oldest first, in short transactions, and leaves the few rows that later records need."""
    for archive in Archive.objects.filter(deleted=False).order_by("stop"):
        start, stop = Archived.read(bytes(archive.line)).start, archive.stop
        # Proofs of the next records need the lines of their block, and the nodes of their page.
        block = stop - stop % (1 << merkle.LOWEST_STORED_LEVEL)
        page = stop - stop % store.PAGE
        named = {*LedgerKey.objects.values_list("seq", flat=True), *health.gap_seqs()}
        grants = IndexRow.objects.filter(grant_id__gt="", type="admin").values_list("seq", flat=True)
        named |= set(grants.filter(seq__lt=stop))
        for low in range(start - start % store.PAGE, stop, ROWS_PER_DELETE):
            high, began = min(low + ROWS_PER_DELETE, stop), time.monotonic()
            kept = [-1, *named.intersection(range(low, high))]
            rows = f"seq >= %s AND seq < %s AND seq NOT IN ({marks(len(kept))})"
            with write():
                query(f"DELETE FROM ledger_indexrow WHERE {rows}", [low, high, *kept])
                query(f"DELETE FROM ledger_record WHERE {rows}", [low, min(high, block), *kept])
                # A node's id plus one is a multiple of its width, so this keeps those of whole pages.
                query(
                    "DELETE FROM ledger_node WHERE id >= %s AND id < %s AND ((id + 1) & %s) <> 0",
                    [2 * low, 2 * min(high, page), store.PAGE - 1],
                )
            time.sleep(time.monotonic() - began)  # The gate's own writes go first.
            step(high - low)
        with write():
            Archive.objects.filter(pk=archive.pk).update(deleted=True)


def verify_if_overtaken() -> None:
    """Asks for a verification if the last one ended in the archived part, as coverage goes on from there."""
    last = health.last_verdict()
    if last and (last.result.get("report", {}).get("checkpoint_size") or 0) < archives.size():
        jobs.ask(Job.Kind.VERIFY, by="")


def archive_when_due() -> None:
    """The worker's sweep. It does nothing unless CUSTOS_ARCHIVE_DIR is set."""
    if not settings.CUSTOS_ARCHIVE_DIR:
        return
    last = health.last_archiving()
    resting = last and last.state != Job.State.PASSED and abs(timezone.now() - last.touched_at) < RETRY_AFTER
    if not (last and last.is_open) and not resting and _is_due():
        jobs.ask(Job.Kind.ARCHIVE, by="")
    jobs.run_next({Job.Kind.ARCHIVE: _run_job})


def _cutoff() -> datetime:
    return timezone.now() - timedelta(days=settings.CUSTOS_ARCHIVE_DAYS)


def _is_overdue() -> bool:
    start = archives.size()
    first = IndexRow.objects.filter(seq__gte=start, seq__lt=start + RECORDS_PER_FILE, ts__lte=timestamp())
    oldest = first.order_by("seq").values_list("ts", flat=True).first()
    return oldest is not None and oldest < queries.stamp(_cutoff() - GATHER_FOR)


def _is_due() -> bool:
    fills_a_file = IndexRow.objects.filter(
        seq=(archives.size() // RECORDS_PER_FILE + 1) * RECORDS_PER_FILE - 1, ts__lt=queries.stamp(_cutoff())
    )
    return fills_a_file.exists() or _is_overdue() or Archive.objects.filter(deleted=False).exists()


def _run_job(job: Job, progress: jobs.Progress) -> jobs.Outcome:
    folder = Path(settings.CUSTOS_ARCHIVE_DIR)
    try:
        files = archive(folder, _cutoff(), by=CUSTOS, step=progress.step, whole_files=not _is_overdue())
        records = sum(file.stop - file.start for file in files)
    except OSError as error:
        return False, {"problem": str(error)}
    verify_if_overtaken()
    return True, {"records": records}
