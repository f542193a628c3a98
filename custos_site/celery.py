"""The Celery app. Its only tasks are the sweeps, which beat sends and any worker may run."""

import os
import socket
import zlib

import django
from celery import Celery
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "custos_site.settings")
django.setup()
autodiscover_modules("tasks")

from custos_base.sweeps import SCHEDULE  # noqa: E402
from custos_base.wakeups import namespace  # noqa: E402

# Installations that share a Redis must not take each other's tasks.
PREFIX = f"{namespace()}:"
# Nor must versions with other sweeps, whose tasks a worker would log as errors.
QUEUE = f"sweeps.{zlib.crc32(' '.join(sorted(SCHEDULE)).encode()):08x}"
# The consumer waits for Redis with no timeout, so only TCP's probes find that its connection was dropped.
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}
REDIS_OPTIONS = {
    "global_keyprefix": PREFIX,
    "interval_max": 1,
    "socket_connect_timeout": 2,
    "socket_keepalive": True,
    "socket_keepalive_options": {getattr(socket, k): v for k, v in _PROBES.items() if hasattr(socket, k)},
    "socket_timeout": 15,
}

# Each sweep tidies its own connections. Celery's Django fixup would also close the shared pool.
app = Celery("custos", broker=settings.CELERY_BROKER_URL, fixups=[])
app.conf.update(
    beat_schedule=SCHEDULE,
    beat_scheduler="celery.beat:Scheduler",
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options=REDIS_OPTIONS if settings.CUSTOS_CLUSTER else {"polling_interval": 0.05},
    task_default_queue=QUEUE,
    task_ignore_result=True,
    # It applies to no task of ours, but without it Celery warns at each lost connection.
    worker_cancel_long_running_tasks_on_connection_loss=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_pool="threads",
    # A sweep that is still running turns its next task away at once, so each needs one thread at most.
    worker_concurrency=len(SCHEDULE) + 2,
    worker_prefetch_multiplier=0,
    worker_redirect_stdouts=False,
)
