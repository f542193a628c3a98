from celery.signals import worker_shutting_down

from custos_base.sweeps import sweep
from ledger import checks, jobs, sealing


# Each seal holds up a call or two, so it is no more frequent than sealing within a second needs.
@sweep(every=0.4)
def seal() -> None:
    sealing.drain()


@sweep(every=1)
def verify() -> None:
    checks.verify_when_due()


@sweep(every=1)
def bundle() -> None:
    checks.serve_bundles()


@worker_shutting_down.connect
def interrupt_jobs(**_: object) -> None:
    jobs.stopping.set()
