"""Long work as rows: a page or the schedule asks, and a worker claims, runs and reports."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError
from django.utils import timezone

from custos.errors import CustosError, RequestFailed
from custos_base.db import write
from ledger import sealing
from ledger.archives import OutOfReach
from ledger.models import Job, Upload

logger = logging.getLogger("custos.ledger")

MAX_OPEN = 8
KEPT_OF_EACH_KIND = 100
#: A running job that has not reported for this long has lost its worker.
ABANDONED_AFTER = timedelta(seconds=60)
REPORT_EVERY_SECONDS = 0.5
#: Nobody is waiting for scheduled work, so it rests this many times as long as it runs.
SCHEDULED_REST = 4

OPEN = (Job.State.QUEUED, Job.State.RUNNING)
_UNSTORABLE = re.compile("[\\0\\ud800-\\udfff]")
stopping = threading.Event()

Outcome = tuple[bool, dict[str, Any]]


class Interrupted(Exception):
    """The worker is stopping, or the job has been given up for lost."""


class Progress:
    """A job calls `step` every few milliseconds. It gives way to the sealer, and saves its progress."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._resumed, self._reported = time.thread_time(), 0.0

    def step(self, done: int = 0) -> None:
        self.job.done += done
        if not self.job.by:
            stopping.wait((time.thread_time() - self._resumed) * SCHEDULED_REST)
        sealing.give_way()
        if stopping.is_set():
            raise Interrupted
        if time.monotonic() - self._reported > REPORT_EVERY_SECONDS:
            self._reported = time.monotonic()
            if not _update(self.job, done=min(self.job.done, self.job.total), total=self.job.total):
                raise Interrupted
            self.job.refresh_from_db(fields=["by"])
        self._resumed = time.thread_time()


def ask(kind: Job.Kind, *, by: str, upload: bytes | None = None, **given: Any) -> Job:
    """`by` is empty for the schedule. Whoever asks for a verification while one is open joins that one."""
    with write():
        if kind == Job.Kind.VERIFY:
            return _open_verification(by)
        if Job.objects.filter(state__in=OPEN).count() >= MAX_OPEN:
            raise RequestFailed(
                "The worker has enough to do. Try again in a minute.", code="busy", status=429
            )
        job = Job.objects.create(kind=kind, by=by, given=given)
        if upload is not None:
            Upload.objects.create(job=job, content=upload)
        return job


def _open_verification(by: str) -> Job:
    job, _ = Job.objects.get_or_create(kind=Job.Kind.VERIFY, state__in=OPEN, defaults={"by": by})
    if by and not job.by:
        job.by = by
        job.save(update_fields=["by"])
    return job


def run_next(work: Mapping[Job.Kind, Callable[[Job, Progress], Outcome]]) -> Job | None:
    """Run the oldest queued job of these kinds, if there is one."""
    waiting = list(Job.objects.filter(kind__in=work, state__in=OPEN).order_by("pk"))
    for job in waiting:
        if job.state == Job.State.RUNNING:
            if abs(timezone.now() - job.touched_at) > ABANDONED_AFTER:
                _finish(job, Job.State.BROKEN, {"problem": "Its worker stopped."})
        elif not stopping.is_set() and _claim(job):
            _finish(job, *_attempt(job, work[Job.Kind(job.kind)]))
            return Job.objects.get(pk=job.pk)
    return None


def _claim(job: Job) -> bool:
    with write():  # The race: two workers saw it queued. One row count is 1.
        queued = Job.objects.filter(pk=job.pk, state=Job.State.QUEUED)
        return bool(queued.update(state=Job.State.RUNNING, touched_at=timezone.now()))


def _attempt(job: Job, work: Callable[[Job, Progress], Outcome]) -> tuple[Job.State, dict[str, Any]]:
    try:
        passed, result = work(job, Progress(job))
    except Interrupted:
        return Job.State.BROKEN, {"problem": "Its worker stopped."}
    except (OperationalError, InterfaceError):
        logger.exception("a ledger job lost the database")
        return Job.State.BROKEN, {"problem": "The database was not usable."}
    except OutOfReach as error:
        return Job.State.BROKEN, {"problem": str(error)}
    except CustosError as error:
        return Job.State.FAILED, {"problem": str(error)}
    except Exception as error:  # What can't be checked has not passed.
        logger.exception("a ledger job failed")
        return Job.State.FAILED, {"problem": f"It ended in an error ({type(error).__name__}); see the log."}
    return Job.State.PASSED if passed else Job.State.FAILED, result


def _update(job: Job, **fields: Any) -> bool:
    with write():
        running = Job.objects.filter(pk=job.pk, state=Job.State.RUNNING)
        return bool(running.update(touched_at=timezone.now(), **fields))


def _storable(value: Any) -> Any:
    """A result may quote damaged evidence, and PostgreSQL's JSON holds no NUL or lone surrogate."""
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_storable(item) for item in value]
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value


def _finish(job: Job, state: Job.State, result: dict[str, Any]) -> None:
    with write():
        _update(job, state=state, result=_storable(result))
        Upload.objects.filter(job=job).delete()
        # By state, so that unfinished verifications never push out the failure behind the alarm.
        alike = Job.objects.filter(kind=job.kind, state=state).order_by("-pk")
        Job.objects.filter(pk__in=list(alike.values_list("pk", flat=True)[KEPT_OF_EACH_KIND:])).delete()
