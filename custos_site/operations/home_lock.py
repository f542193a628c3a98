"""Who may use CUSTOS_HOME, and when. The locks are on folders, and end with the process that holds them."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from custos.errors import Conflict


def require_owner(home: Path) -> None:
    """Root can write anywhere, and would leave private files that the server can't open."""
    if os.geteuid() == 0 and home.exists() and (owner := home.stat().st_uid) != 0:
        raise Conflict(f"{home} belongs to the user with id {owner}: run this as that user, not as root")


def lock_shared(home: Path) -> None:
    """Wait for a restore to end, and keep any other away for as long as this process lives."""
    with suppress(OSError):  # Some network file systems have no locks.
        fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_SH)


@contextmanager
def exclusive(folder: Path, refusal: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(refusal) from None
        except OSError:  # As in `lock_shared`.
            pass
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch(home: Path, prefix: str) -> Iterator[Path]:
    """Make a private folder, under `exclusive`. Any other with this prefix outlived a `kill -9`."""
    for left in home.glob(f"{prefix}*"):
        shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=home) as folder:
        yield Path(folder)
