"""Tool calls as other programs write them: ours, cascade's, OpenAI's, Anthropic's and LangChain's."""

from typing import Any

from custos.call import Call
from custos.errors import InvalidInput
from custos.protocol import strictjson
from custos.protocol.requests import as_call

_ARGUMENT_KEYS = frozenset({"arguments", "args", "input"})


def read_calls(data: Any) -> list[Call]:
    """One call, a list of them, or a message with `tool_calls`."""
    if isinstance(data, dict):
        data = data.get("tool_calls", [data]) or []
    if not isinstance(data, list):
        raise InvalidInput("expected a tool call or a list of them")
    calls = []
    for number, entry in enumerate(data, 1):
        try:
            calls.append(read_call(entry))
        except InvalidInput as error:
            raise InvalidInput(f"call {number}: {error}") from None
    return calls


def read_call(entry: Any) -> Call:
    if not isinstance(entry, dict):
        raise InvalidInput("expected an object with `tool` or `name`")
    return as_call(entry if "tool" in entry else _in_our_shape(entry))


def _in_our_shape(entry: dict[str, Any]) -> dict[str, Any]:
    fields = dict(entry)
    if isinstance(function := fields.pop("function", None), dict):
        fields |= function
    if "name" not in fields:
        raise InvalidInput("expected `tool`, `name` or `function.name`")
    given = list(map(fields.pop, _ARGUMENT_KEYS.intersection(fields)))
    if len(given) > 1:
        raise InvalidInput("the arguments are given twice")
    args = given[0] if given and given[0] not in (None, "") else {}
    call = {
        "tool": fields.pop("name"),
        "args": strictjson.loads(args.encode()) if isinstance(args, str) else args,
        "id": str(fields["id"]) if fields.get("id") not in (None, "") else None,
        "confidence": fields.pop("confidence", None),
    }
    # As in cascade, a call's other fields are its context.
    context = fields.pop("context", None) or {}
    return call | {"context": context | fields if isinstance(context, dict) else context}
