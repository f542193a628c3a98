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
        # Each such process holds shared locks, which a crash lets go of. The checkpoint's outlasts a
        # roll-over, and the ledger's is the one that earlier versions look at.
        self._presence = [os.open(file, os.O_RDONLY) for file in (path.with_suffix(".checkpoint"), path)]

    def start(self) -> None:
        try:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            self._lock(fcntl.LOCK_SH)
            alone = False
        # Stamped under the lock, so a start that is alone is never later than that of a gate that joins it.
        start = self._attester.start(alone=alone)
        self._lock(fcntl.LOCK_SH)
        self._append([start], flush=False)

    def stop(self) -> list[Event]:
        stop = self._attester.stop()
        self.leave_to_parent()
        return [stop]

    def leave_to_parent(self) -> None:
        """Let go of the locks in a forked child, or the parent would seem to run as long as the child."""
        while self._presence:
            os.close(self._presence.pop())

    def _lock(self, how: int) -> None:
        for file in self._presence:
            fcntl.flock(file, how)

    def _record(self, heartbeat: Event) -> None:
        with suppress(Unavailable):
            self._append([heartbeat])
