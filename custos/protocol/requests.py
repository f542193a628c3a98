"""The bodies of the agent API's requests, and their strict parsing."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from custos.call import MAX_ARGS_BYTES, MAX_REQUEST_BYTES, RISKS, Call, Name, Taint, Text
from custos.errors import InvalidInput, TooLarge
from custos.protocol import strictjson
from custos.protocol.canonical import canonical

Body = TypeVar("Body")

#: Each operation's place in the HTTP API. On the WebSocket it goes by its name.
ROUTES = {
    "call": ("POST", "/api/v1/calls"),
    "check": ("POST", "/api/v1/check"),
    "status": ("GET", "/api/v1/calls/{id}"),
    "claim": ("POST", "/api/v1/calls/{id}/claim"),
    "answer": ("POST", "/api/v1/calls/{id}/answer"),
    "cancel": ("POST", "/api/v1/calls/{id}/cancel"),
    "outcome": ("POST", "/api/v1/calls/{id}/outcome"),
    "receipt": ("GET", "/api/v1/calls/{id}/receipt"),
    "taint": ("POST", "/api/v1/sessions/{id}/taint"),
    "describe": ("POST", "/api/v1/tools"),
    "whoami": ("GET", "/api/v1/agent"),
}
MAX_WAIT_SECONDS = 3600

_decode_call = msgspec.json.Decoder(Call).decode


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class Wait(Struct, forbid_unknown_fields=True):
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0


class Claim(Struct, forbid_unknown_fields=True):
    claimant: Name | None = None


class UserAnswer(Struct, forbid_unknown_fields=True):
    approved: bool


class Outcome(Struct, forbid_unknown_fields=True):
    status: Literal["ok", "error"]
    result_hash: Name | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=2**52)] | None = None
    #: An execution that pauses for more input reports each leg, counted from 0.
    leg: Annotated[int, Meta(ge=0, le=1000)] = 0
    #: This leg ended by asking for input. The call has not ended, so `after` does not count it yet.
    paused: bool = False


class TaintReport(Struct, forbid_unknown_fields=True):
    level: Taint
    source: Text = ""
    suspicious: Annotated[int, Meta(ge=0, le=10**6)] = 0
    #: A report that is sent again under its id adds its suspicious items only once.
    id: Name | None = None


class Definitions(Struct, forbid_unknown_fields=True):
    tools: Annotated[list[dict[str, Any]], Meta(max_length=2000)]
    server: Name | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(name := tool.get("name"), str) and 0 < len(name) <= 256 for tool in self.tools):
            raise ValueError("each tool needs a `name` of 1 to 256 characters")


#: The body of each operation but `call` and `check`, which take a `Call`.
BODIES: dict[str, type[Any]] = {
    "status": Wait,
    "claim": Claim,
    "answer": UserAnswer,
    "cancel": Nothing,
    "outcome": Outcome,
    "receipt": Nothing,
    "taint": TaintReport,
    "describe": Definitions,
    "whoami": Nothing,
}


def request_too_large() -> TooLarge:
    return TooLarge(f"the request is too large: arguments may take {MAX_ARGS_BYTES // 2**20} MiB")


def _load(data: bytes, *, exact_numbers: bool = True) -> Any:
    if len(data) > MAX_REQUEST_BYTES:
        raise request_too_large()
    # The request's own object does not count against the depth of its arguments.
    return strictjson.loads(data or b"{}", max_depth=strictjson.MAX_DEPTH + 1, exact_numbers=exact_numbers)


def convert(value: Any, shape: type[Body] | Any) -> Body:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)[:300].replace("`$.", "`")) from None


def parse(data: bytes, shape: type[Body]) -> Body:
    """Parse any body but a call. No tool gets its numbers, so they may be rounded."""
    return convert(_load(data, exact_numbers=False), shape)


def parse_call(data: bytes, *, written_here: bool = False) -> tuple[Call, bytes]:
    """A call, and the canonical bytes of its arguments.

    Text that this process has encoded has no duplicate key and no inexact number, so it is read only once.
    """
    call = (_read_once(data) if written_here else None) or as_call(_load(data))
    if call.user and call.user.verified:
        raise InvalidInput("a call can't set `user.verified`: only a personal key does (`custos login`)")
    args = canonical(call.args)
    if len(args) > MAX_ARGS_BYTES:
        raise request_too_large()
    return call, args


def _read_once(data: bytes) -> Call | None:
    """Return None for anything unusual, which `as_call` then accepts or explains."""
    try:
        return (
            _decode_call(data) if len(data) <= MAX_ARGS_BYTES and strictjson.is_surely_strict(data) else None
        )
    except msgspec.DecodeError:
        return None


def as_call(fields: Any) -> Call:
    """Null counts as absent, a risk may be its number, a user its id, and a server as records show it."""
    if type(fields) is dict:
        if None in fields.values():
            fields = {name: value for name, value in fields.items() if value is not None}
        if type(risk := fields.get("risk")) is int and 0 <= risk < len(RISKS):
            fields = fields | {"risk": RISKS[risk]}
        if type(server := fields.get("server")) is dict and server.keys() == {"id"}:
            fields = fields | {"server": server["id"]}
        if type(user := fields.get("user")) is str:
            fields = fields | {"user": {"id": user}}
    return convert(fields, Call)
