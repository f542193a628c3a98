"""Attestations that this gate was watching: at its start, at intervals, and at its stop."""

import logging
import threading
import time

from django.conf import settings
from django.db import connection

from custos.evidence.attestations import HEARTBEAT_SECONDS, attestation
from custos.evidence.records import new_id
from ledger.intake import record
from ledger.platform.db import write

logger = logging.getLogger("custos.serve")


class Presence:
    def __init__(self) -> None:
        self._instance, self._started = new_id(), time.monotonic()
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="custos-heartbeat", daemon=True)

    def __enter__(self) -> None:
        self._attest("start")
        self._heart.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._heart.join()

    def _beat(self) -> None:
        while not self._stopping.wait(HEARTBEAT_SECONDS):
            self._attest("heartbeat")
        self._attest("stop")

    def _attest(self, reason: str) -> None:
        uptime_ms = round((time.monotonic() - self._started) * 1000)
        alone = not settings.CUSTOS_CLUSTER
        try:
            with write():
                record(attestation(reason, instance=self._instance, uptime_ms=uptime_ms, alone=alone))  # type: ignore[arg-type]
        except Exception:
            logger.exception("an attestation was not recorded")
        finally:
            connection.close()
