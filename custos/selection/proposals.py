"""A call that a model proposes, in cascade's shape and as the engine's `Call`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from custos.call import Call
from custos.errors import InvalidInput
from custos.evidence.records import new_id
from custos.gate.transport import encode
from custos.gate.values import copied, plain
from custos.policy.tool_calls import read_call
from custos.protocol import requests
from custos.selection.strategies import number


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    confidence: float = 0.0


class Proposal(Struct):
    """`fields` is the call in cascade's shape, with the caller's own objects. `call` is what is judged."""

    fields: dict[str, Any]
    call: Call
    #: The canonical bytes of its arguments.
    args: bytes


def propose(
    given: Any, context: dict[str, Any], *, default_id: Any = None, trace_id: str | None = None
) -> Proposal:
    """A call's other fields join `context` but can't override it: a model may have written them."""
    if not isinstance(given, (dict, Mapping, ToolCall)):
        raise InvalidInput("a tool call is a dict with `name` and `arguments`, or a ToolCall")
    entry = dict(vars(given) if isinstance(given, ToolCall) else given)
    if entry.get("confidence") is not None:
        entry["confidence"] = number(entry["confidence"], "confidence")
    asked = read_call(entry)
    fields = {
        **(asked.context or {}),
        "id": entry.get("id", default_id),
        "name": asked.tool,
        "arguments": copied(asked.args),  # The caller may change its own while a reviewer decides.
    }
    if asked.confidence is not None:
        fields["confidence"] = asked.confidence
    # Frameworks' ids repeat, so the ledger gets one of our own.
    call = replace(
        asked,
        id=new_id(),
        trace_id=trace_id,
        args=plain(fields["arguments"]),
        context=plain(asked.context or {}) | context,
    )
    return Proposal(fields, *requests.parse_call(encode(call), written_here=True))
