"""One request of an agent's, on its way from a socket to a batch and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from custos.call import Call, Taint
from custos.errors import InvalidInput, RequestFailed
from custos.policy import Verdict
from custos.protocol import requests
from custos.protocol.canonical import sorted_json
from custos.tracing import parse_traceparent
from custos_base.encryption import blind

#: Past this a request is parsed and judged off the event loop and outside the write transaction.
LARGE_BYTES = 64 * 1024

BODIES: dict[str, type[Any]] = {
    "status": requests.Wait,
    "claim": requests.Claim,
    "cancel": requests.Nothing,
    "outcome": requests.Outcome,
    "receipt": requests.Nothing,
    "taint": requests.TaintReport,
    "describe": requests.Definitions,
    "whoami": requests.Nothing,
}


def weight_of(data: bytes) -> int:
    """How many small requests this one counts as, when agents take turns."""
    return 1 + len(data) // 512


class Prejudged(NamedTuple):
    """A verdict reached outside the transaction. It stands if the policy and the taint are still these."""

    policy_hash: str
    taint: Taint
    asked: object
    verdict: Verdict


class Operation:
    __slots__ = (
        *("answer", "args", "body", "content", "data", "deliver", "detour", "id", "key", "kind"),
        *("found", "parked_on", "prejudged", "ref", "size", "status", "traceparent", "weight"),
    )
    body: Any
    args: bytes
    content: str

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
        self.weight = weight_of(data)
        #: The digest of the agent's key. Each batch checks it anew.
        self.key = key
        self.deliver, self.ref, self.traceparent = deliver, ref, traceparent
        self.status = 200
        self.answer: dict[str, Any] = {}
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
        if self.kind in BODIES:
            self.body = requests.parse(data, BODIES[self.kind])
        else:
            self.body, self.args = requests.parse_call(data)
            self.content = _content(self.body, self.args)
            # After the content is fixed: a retry may come from another span.
            self.traceparent = given = self.body.traceparent or self.traceparent
            if given and not self.body.trace_id and (parent := parse_traceparent(given)):
                self.body.trace_id = parent[0]

    def look_up(self, find: Callable[[], Any]) -> dict[str, Any]:
        """Have `found` filled on a detour. Returns the empty answer that stands until then."""
        self.detour = lambda: setattr(self, "found", find())
        return {}

    def fail(self, error: RequestFailed) -> None:
        self.status, self.answer = error.status, error.body()
        self.detour = self.parked_on = None


def _content(call: Call, args: bytes) -> str:
    rest = (call.tool, call.server, call.session, call.risk, call.confidence, call.context, call.trace_id)
    return blind(sorted_json((*rest, call.vouched, call.restrict, call.token, call.definition)) + args)
