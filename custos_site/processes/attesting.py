"""Attestations that this gate was watching: at its start, at intervals, and at its stop."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import connection

from custos.evidence.attestations import Attester
from custos.evidence.records import Event
from custos_base.db import write
from ledger.recording import record

logger = logging.getLogger("custos.serve")


@contextmanager
def attesting() -> Iterator[None]:
    heart = Attester(_record)
    _record(heart.start(alone=not settings.CUSTOS_CLUSTER))
    try:
        yield
    finally:
        _record(heart.stop())


def _record(attestation: Event) -> None:
    try:
        with write():
            record(attestation)
    except Exception:
        logger.exception("an attestation was not recorded")
    finally:
        connection.close()
