"""Gemini's generateContent."""

import json
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.clients.exchange import Exchange, Json, Turn, texts, without
from custos.adapters.errors import Ungated
from custos.adapters.hosted import hosted_result
from custos.adapters.results import ToolResult
from custos.gate.values import plain

_CALL, _RESULT, _SIGNATURE = "functionCall", "functionResponse", "thoughtSignature"
_HOSTED = {"groundingMetadata": "google_search", "urlContextMetadata": "url_context"}
_HOSTED_PARTS = {"codeExecutionResult": "code_execution", "GOOGLE_SEARCH_WEB": "google_search"}
#: The fields of a part that bring nothing from outside. Every other one is a hosted tool's output.
_OWN_FIELDS = {
    *(_CALL, _SIGNATURE, "text", "thought", "inlineData", "fileData", "executableCode", "toolCall"),
    *("mediaResolution", "mediaProcessing", "audioTranscription"),
}


def _parts(content: Json, kind: str) -> list[Json]:
    return [part for part in content.get("parts") or () if part.get(kind)]


def _calls_of(candidate: Json) -> list[Json]:
    return _parts(candidate.get("content") or {}, _CALL)


def _hosted(candidate: Json) -> list[ToolResult]:
    found = [hosted_result(name, candidate[field]) for field, name in _HOSTED.items() if candidate.get(field)]
    for part in (candidate.get("content") or {}).get("parts") or ():
        for field, output in part.items():
            if output and field not in _OWN_FIELDS and not field.endswith("Metadata"):
                kind = output.get("toolType") or field if field == "toolResponse" else field
                found.append(hosted_result(_HOSTED_PARTS.get(kind) or kind.lower(), output))
    return found


class Contents(Exchange):
    history_field = "contents"
    usage_field = "usageMetadata"

    def read_history(self) -> list[Json]:
        if (
            self.body.get("tools")
            and ((self.body.get("generationConfig") or {}).get("candidateCount") or 1) > 1
        ):
            raise Ungated("Custos gates tools with one candidate")
        return super().read_history()

    def user_texts(self) -> list[str]:
        own = [content for content in self.history if content.get("role") == "user"]
        return [
            text for content in own if not _parts(content, _RESULT) for text in texts(content.get("parts"))
        ]

    def key(self, call: Json) -> Hashable:
        """Calls seldom have ids."""
        inner = call[_CALL]
        return inner.get("id") or hash(
            (inner.get("name"), json.dumps(inner.get("args") or {}, sort_keys=True))
        )

    def results(self) -> list[ToolResult]:
        waiting: list[Json] = []
        found = []
        for content in self.history:
            waiting += _parts(content, _CALL)
            if content.get("role") == "model":
                found += _hosted({"content": content})
            for part in _parts(content, _RESULT):
                result, output = part[_RESULT], part[_RESULT].get("response")
                call = _answered(waiting, result)
                failed = isinstance(output, dict) and "error" in output
                if call:
                    waiting = without(waiting, [call])
                found.append(
                    ToolResult(
                        self.key(call) if call else None,
                        self.ask(call) if call else None,
                        output,
                        failed,
                        part,
                    )
                )
        return found

    def add_notice(self, holder: Json, notice: str) -> None:
        response = holder[_RESULT].get("response") or {}
        holder[_RESULT] = {**holder[_RESULT], "response": {**response, "notice": notice}}

    def keys(self, message: Json) -> list[Hashable]:
        return [self.key(call) for call in _parts(message, _CALL)]

    def add_refusals(self, history: list[Json], at: int, turn: Turn) -> None:
        end = at
        while end < len(history) and _parts(history[end], _RESULT):
            end += 1
        given = [part for content in history[at:end] for part in content["parts"]]
        # Without ids, results are paired with calls by their order.
        parts: list[Json] = []
        for refusal in self.guard.noted(("order", self.keys(history[at - 1])[0])) or turn.refusals:
            parts += [refusal] if refusal else given[:1]
            given = given if refusal else given[1:]
        history[at:end] = self.answers(parts + given) if parts or given else []

    @cached_property
    def _declared(self) -> set[Any]:
        tools = self.body.get("tools") or ()
        return {one.get("name") for tool in tools for one in tool.get("functionDeclarations") or ()}

    @property
    def _candidate(self) -> Json:
        return (self.reply.get("candidates") or [{}])[0]

    def hosted(self) -> list[ToolResult]:
        return _hosted(self._candidate)

    def calls(self) -> list[Json]:
        _check(self.reply)
        return _calls_of(self._candidate)

    def ask(self, call: Json) -> ModelCall:
        return ModelCall(call[_CALL].get("name") or "", call[_CALL].get("args"), self._declared)

    def rewrite(self, call: Json, judged: JudgedCall) -> None:
        call[_CALL].update(name=judged.tool, args=plain(judged.args))

    def spoken(self) -> list[Json]:
        parts = (self._candidate.get("content") or {}).get("parts") or ()
        return [{"role": "model", "parts": [dict(part) for part in parts]}]

    def refusal(self, call: Json, text: str) -> Json:
        named = {name: value for name, value in call[_CALL].items() if name in ("id", "name")}
        return {_RESULT: {**named, "response": {"error": text}}}

    def answers(self, refusals: list[Json]) -> list[Json]:
        return [{"role": "user", "parts": refusals}]

    def show(self, refused: list[Json], notice: str) -> None:
        calls = self.calls()
        self._released = [bool(without([call], refused)) for call in calls]
        if not refused:
            return
        content = self._candidate["content"]
        content["parts"] = without(content["parts"], refused) + ([{"text": notice}] if notice else [])
        if not notice and _SIGNATURE in calls[0]:  # The API demands it on a turn's first call.
            self.calls()[0].setdefault(_SIGNATURE, calls[0][_SIGNATURE])

    def remember(self, turn: Turn | None, released: list[Hashable]) -> None:
        super().remember(turn, released)
        if turn and released:
            refusals = iter(turn.refusals)
            self.guard.note(
                ("order", released[0]), [None if ran else next(refusals) for ran in self._released]
            )

    def wants_json(self) -> bool:
        return (self.body.get("generationConfig") or {}).get("responseMimeType") == "application/json"

    def feed(self, event: Json) -> Iterable[Json]:
        """Chunks pass until one holds a call or a hosted tool's findings. The rest are joined to that."""
        _check(event)
        candidate = (event.get("candidates") or [{}])[0]
        if not (self.reply or _calls_of(candidate) or _hosted(candidate)):
            return [event]
        parts = (self._candidate.get("content") or {}).get("parts", [])
        parts += (candidate.get("content") or {}).get("parts") or ()
        joined = {**self._candidate, **candidate, "content": {"role": "model", "parts": parts}}
        self.reply = {**self.reply, **event, "candidates": [joined]}
        return []

    def closing(self) -> Iterable[Json]:
        return [self.reply]


def _answered(waiting: list[Json], result: Json) -> Json | None:
    for field in ("id", "name"):
        for call in waiting:
            if result.get(field) and call[_CALL].get(field) == result[field]:
                return call
    return None


def _check(reply: Json) -> None:
    for position, candidate in enumerate(reply.get("candidates") or ()):
        for part in (candidate.get("content") or {}).get("parts") or ():
            if any(field.endswith("Call") and field not in _OWN_FIELDS for field in part):
                raise Ungated("the reply holds a call in a form that Custos does not gate")
        for part in _calls_of(candidate):
            if position or candidate.get("index") or part[_CALL].keys() & {"partialArgs", "willContinue"}:
                raise Ungated("Custos gates whole function calls, in one candidate")
