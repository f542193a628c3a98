"""Records in which a gate says that it is watching."""

import threading
import time
from collections.abc import Callable
from typing import Literal

from msgspec import UNSET

from custos.evidence.records import Event, as_event, new_id
from custos.protocol.records import Attestation, AttestationRecord
from custos.version import __version__

HEARTBEAT_SECONDS = 60

Reason = Literal["start", "heartbeat", "stop"]


def attestation(reason: Reason, *, instance: str, uptime_ms: int, alone: bool = True) -> Event:
    """`instance` tells one run of one process from the others that share the ledger.

    A start that is `alone` says that no other is running, so one that never said that it stopped has crashed.
    """
    said = Attestation(
        reason,
        instance,
        int(uptime_ms),
        HEARTBEAT_SECONDS,
        __version__,
        alone if reason == "start" else UNSET,
    )
    return as_event(AttestationRecord, attestation=said)


class Attester:
    """Makes one run's attestations. Between `start` and `stop`, a thread hands `record` the heartbeats."""

    def __init__(self, record: Callable[[Event], object]) -> None:
        self._record, self._instance, self._started = record, new_id(), time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="custos-heartbeat", daemon=True)

    def start(self, *, alone: bool) -> Event:
        self._thread.start()
        return self._attest("start", alone)

    def stop(self) -> Event:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        return self._attest("stop")

    def _beat(self) -> None:
        while not self._stopped.wait(HEARTBEAT_SECONDS):
            self._record(self._attest("heartbeat"))

    def _attest(self, reason: Reason, alone: bool = True) -> Event:
        uptime_ms = int((time.monotonic() - self._started) * 1000)
        return attestation(reason, instance=self._instance, uptime_ms=uptime_ms, alone=alone)
