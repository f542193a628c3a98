"""OpenAI's Responses, with the history in the request or stored at the server."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from custos.adapters.clients.exchange import Exchange, Json, Turn, json_text, without
from custos.adapters.guard import Blocked
from custos.adapters.permits import Ask, Permit
from custos.adapters.results import ToolResult
from custos.evidence.records import new_id
from custos.gate.values import plain

#: Built-in tools that the caller runs, and the field that holds their arguments.
_BUILT_IN = {"shell_call": "action", "local_shell_call": "action", "apply_patch_call": "operation"}
_CALLS = {"function_call", "custom_tool_call", "computer_call", "mcp_approval_request", *_BUILT_IN}
_HOSTED = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    "code_interpreter_call": "code_interpreter",
    "shell_call_output": "shell",
    "mcp_call": "mcp",
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Exchange):
    history_field = "input"
    #: The id under which the caller knows a streamed response.
    _shown_id: str | None = None
    _sequence = -1

    def read_history(self) -> list[Json]:
        self._shown: list[Json] = []
        given = self.body.get(self.history_field) or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def key(self, call: Json) -> Hashable:
        return call.get("call_id") or call.get("id")

    def results(self) -> list[ToolResult]:
        asked, found = dict[Hashable, Ask](), []
        for item in self.history:
            kind = item.get("type") or ""
            if kind in _CALLS:
                asked[self.key(item)] = self.ask(item)
            elif kind.removesuffix("_output") in _CALLS:
                # A screenshot holds no text to scan.
                output = None if kind == "computer_call_output" else item.get("output")
                key = self.key(item)
                found.append(ToolResult(key, asked.get(key), output, item.get("status") == "failed"))
        return found

    @property
    def _conversation(self) -> str | None:
        given = self.body.get("conversation")
        return given.get("id") if isinstance(given, dict) else given

    def restore(self) -> list[Json]:
        history: list[Json] = []
        restored: set[int] = set()
        for item in self.history:
            turn = self.guard.noted(("turn", (item.get("type"), self.key(item)))) if self.key(item) else None
            if turn is None or not self.belongs(turn):
                history.append(item)
            elif id(turn) not in restored:  # One turn stands for all the items that the caller was shown.
                history += turn.messages + turn.refusals
                restored.add(id(turn))
        previous = self.body.get("previous_response_id")
        real, owed = self.guard.noted(("owed", previous or self._conversation)) or (previous, [])
        if previous and real != previous:
            self.body = {**self.body, "previous_response_id": real}
        return owed + history

    def remember(self, turn: Turn | None, released: list[Hashable]) -> None:
        real = self.reply.get("id")
        owed = (real, turn.refusals) if turn else None
        if owed:
            self.guard.note(("owed", self._shown_id or real), owed)
        if self._conversation:
            self.guard.note(("owed", self._conversation), owed)
        for item in self._shown + (self.reply.get("output") or []):
            if turn or item.get("type") in _CALLS:
                self.guard.note(("turn", (item.get("type"), self.key(item))), turn)

    def follow_up(self) -> Json:
        if self._conversation:  # It already holds everything else.
            return {**self.body, "input": self._latest}
        return super().follow_up()

    def answers(self, refusals: list[Json]) -> list[Json]:
        self._latest = refusals
        return refusals

    @cached_property
    def _declared(self) -> set[Any]:
        tools = self.body.get("tools") or self.reply.get("tools") or ()
        return {tool.get("name") for tool in tools if tool.get("type") == "function"}

    def hosted(self) -> list[ToolResult]:
        return [
            ToolResult(
                item.get("approval_request_id") or item.get("id"),
                Ask(item.get("name") or _HOSTED[item["type"]], {}),
                item,
                bool(item.get("error")),
            )
            for item in self.reply.get("output") or ()
            if item.get("type") in _HOSTED
        ]

    def calls(self) -> list[Json]:
        output = self.reply.get("output") or []
        # A hosted shell has run already, and its output is in the same response.
        hosted = {item.get("call_id") for item in output if item.get("type") == "shell_call_output"}
        return [item for item in output if item.get("type") in _CALLS and self.key(item) not in hosted]

    def ask(self, call: Json) -> Ask:
        kind, name, server = call["type"], call.get("name") or "", call.get("namespace")
        if kind == "function_call":
            return Ask(name, call.get("arguments"), () if server else self._declared, server=server)
        if kind == "custom_tool_call":
            return Ask(name, {"input": call.get("input")}, server=server)
        if kind == "mcp_approval_request":
            return Ask(name, call.get("arguments"), rewritable=False, server=call.get("server_label"))
        if kind == "computer_call":
            return Ask("computer", {"actions": call.get("actions") or [call.get("action")]}, rewritable=False)
        return Ask(kind.removesuffix("_call"), call.get(_BUILT_IN[kind]))

    def rewrite(self, call: Json, permit: Permit) -> None:
        if call["type"] == "function_call":
            call.update(name=permit.tool, arguments=json_text(permit.args))
        elif call["type"] == "custom_tool_call":
            call["input"] = permit.args.get("input", "")
        else:
            call[_BUILT_IN[call["type"]]] = plain(permit.args)

    def spoken(self) -> list[Json]:
        stored = self.body.get("store") is not False
        return [
            {name: value for name, value in item.items() if value is not None}
            for item in self.reply.get("output") or ()
            if stored or item.get("type") != "reasoning" or item.get("encrypted_content")
        ]

    def refusal(self, call: Json, text: str) -> Json:
        kind = call["type"]
        answer: Json = {"type": f"{kind}_output", "call_id": self.key(call), "output": text}
        if kind == "computer_call":  # Its only possible answer is a screenshot.
            raise Blocked(f"computer: {text}")
        if kind == "mcp_approval_request":
            return {
                "type": "mcp_approval_response",
                "approval_request_id": call["id"],
                "approve": False,
                "reason": text,
            }
        if kind == "shell_call":
            answer["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
        elif kind == "apply_patch_call":
            answer["status"] = "failed"
        return answer

    def show(self, refused: list[Json], notice: str) -> None:
        if refused:
            self.reply["output"] = without(self.reply["output"], refused)
        if notice:
            content = [{"type": "output_text", "text": notice, "annotations": []}]
            self.reply["output"].append(
                {
                    "type": "message",
                    "id": f"msg_{new_id()}",
                    "role": "assistant",
                    "status": "completed",
                    "content": content,
                }
            )

    def wants_json(self) -> bool:
        return ((self.body.get("text") or {}).get("format") or {}).get("type", "text") != "text"

    # A background response is fetched again and again, and each of its calls is judged once.

    def _judged(self) -> list[Permit] | None:
        if self.reply.get("background") or not self.body:
            self.on_blocked = "skip" if self.on_blocked == "tell" else self.on_blocked
        if self.reply.get("status") in ("queued", "in_progress") and self.calls():
            self.reply["output"] = without(self.reply["output"], self.calls())
        return None if self.body or not self.calls() else self.guard.noted(("judged", self.reply.get("id")))

    def _keep(self, permits: list[Permit]) -> list[Permit]:
        if permits:
            self.guard.note(("judged", self.reply.get("id")), permits)
        return permits

    def admit(self) -> list[Permit]:
        return self._judged() or self._keep(super().admit())

    async def aadmit(self) -> list[Permit]:
        return self._judged() or self._keep(await super().aadmit())

    # Streams. The caller sees one response, whose calls come last.

    def _numbered(self, event: Json) -> Json:
        self._sequence += 1
        return {**event, "sequence_number": self._sequence}

    def feed(self, event: Json) -> Iterable[Json]:
        kind = event.get("type")
        if kind == "response.created":
            #: By the server's index, the caller's index of each item that is not held back.
            self._places: dict[int, int] = {}
            self._done: list[Json] = []
        if kind in _ENDINGS:
            self._ending, self.reply = event, event["response"]
            self.reply["output"] = self.reply.get("output") or self._done
            return []
        if isinstance(response := event.get("response"), dict):
            if self.hidden:
                return []
            self._shown_id = response.get("id")
            response["output"] = [
                one for one in response.get("output") or () if one.get("type") not in _CALLS
            ]
        self.broken |= kind == "error"
        if (index := event.get("output_index")) is None:
            return [self._numbered(event)]
        item = event.get("item") or {}
        if kind == "response.output_item.added" and item.get("type") not in _CALLS:
            self._places[index] = len(self._shown)
            self._shown.append(item)
        elif kind == "response.output_item.done":
            self._done.append(item)
            if index in self._places:
                self._shown[self._places[index]] = item
        if index not in self._places or item.get("type") in _CALLS:
            return []
        return [self._numbered({**event, "output_index": self._places[index]})]

    def closing(self) -> Iterable[Json]:
        shown = {(item.get("type"), self.key(item)) for item in self._shown}
        rest = [item for item in self.reply["output"] if (item.get("type"), self.key(item)) not in shown]
        for index, item in enumerate(rest, len(self._shown)):
            for event in _events_of(item):
                yield self._numbered({**event, "output_index": index})
        response = {**self.reply, "id": self._shown_id, "output": self._shown + rest}
        yield self._numbered({**self._ending, "response": response})


class Compaction(Responses):
    """A model reads the history, tool results too, and the reply is that history made shorter."""

    def admit(self) -> list[Permit]:
        return []

    async def aadmit(self) -> list[Permit]:
        return []

    def _settle(self, permits: list[Permit]) -> bool:
        return False


class StoredItems(Compaction):
    """Items that are added to a conversation, where its next response will read them."""

    history_field = "items"

    def restore(self) -> list[Json]:
        return self.history


def _events_of(item: Json) -> Iterable[Json]:
    kind = item["type"]
    field = {"function_call": "arguments", "custom_tool_call": "input"}.get(kind)
    empty: Json = {field: ""} if field else {"content": []} if kind == "message" else {}
    yield {"type": "response.output_item.added", "item": item | empty}
    if field:
        named = {"item_id": item.get("id"), "name": item.get("name")}
        yield {"type": f"response.{kind}_{field}.delta", "item_id": item.get("id"), "delta": item[field]}
        yield {"type": f"response.{kind}_{field}.done", field: item[field], **named}
    for index, part in enumerate(item["content"] if kind == "message" else ()):
        place = {"item_id": item.get("id"), "content_index": index}
        yield {"type": "response.content_part.added", "part": {**part, "text": ""}, **place}
        yield {"type": "response.output_text.delta", "delta": part.get("text", ""), "logprobs": [], **place}
        yield {"type": "response.output_text.done", "text": part.get("text", ""), "logprobs": [], **place}
        yield {"type": "response.content_part.done", "part": part, **place}
    yield {"type": "response.output_item.done", "item": item}
