"""What the jobs do: verifying the ledger, signing a bundle, and checking an uploaded one."""

import io
import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.utils import timezone

from custos.evidence import merkle
from custos.evidence.archive_record import Archived
from custos.evidence.bundles import verify_bundle
from custos.evidence.coverage import coverage
from custos.evidence.gate_runs import GateRuns
from custos.evidence.report import Problem, Report
from custos.evidence.signing import BadEvidence, unb64
from custos.evidence.verify import verify
from ledger import archives, checkpoint_file, filters, index, jobs, snapshot, store
from ledger.bundles import SignedBundle
from ledger.jobs import Outcome, Progress
from ledger.models import Job, Upload

logger = logging.getLogger("custos.ledger")

VERIFY_EVERY = timedelta(hours=1)
RETRY_AFTER = timedelta(minutes=5)
#: On a ledger so large that verifying takes long, the pause grows with it.
PAUSE_PER_DURATION = 4


def next_verification() -> datetime:
    last = Job.objects.filter(kind=Job.Kind.VERIFY).defer("result").order_by("pk").last()
    if last is None or last.touched_at > timezone.now() + VERIFY_EVERY:  # The clock was set back.
        return timezone.now()
    if last.state != Job.State.PASSED:
        return last.touched_at + RETRY_AFTER
    return last.touched_at + max(VERIFY_EVERY, (last.touched_at - last.asked_at) * PAUSE_PER_DURATION)


def verify_when_due() -> None:
    if next_verification() <= timezone.now():
        jobs.ask(Job.Kind.VERIFY, by="")
    job = jobs.run_next({Job.Kind.VERIFY: verify_ledger})
    if job and job.state == Job.State.FAILED:
        logger.error("the ledger failed verification: %s", job.result["problem"])


def serve_bundles() -> None:
    while jobs.run_next({Job.Kind.BUNDLE: sign_bundle, Job.Kind.CHECK_BUNDLE: check_bundle}):
        pass


def verify_ledger(job: Job, progress: Progress) -> Outcome:
    """Verify the lines against the checkpoint outside the database, then their index, then find coverage."""
    kept = checkpoint_file.read()  # Before the head, which can then only be ahead.
    taken = snapshot.Snapshot.take()
    job.total = 4 * taken.records  # One pass for each check, and two for coverage.

    def batches() -> Iterator[list[bytes]]:
        for lines in archives.batches(taken.size, taken.start):
            yield lines
            progress.step(len(lines))

    export = replace(taken.export(), batches=batches)
    report = verify(export, since=taken.comparable(kept))
    if not report.ok:
        return _outcome(report)
    if problem := _fault_in_derived_tables(batches(), taken):
        report.ok, report.problem = False, problem
        return _outcome(report)
    found = coverage(export, runs=(runs := GateRuns()))
    return _outcome(report, coverage=msgspec.to_builtins(found), runs=msgspec.to_builtins(runs))


def _fault_in_derived_tables(pages: Iterator[list[bytes]], taken: snapshot.Snapshot) -> Problem | None:
    """An export does not depend on these, but pages, receipts and witnesses do."""
    start, frontier = taken.start, unb64(Archived.read(taken.archived).frontier) if taken.archived else b""
    for lines in pages:
        nodes: list[merkle.Node] = []
        frontier = merkle.grow(frontier, start, merkle.leaf_hashes(lines), nodes)
        problem = None
        if store.nodes([node_id for node_id, _ in nodes]) != dict(nodes):
            problem = Problem(
                "bad_tree", f"stored Merkle hashes were changed after record {start:,}, so proofs fail"
            )
        elif not index.agrees(start, lines):
            problem = Problem(
                "bad_index", f"the search index was changed after record {start:,}, so it may hide some"
            )
        if problem and start >= archives.size():  # Otherwise they were archived since this began.
            return problem
        start += len(lines)
    return None


def sign_bundle(job: Job, progress: Progress) -> Outcome:
    job.total = store.size()
    try:
        bundle = SignedBundle.make(
            **filters.period(job.given), progress=lambda read: progress.step(read - job.done)
        )
    except BadEvidence:
        jobs.ask(Job.Kind.VERIFY, by=job.by)  # That raises the alarm for everyone.
        raise
    return True, {"bundle": msgspec.to_builtins(bundle)}


class _ReportingUpload(io.BytesIO):
    progress: Progress

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.progress.step(len(data))
        return data


def check_bundle(job: Job, progress: Progress) -> Outcome:
    """Against the key that the auditor gave, or else this ledger's: never against the bundle's own."""
    content = Upload.objects.get(job=job).content
    upload = _ReportingUpload(content)
    upload.progress, job.total = progress, len(content)
    key = unb64(job.given.get("key") or snapshot.first_public())
    return _outcome(verify_bundle(upload, trusted_key=key, progress=lambda _: progress.step()))


def _outcome(report: Report, **more: Any) -> Outcome:
    problem = report.problem.message if report.problem else ""
    return report.ok, {"problem": problem, "report": msgspec.to_builtins(report), **more}
