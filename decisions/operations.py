"""One request of an agent's, on its way from a socket to a batch and back."""

import time
from collections.abc import Callable
from typing import Any

from custos.errors import InvalidInput, RequestFailed
from custos.lifecycle.calls import Submitted, submitted
from custos.lifecycle.verdicts import Prejudged
from custos.protocol import requests
from custos.protocol.answers import Error, Problem
from custos_base.encryption import blind
from decisions import refused_outcomes

#: Past this a request is parsed and judged off the event loop and outside the write transaction.
LARGE_BYTES = 64 * 1024


def weight_of(data: bytes) -> int:
    """How many small requests this one counts as, when agents take turns."""
    return 1 + len(data) // 512


class Operation:
    __slots__ = (
        *("answer", "arrived", "body", "data", "deliver", "detour", "id", "key", "kind"),
        *("found", "parked_on", "prejudged", "ref", "size", "status", "submitted", "traceparent", "weight"),
    )
    body: Any
    submitted: Submitted

    def __init__(
        self,
        kind: str,
        id: str | None,
        data: bytes,
        *,
        key: str,
        deliver: Callable[["Operation"], None],
        ref: int | None = None,
        traceparent: str | None = None,
    ) -> None:
        self.kind, self.id, self.data, self.size = kind, id or "", data, len(data)
        self.weight, self.arrived = weight_of(data), time.monotonic()
        #: The digest of the agent's key. Each batch checks it anew.
        self.key = key
        self.deliver, self.ref, self.traceparent = deliver, ref, traceparent
        self.status = 200
        #: One of `custos.protocol.answers`, or a receipt.
        self.answer: Any = None
        self.prejudged: Prejudged | None = None
        #: Slow work that a batch wants done outside its transaction, before it sees this again.
        self.detour: Callable[[], None] | None = None
        #: What a detour looked up.
        self.found: Any = None
        #: The approval whose settling a `status` request waits for.
        self.parked_on: int | None = None

    def parse(self) -> None:
        data, self.data = self.data, b""
        if self.kind not in requests.ROUTES:
            raise InvalidInput(f"unknown operation; expected one of {', '.join(requests.ROUTES)}")
        if "{id}" not in requests.ROUTES[self.kind][1]:
            if self.id:
                raise InvalidInput(f"the operation {self.kind} takes no `id` beside its body")
        elif not 0 < len(self.id) <= 256 or "\0" in self.id:
            raise InvalidInput("an id has 1 to 256 characters, and no NUL")
        if self.kind in requests.BODIES:
            self.body = requests.parse(data, requests.BODIES[self.kind])
        else:
            self.submitted = submitted(data, blind, self.traceparent)
            self.body = self.submitted.call
            self.traceparent = self.body.traceparent

    def look_up(self, find: Callable[[], Any]) -> None:
        """Have `found` filled on a detour."""
        self.detour = lambda: setattr(self, "found", find())

    def prejudge(self, work: Callable[[], Prejudged]) -> None:
        """Have `prejudged` filled on a detour."""
        self.detour = lambda: setattr(self, "prejudged", work())

    def fail(self, error: RequestFailed) -> None:
        self.status, self.answer = error.status, Error(Problem(error.code, str(error)))
        self.detour = self.parked_on = None
        if self.kind == "outcome" and error.status in (429, 503):
            refused_outcomes.note(self.key, self.id)
