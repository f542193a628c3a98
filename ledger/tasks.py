from celery.signals import worker_shutting_down
from django.conf import settings

from custos_base.sweeps import sweep
from ledger import archiving, checks, forwarding, jobs, receipts, sealing

#: After sealing this many at once, the worker waits only a moment for more, and not for the next sweep.
BUSY_EVENTS, BUSY_PAUSE_SECONDS = 2000, 0.1


# Each seal holds up a call or two, so it is no more frequent than sealing within a second needs.
@sweep(every=0.4)
def seal() -> None:
    while True:
        sealed = sealing.drain()
        if settings.CUSTOS_CLUSTER:  # Elsewhere every process has the key.
            receipts.sign_requested()
        if sealed < BUSY_EVENTS or jobs.stopping.wait(BUSY_PAUSE_SECONDS):
            return


@sweep(every=1)
def verify() -> None:
    checks.verify_when_due()


@sweep(every=1)
def bundle() -> None:
    checks.serve_bundles()


@sweep(every=30)
def archive() -> None:
    archiving.archive_when_due()


@sweep(every=2)
def forward() -> None:
    forwarding.forward_when_due()


@worker_shutting_down.connect
def interrupt_jobs(**_: object) -> None:
    jobs.stopping.set()
