"""A local gate's start, heartbeats and stop, which show `coverage` when it was running."""

import fcntl
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from custos.errors import Unavailable
from custos.evidence.attestations import Heart
from custos.evidence.records import Event

if TYPE_CHECKING:
    from custos.evidence.local_ledger import FileLedger


class Watch:
    def __init__(self, ledger: "FileLedger") -> None:
        self._ledger, self._heart = ledger, Heart(self._record)
        # Each gate that watches holds a shared lock on the ledger, which a crash lets go of.
        self._presence = os.open(ledger.path, os.O_RDONLY)

    def start(self) -> None:
        try:
            fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            alone = False
        # Stamped under the lock, so a start that is alone is never later than that of a gate that joins it.
        start = self._heart.start(alone=alone)
        fcntl.flock(self._presence, fcntl.LOCK_SH)
        self._ledger.append([start], flush=False)

    def stop(self) -> list[Event]:
        stop = self._heart.stop()
        os.close(self._presence)
        return [stop]

    def _record(self, heartbeat: Event) -> None:
        with suppress(Unavailable):
            self._ledger.append([heartbeat])
