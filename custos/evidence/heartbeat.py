"""A local gate's start, heartbeats and stop, which show `coverage` when it was running."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from custos.errors import Unavailable
from custos.evidence.attestations import Attester
from custos.evidence.records import Event


class Heartbeats:
    """Gives `append` the records that attest to one process's use of the ledger at `path`."""

    def __init__(self, path: Path, append: Callable[..., None]) -> None:
        self._append, self._attester = append, Attester(self._record)
        # Each such process holds a shared lock on the ledger, which a crash lets go of.
        self._presence = os.open(path, os.O_RDONLY)

    def start(self) -> None:
        try:
            fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            alone = False
        # Stamped under the lock, so a start that is alone is never later than that of a gate that joins it.
        start = self._attester.start(alone=alone)
        fcntl.flock(self._presence, fcntl.LOCK_SH)
        self._append([start], flush=False)

    def stop(self) -> list[Event]:
        stop = self._attester.stop()
        os.close(self._presence)
        return [stop]

    def leave_to_parent(self) -> None:
        """Let go of the lock in a forked child, or the parent would seem to run for as long as the child."""
        os.close(self._presence)

    def _record(self, heartbeat: Event) -> None:
        with suppress(Unavailable):
            self._append([heartbeat])
