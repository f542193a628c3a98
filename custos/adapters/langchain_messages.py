"""Reading and rewriting LangChain's messages."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from custos.adapters.calls import JudgedCall, ModelCall, with_notice
from custos.adapters.clients.exchange import json_text, texts
from custos.adapters.hosted import hosted_in, hosted_result
from custos.adapters.results import ToolResult

#: LangChain's mark on a human message that no human wrote. It lasts through checkpoints.
_SOURCE = "lc_source"


def read(result: Any, state: Any = None) -> tuple[Any, bool]:
    """What a tool's result adds to `state`, and whether the tool failed."""
    if isinstance(result, list):
        parts = [read(part, state) for part in result]
        return [output for output, _ in parts], any(failed for _, failed in parts)
    if not isinstance(result, Command):
        return result.content, getattr(result, "status", None) == "error"
    for sent in result.goto if isinstance(result.goto, (list, tuple)) else [result.goto]:
        if isinstance(sent, Send):
            _added(sent.arg, state)
    if not messages_in(result.update):
        return result.update, False
    output, failed = read(_added(result.update, state))
    if isinstance(result.update, Mapping):
        before = state if isinstance(state, Mapping) else {}
        output += [
            new for key, new in result.update.items() if key != "messages" and _differs(new, before, key)
        ]
    return output, failed


def tell(call_id: str, result: Any, notice: str) -> Any:
    """Add `notice` to the message in a tool's result that answers the call."""
    for part in result if isinstance(result, list) else [result]:
        for one in messages_in(part.update) if isinstance(part, Command) else [part]:
            if isinstance(one, ToolMessage) and one.tool_call_id == call_id:
                is_text = isinstance(one.content, str)
                block = {"type": "text", "text": notice}
                one.content = with_notice(one.content, notice) if is_text else [*one.content, block]
    return result


def hosted_in_messages(messages: list[Any]) -> list[ToolResult]:
    found = []
    for one in messages:
        if isinstance(one, AIMessage):
            blocks = one.content if isinstance(one.content, list) else []
            found += hosted_in([*blocks, *one.additional_kwargs.get("tool_outputs", ())])
            if grounding := one.response_metadata.get("grounding_metadata"):
                found.append(hosted_result("google_search", grounding))
    return found


def _differs(new: Any, state: Mapping[str, Any], key: str) -> bool:
    with suppress(TypeError, ValueError):  # Arrays and tables have no one answer.
        return key not in state or bool(new != state[key])
    return True


def _added(update: Any, state: Any) -> list[Any]:
    """A handoff may carry the whole history, which is not the tool's. What the tool says as the user is."""
    messages, history = messages_in(update), messages_in(state)
    messages[:] = convert_to_messages(messages)
    ids = {one.id for one in history if isinstance(one, BaseMessage)}
    added = [one for one in messages if (one.id not in ids if one.id else one not in history)]
    for one in added:
        if isinstance(one, HumanMessage):
            one.additional_kwargs.setdefault(_SOURCE, "tool")
    return added


def messages_in(state: Any) -> list[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return found if isinstance(found, list) else []


def said(messages: list[Any]) -> list[str]:
    """A summary is a human message too, and so, with a name, is another agent's report."""
    own = [one for one in messages if isinstance(one, HumanMessage)]
    return [
        text
        for one in own
        if not one.name and _SOURCE not in one.additional_kwargs
        for text in texts(one.content)
    ]


def unanswered(messages: list[Any]) -> tuple[Any, list[Any]]:
    """The last AI message, and those of its calls that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, [call for call in message.tool_calls if call["id"] not in answered]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return None, []


def results_in(messages: list[Any]) -> list[ToolResult]:
    asked, found = dict[str, ModelCall](), []
    for one in messages:
        if isinstance(one, AIMessage):
            asked |= {call["id"]: ModelCall(call["name"], call["args"]) for call in one.tool_calls}
        elif isinstance(one, ToolMessage):
            found.append(ToolResult(one.tool_call_id, asked.get(one.tool_call_id), *read(one), one))
    return found


def apply(message: Any, calls: list[Any], judged_calls: list[JudgedCall]) -> None:
    if not any(judged.refusal or judged.changed for judged in judged_calls):
        return
    notices, stale = [], set()
    for call, judged in zip(calls, judged_calls, strict=True):
        if judged.refusal or judged.changed:
            stale.add(call["id"])
        if judged.refusal:
            message.tool_calls[:] = [other for other in message.tool_calls if other is not call]
            notices.append(f"{call['name']}: {judged.refusal}")
        else:
            notices += [f"{call['name']}: {judged.notice}"] if judged.notice else []
            call.update(name=judged.tool, args=judged.args)
    # Providers keep second copies of the calls, and would send those back.
    for name in ("tool_calls", "function_call"):
        message.additional_kwargs.pop(name, None)
    if hasattr(message, "tool_call_chunks"):
        message.tool_call_chunks = [
            {**call, "args": json_text(call["args"]), "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate(message.tool_calls)
        ]
    notice = "\n".join(notices)
    if isinstance(message.content, str):
        message.content = "\n\n".join(filter(None, (message.content, notice)))
    else:
        stale.discard(None)
        kept = [
            one
            for one in message.content
            if isinstance(one, str) or (one.get("call_id") or one.get("id")) not in stale
        ]
        message.content = kept + ([{"type": "text", "text": notice}] if notice else [])
