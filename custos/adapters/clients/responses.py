"""OpenAI's Responses, with the history in the request or stored at the server."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.clients import response_items as items
from custos.adapters.clients.exchange import Exchange, Json, Turn, without
from custos.adapters.results import ToolResult
from custos.evidence.records import new_id
from custos.gate.flows import Flow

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
        return items.key_of(call)

    def results(self) -> list[ToolResult]:
        asked, found, others = dict[Hashable, ModelCall](), [], []
        for item in self.history:
            key = self.key(item)
            if items.may_be_call(item):
                asked[key] = self.ask(item)
            elif items.is_output(item) and item["type"] != "program_output":
                # A screenshot holds no text to scan.
                output = None if item["type"] == "computer_call_output" else item.get("output", item)
                found.append(ToolResult(key, asked.get(key), output, item.get("status") == "failed", item))
            else:
                others.append(item)
        return found + items.hosted_output(others)

    def add_notice(self, holder: Json, notice: str) -> None:
        items.add_notice(holder, notice)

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
            if turn or items.may_be_call(item):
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
        return items.hosted_output(self.reply.get("output") or ())

    def calls(self) -> list[Json]:
        return items.calls_in(self.reply.get("output") or [])

    def ask(self, call: Json) -> ModelCall:
        return items.model_call(call, self._declared)

    def rewrite(self, call: Json, judged: JudgedCall) -> None:
        items.rewrite(call, judged)

    def spoken(self) -> list[Json]:
        stored = self.body.get("store") is not False
        return [
            {name: value for name, value in item.items() if value is not None}
            for item in self.reply.get("output") or ()
            if stored or item.get("type") != "reasoning" or item.get("encrypted_content")
        ]

    def refusal(self, call: Json, text: str) -> Json:
        return items.refusal(call, text)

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

    def _judged(self) -> list[JudgedCall] | None:
        if self.reply.get("background") or not self.body:
            self.on_blocked = "skip" if self.on_blocked == "tell" else self.on_blocked
        if self.reply.get("status") in ("queued", "in_progress") and self.calls():
            self.reply["output"] = without(self.reply["output"], self.calls())
        return None if self.body or not self.calls() else self.guard.noted(("judged", self.reply.get("id")))

    def judging(self) -> Flow[list[JudgedCall]]:
        if earlier := self._judged():
            return earlier
        if judged_calls := (yield from super().judging()):
            self.guard.note(("judged", self.reply.get("id")), judged_calls)
        return judged_calls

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
            response["output"] = [one for one in response.get("output") or () if not items.may_be_call(one)]
        self.broken |= kind == "error"
        if (index := event.get("output_index")) is None:
            return [self._numbered(event)]
        item = event.get("item") or {}
        if kind == "response.output_item.added" and not items.may_be_call(item):
            self._places[index] = len(self._shown)
            self._shown.append(item)
        elif kind == "response.output_item.done":
            self._done.append(item)
            if index in self._places:
                self._shown[self._places[index]] = item
        if index not in self._places or items.may_be_call(item):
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

    def _settling(self) -> Flow[bool]:
        yield from ()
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
