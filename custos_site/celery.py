"""The Celery app. Its only tasks are the sweeps, which beat sends and any worker may run."""

import os

import django
from celery import Celery
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "custos_site.settings")
django.setup()
autodiscover_modules("tasks")

from ledger.platform.live import namespace  # noqa: E402
from ledger.platform.sweeps import SCHEDULE  # noqa: E402

# Installations that share a Redis must not take each other's tasks.
PREFIX = f"{namespace()}:"

# Each sweep tidies its own connections. Celery's Django fixup would also close the shared pool.
app = Celery("custos", broker=settings.CELERY_BROKER_URL, fixups=[])
app.conf.update(
    beat_schedule=SCHEDULE,
    beat_scheduler="celery.beat:Scheduler",
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options=(
        {"socket_timeout": 15, "socket_connect_timeout": 2, "interval_max": 1, "global_keyprefix": PREFIX}
        if settings.CUSTOS_CLUSTER
        else {"polling_interval": 0.05}
    ),
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_pool="threads",
    # A sweep that is still running turns its next task away at once, so each needs one thread at most.
    worker_concurrency=len(SCHEDULE) + 2,
    worker_prefetch_multiplier=0,
    worker_redirect_stdouts=False,
)
