"""OpenAI's Chat Completions."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.clients.exchange import Exchange, Json, Turn, json_text, without
from custos.adapters.errors import Ungated
from custos.adapters.hosted import hosted_result
from custos.adapters.results import ToolResult

_SPOKEN = ("content", "reasoning_content", "reasoning", "reasoning_details", "tool_calls")
_FRAGMENTS = ("name", "arguments", "input")


def _inner(call: Json) -> Json:
    return call.get("function") or call.get("custom") or {}


class Chat(Exchange):
    _finish = _notice = ""

    def read_history(self) -> list[Json]:
        if self.body.get("functions") or (self.body.get("tools") and (self.body.get("n") or 1) > 1):
            raise Ungated("Custos gates `tools` with one choice: not `functions`, nor `n` above 1")
        return super().read_history()

    def results(self) -> list[ToolResult]:
        asked, found = dict[Hashable, ModelCall](), []
        for message in self.history:
            asked |= {self.key(call): self.ask(call) for call in message.get("tool_calls") or ()}
            if message.get("role") == "tool":
                key = message.get("tool_call_id")
                found.append(ToolResult(key, asked.get(key), message.get("content"), holder=message))
        return found

    def keys(self, message: Json) -> list[Hashable]:
        return [self.key(call) for call in message.get("tool_calls") or ()]

    def add_refusals(self, history: list[Json], at: int, turn: Turn) -> None:
        history[at:at] = turn.refusals

    @property
    def _message(self) -> Json:
        return (self.reply.get("choices") or [{}])[0].get("message") or {}

    @cached_property
    def _declared(self) -> set[Any]:
        return {tool["function"].get("name") for tool in self.body.get("tools") or () if "function" in tool}

    def hosted(self) -> list[ToolResult]:
        cited = self._message.get("annotations") or self.reply.get("citations")
        searched = cited or self.body.get("web_search_options") is not None
        return [hosted_result("web_search", cited)] if searched else []

    def calls(self) -> list[Json]:
        for position, choice in enumerate(self.reply.get("choices") or ()):
            _check(choice.get("message") or {}, position)
        return self._message.get("tool_calls") or []

    def ask(self, call: Json) -> ModelCall:
        inner = _inner(call)
        if call.get("function"):
            return ModelCall(inner.get("name") or "", inner.get("arguments"), self._declared)
        return ModelCall(inner.get("name") or "", {"input": inner.get("input")})

    def rewrite(self, call: Json, judged: JudgedCall) -> None:
        if call.get("function"):
            call["function"].update(name=judged.tool, arguments=json_text(judged.args))
        else:
            call["custom"]["input"] = judged.args.get("input", "")

    def spoken(self) -> list[Json]:
        message = self._message
        return [{"role": "assistant", **{name: message[name] for name in _SPOKEN if message.get(name)}}]

    def refusal(self, call: Json, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call.get("id"), "content": text}

    def show(self, refused: list[Json], notice: str) -> None:
        message = self._message
        if notice:
            self._notice = f"\n\n{notice}" if message.get("content") else notice
            message["content"] = (message.get("content") or "") + self._notice
            del message["tool_calls"]
            self._finish = self.reply["choices"][0]["finish_reason"] = "stop"
        elif refused:
            message["tool_calls"] = without(message["tool_calls"], refused)

    def wants_json(self) -> bool:
        return (self.body.get("response_format") or {}).get("type", "text") != "text"

    def feed(self, event: Json) -> Iterable[Json]:
        if event.get("error"):
            self.broken = True
            return [event]
        if not self.reply:
            self.reply, self._finish = {"choices": [{"message": {}}]}, ""
            self._streaming: dict[Any, Json] = {}
        if event.get("id") or "frame" not in self.reply:
            self.reply["frame"] = {name: event[name] for name in event.keys() - {"choices", "usage"}}
        for choice in event.get("choices") or ():
            self._absorb(choice)
        if event.get("usage") and (self._streaming or self.hidden):
            self.reply["usage"] = event.pop("usage")
            return [event] if event.get("choices") else []
        return [event]

    def _absorb(self, choice: Json) -> None:
        delta, message = choice.get("delta") or {}, self._message or self.reply["choices"][0]["message"]
        _check(delta, choice.get("index"))
        if self.hidden:
            delta.pop("role", None)
        for name in _SPOKEN:
            if isinstance(delta.get(name), str):
                message[name] = message.get(name, "") + delta[name]
        if delta.get("annotations"):
            message["annotations"] = message.get("annotations", []) + delta["annotations"]
        for fragment in delta.pop("tool_calls", None) or ():
            index = fragment.pop("index", None)
            known = self._streaming.get(index)
            if known is None or (fragment.get("id") and known.get("id") not in (None, fragment["id"])):
                known = self._streaming[index] = {}
                message.setdefault("tool_calls", []).append(known)
            _merge(known, fragment)
        if self._streaming and choice.get("finish_reason"):
            self._finish, choice["finish_reason"] = choice["finish_reason"], None

    def closing(self) -> Iterable[Json]:
        def chunk(delta: Json, finish: str | None = None) -> Json:
            return {**self.reply["frame"], "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        for index, call in enumerate(self.calls()):
            yield chunk({"tool_calls": [{**call, "index": index}]})
        if self._notice:
            yield chunk({"content": self._notice})
        if self._finish:
            yield chunk({}, self._finish)
        if self.reply.get("usage"):
            yield {**self.reply["frame"], "choices": [], "usage": self.reply["usage"]}


def _check(message: Json, position: int | None) -> None:
    if message.get("function_call") or (position and message.get("tool_calls")):
        raise Ungated("the reply holds a call in a form that Custos does not gate")


def _merge(known: Json, fragment: Json) -> None:
    for name, value in fragment.items():
        if isinstance(value, dict):
            _merge(known.setdefault(name, {}), value)
        elif name in _FRAGMENTS and isinstance(value, str):
            known[name] = known.get(name, "") + value
        elif value:
            known[name] = value
