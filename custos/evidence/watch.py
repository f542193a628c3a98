"""A local gate's start, heartbeats and stop, which show `coverage` when it was running."""

import fcntl
import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from custos.errors import Unavailable
from custos.evidence import attestations
from custos.evidence.records import Event, new_id

if TYPE_CHECKING:
    from custos.evidence.file_ledger import FileLedger


class Watch:
    def __init__(self, ledger: "FileLedger") -> None:
        self._ledger, self._instance, self._started = ledger, new_id(), time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="custos-heartbeat", daemon=True)
        # Each gate that watches holds a shared lock on the ledger, which a crash lets go of.
        self._presence = os.open(ledger.path, os.O_RDONLY)

    def start(self) -> None:
        self._thread.start()
        try:
            fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            alone = False
        # Stamped under the lock, so a start that is alone is never later than that of a gate that joins it.
        start = attestations.attestation("start", instance=self._instance, uptime_ms=0, alone=alone)
        fcntl.flock(self._presence, fcntl.LOCK_SH)
        self._ledger.append([start], flush=False)

    def stop(self) -> list[Event]:
        self._stopped.set()
        self._thread.join()
        os.close(self._presence)
        return [attestations.attestation("stop", instance=self._instance, uptime_ms=self._uptime_ms())]

    def _beat(self) -> None:
        while not self._stopped.wait(attestations.HEARTBEAT_SECONDS):
            beat = attestations.attestation("heartbeat", instance=self._instance, uptime_ms=self._uptime_ms())
            with suppress(Unavailable):
                self._ledger.append([beat])

    def _uptime_ms(self) -> int:
        return int((time.monotonic() - self._started) * 1000)
