"""Records in which a gate says that it is watching."""

from typing import Literal

from custos import __version__
from custos.evidence.records import Event, event

HEARTBEAT_SECONDS = 60


def attestation(
    reason: Literal["start", "heartbeat", "stop"], *, instance: str, uptime_ms: int, alone: bool = True
) -> Event:
    """`instance` tells one run of one process from the others that share the ledger.

    A start that is `alone` says that no other is running, so one that never said that it stopped has crashed.
    """
    return event(
        "attestation",
        attestation={
            "reason": reason,
            "instance": instance,
            "uptime_ms": int(uptime_ms),
            "interval_s": HEARTBEAT_SECONDS,
            "custos_version": __version__,
            **({"alone": alone} if reason == "start" else {}),
        },
    )
