"""The client's requests that a policy judges: tool calls, resource reads, prompts and unknown methods."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from custos.errors import InvalidInput
from custos.mcp.messages import REFUSED, VERSION_KEY, Id, Message, error, part
from custos.protocol.canonical import canonical, sha256
from custos.tracing import parse_traceparent

CALL_TOOL, READ_RESOURCE, GET_PROMPT = "tools/call", "resources/read", "prompts/get"
#: The parameter that says what each of MCP's own calls is about.
SUBJECT = {CALL_TOOL: "name", READ_RESOURCE: "uri", GET_PROMPT: "name"}
#: Requests that run nothing and fetch no content of their own. Every other request is a call.
UNJUDGED = frozenset(
    [
        *("initialize", "server/discover", "ping", "logging/setLevel", "completion/complete"),
        *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
        *("resources/subscribe", "resources/unsubscribe", "subscriptions/listen"),
        *("tasks/get", "tasks/list", "tasks/result", "tasks/update", "tasks/cancel"),
    ]
)
TOKEN_KEY, NOTICE_KEY = "custos_token", "custos_notice"
# Parameters that belong to the protocol, whatever the method.
_ENVELOPE = ("_meta", "task", "inputResponses", "requestState")
# An output schema with only these keywords takes any further property.
_OPEN_SCHEMA = frozenset({"type", "properties", "required", "title", "description", "$schema", "$defs"})


def is_call(method: str, *, has_id: bool) -> bool:
    """Tell whether a client's message with this method must be judged. A reply has the method ""."""
    if not method or method in UNJUDGED:
        return False
    return has_id or not method.startswith("notifications/")


class McpCall:
    """A request to judge. `name` and `args` are what the policy sees as its tool and arguments."""

    def __init__(self, id: Id, method: str, params: Any) -> None:
        # A lenient server may run `Tools/Call` as well, so that is judged, and forwarded, as the real one.
        self.method = usual if (usual := method.strip().casefold()) in SUBJECT else method
        self.id, self.params = id, {} if params is None else params
        if not isinstance(self.params, (dict, Mapping)) or not isinstance(
            self.params.get("_meta") or {}, dict
        ):
            raise InvalidInput("`params` and `_meta` must be objects")
        self.meta: dict[str, Any] = self.params.get("_meta") or {}
        self.modern = VERSION_KEY in self.meta
        self.name, self.args = self._as_judged()

    def _as_judged(self) -> tuple[str, dict[str, Any]]:
        if self.method not in SUBJECT:
            return self.method, {name: value for name, value in self.params.items() if name not in _ENVELOPE}
        if not isinstance(subject := self.params.get(SUBJECT[self.method]), str):
            raise InvalidInput(f"{self.method} needs a `{SUBJECT[self.method]}` that is text")
        if self.method == READ_RESOURCE:
            return self.method, {"uri": subject}
        arguments = {} if self.params.get("arguments") is None else self.params["arguments"]
        if not isinstance(arguments, dict):
            raise InvalidInput("`arguments` must be an object")
        if self.method == GET_PROMPT:
            return self.method, {"name": subject, "arguments": arguments}
        if subject in SUBJECT:  # The policy's rules for that method would release it.
            raise InvalidInput(f"a tool can't be named {subject}")
        return subject, arguments

    @cached_property
    def identity(self) -> tuple[str, str, str]:
        """Equal for calls of the same thing with the same arguments."""
        return self.method, self.name, sha256(canonical(self.args))

    @property
    def trace_id(self) -> str | None:
        found = self.meta and parse_traceparent(str(self.meta.get("traceparent")))
        return found[0] if found else None

    def released(self, tool: str, args: dict[str, Any], token: str | None) -> dict[str, Any]:
        """Return the params to run with. Only the gate's token goes on, never one that the client brought."""
        if self.method == CALL_TOOL:
            params = {**self.params, "name": tool, "arguments": args}
        else:
            params = {name: self.params[name] for name in _ENVELOPE if name in self.params} | args
        if params.get("arguments") == {} and "arguments" not in self.params:
            del params["arguments"]
        if token:
            params["_meta"] = {**self.meta, TOKEN_KEY: token}
        elif TOKEN_KEY in self.meta:
            params["_meta"] = {key: value for key, value in self.meta.items() if key != TOKEN_KEY}
        return params

    def refusal(self, text: str, code: int = REFUSED) -> Message:
        """Return the reply that tells the model why it gets no output."""
        # Only a tool's result can be a failure, and a client that asked for a task takes no result.
        if self.method != CALL_TOOL or self.params.get("task") is not None:
            return error(self.id, code, text)
        result = {"content": [{"type": "text", "text": text}], "isError": True}
        complete = {"resultType": "complete"} if self.modern else {}
        return {"jsonrpc": "2.0", "id": self.id, "result": result | complete}

    def with_notice(self, reply: Message, notice: str, output_schema: dict[str, Any] | None) -> Message:
        """Return `reply` with a sentence for the model after its output."""
        if failure := part(reply, "error"):
            return reply | {"error": failure | {"message": f"{failure.get('message', '')}\n\n{notice}"}}
        result = part(reply, "result")
        if result.get("resultType") == "input_required":  # The last leg brings the output.
            return reply
        text = {"type": "text", "text": notice}
        field, item = {
            READ_RESOURCE: ("contents", {"uri": "custos://notice", "mimeType": "text/plain", "text": notice}),
            GET_PROMPT: ("messages", {"role": "user", "content": text}),
        }.get(self.method, ("content", text))
        result = result | {"_meta": part(result, "_meta") | {NOTICE_KEY: notice}}
        if self.method in SUBJECT and isinstance(items := result.get(field) or [], list):
            result[field] = [*items, item]
        # Some clients show the model only this part, and all check it against the schema.
        structured = result.get("structuredContent")
        if (
            isinstance(structured, dict)
            and output_schema is not None
            and output_schema.keys() <= _OPEN_SCHEMA
        ):
            result["structuredContent"] = structured | {NOTICE_KEY: notice}
        return reply | {"result": result}
