"""Anthropic's Messages."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall, arguments
from custos.adapters.clients.exchange import Exchange, Json, Turn, json_text, without
from custos.adapters.errors import Ungated
from custos.adapters.hosted import hosted_in
from custos.adapters.results import ToolResult
from custos.errors import InvalidInput
from custos.gate.values import plain

#: The first is the caller's to run, and the others are the provider's.
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


def _blocks(message: Json, kind: str) -> list[Json]:
    content = message.get("content")
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


def _check(block: Json) -> None:
    kind = str(block.get("type"))
    if ("input" in block or kind.endswith(("_use", "_call"))) and kind not in _CALLS:
        raise Ungated("the reply holds a call in a form that Custos does not gate")


class Messages(Exchange):
    #: How many blocks the caller has been streamed.
    _shown = 0
    _notice = ""

    def read_history(self) -> list[Json]:
        if self.body.get("thread"):
            raise Ungated("a stored thread can't be given refusals: use guard_tools on a plain client")
        return super().read_history()

    def results(self) -> list[ToolResult]:
        asked, found = dict[Hashable, ModelCall](), []
        for message in self.history:
            asked |= {self.key(call): self.ask(call) for call in _blocks(message, "tool_use")}
            if message.get("role") == "assistant" and isinstance(message.get("content"), list):
                found += hosted_in(message["content"])
            for block in _blocks(message, "tool_result"):
                key = block.get("tool_use_id")
                found.append(
                    ToolResult(key, asked.get(key), block.get("content"), bool(block.get("is_error")), block)
                )
        return found

    def keys(self, message: Json) -> list[Hashable]:
        return [self.key(call) for call in _blocks(message, "tool_use")]

    def add_refusals(self, history: list[Json], at: int, turn: Turn) -> None:
        if at < len(history) and _blocks(history[at], "tool_result"):
            history[at] = {**history[at], "content": turn.refusals + history[at]["content"]}
        elif turn.refusals:
            history[at:at] = self.answers(turn.refusals)

    @cached_property
    def _declared(self) -> set[Any]:
        return {tool.get("name") for tool in self.body.get("tools") or ()}

    def hosted(self) -> list[ToolResult]:
        return hosted_in(self.reply.get("content") or ())

    def calls(self) -> list[Json]:
        for block in self.reply.get("content") or ():
            _check(block)
        return _blocks(self.reply, "tool_use")

    def ask(self, call: Json) -> ModelCall:
        toolset = call.get("toolset_name")
        return ModelCall(
            call.get("name") or "", call.get("input"), () if toolset else self._declared, server=toolset
        )

    def rewrite(self, call: Json, judged: JudgedCall) -> None:
        call.update(name=judged.tool, input=plain(judged.args))

    def spoken(self) -> list[Json]:
        for call in self.calls():
            if not isinstance(call.get("input"), dict):
                call["input"] = {}
        blocks = [block for block in self.reply.get("content") or () if block.get("text") != ""]
        content = [{name: value for name, value in block.items() if value is not None} for block in blocks]
        return [{"role": "assistant", "content": content}]

    def refusal(self, call: Json, text: str) -> Json:
        toolset = {"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {}
        return {
            "type": "tool_result",
            "tool_use_id": call.get("id"),
            "content": text,
            "is_error": True,
        } | toolset

    def answers(self, refusals: list[Json]) -> list[Json]:
        return [{"role": "user", "content": refusals}]

    def follow_up(self) -> Json:
        if (container := self.reply.get("container")) and not self.body.get("container"):
            self.body = {**self.body, "container": container["id"]}
        return super().follow_up()

    def show(self, refused: list[Json], notice: str) -> None:
        if refused:
            self.reply["content"] = without(self.reply["content"], refused)
        if notice:
            self._notice = notice
            self.reply["content"].append({"type": "text", "text": notice})
            self.reply["stop_reason"] = "end_turn"

    def wants_json(self) -> bool:
        return bool((self.body.get("output_config") or {}).get("format") or self.body.get("output_format"))

    def feed(self, event: Json) -> Iterable[Json]:
        kind = event.get("type") or ""
        if kind == "message_start":
            self.reply = {**event["message"], "content": list(event["message"].get("content") or ())}
            #: By the server's index: each block, and its index for the caller unless it is held back.
            self._open: dict[int, tuple[Json, int | None]] = {}
            self._ending: list[Json] = []
            if self.hidden:
                return []
            event["message"]["content"] = without(self.reply["content"], self.calls())
            self._shown = len(event["message"]["content"])
        elif kind.startswith("content_block_"):
            return self._feed_block(kind, event)
        elif kind in ("message_delta", "message_stop"):
            self._ending.append(event)
            self.reply |= event.get("delta") or {}
            usage = {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
            self.reply["usage"] = (self.reply.get("usage") or {}) | usage
            return []
        self.broken |= kind == "error"
        return [event]

    def _feed_block(self, kind: str, event: Json) -> list[Json]:
        if kind == "content_block_start":
            block = dict(event["content_block"])
            _check(block)
            self.reply["content"].append(block)
            held = block.get("type") == "tool_use"
            self._open[event["index"]] = (block, None if held else self._shown)
            self._shown += not held
        block, index = self._open[event["index"]]
        for name, value in (event.get("delta") or {}).items():
            if name == "partial_json" and value:
                block["input"] = (block["input"] if isinstance(block.get("input"), str) else "") + value
            elif name == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif name not in ("type", "partial_json") and isinstance(value, str):
                block[name] = (block.get(name) or "") + value
        if kind == "content_block_stop" and isinstance(block.get("input"), str):
            with suppress(InvalidInput):  # Text that is left is refused, with the reason, when it is judged.
                block["input"] = arguments(block["input"])
        return [] if index is None else [{**event, "index": index}]

    def closing(self) -> Iterable[Json]:
        blocks = []
        for call in self.calls():
            text = json_text(call["input"]) if isinstance(call.get("input"), dict) else call.get("input")
            blocks.append(({**call, "input": {}}, {"type": "input_json_delta", "partial_json": text}))
        if self._notice:
            blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": self._notice}))
        for index, (block, delta) in enumerate(blocks, self._shown):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        for event in self._ending:
            if event["type"] == "message_delta":
                event["delta"]["stop_reason"] = self.reply.get("stop_reason")
                event["usage"] = self.reply["usage"]
            yield event
