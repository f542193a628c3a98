"""Taking turns at the files in CUSTOS_HOME."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings


@contextmanager
def locked(name: str) -> Iterator[None]:
    with open(settings.CUSTOS_HOME / name, "ab", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
