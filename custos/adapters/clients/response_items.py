"""The items of OpenAI's Responses: which are calls for the client to run, and how those are answered."""

from collections.abc import Container, Hashable, Iterable

from custos.adapters.calls import JudgedCall, ModelCall, with_notice
from custos.adapters.clients.exchange import Json, json_text
from custos.adapters.errors import Blocked
from custos.adapters.hosted import hosted_in
from custos.adapters.results import ToolResult
from custos.gate.values import plain

#: Built-in tools that the caller runs, and the field that holds their arguments.
_BUILT_IN = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
_ALWAYS_THE_CLIENTS = ("function_call", "custom_tool_call", "mcp_approval_request")
_ALWAYS_THE_PROVIDERS = {
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "multi_agent_call", "program"),
}
#: The fields of a call that are not its arguments.
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller", "created_by")


def key_of(item: Json) -> Hashable:
    return item.get("call_id") or item.get("id")


def is_output(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def may_be_call(item: Json) -> bool:
    """Say whether an item may be for the client to run. An unknown kind is, if it looks like a call."""
    kind = str(item.get("type"))
    if kind in _ALWAYS_THE_CLIENTS:
        return True
    if is_output(item) or kind in _ALWAYS_THE_PROVIDERS or item.get("execution") == "server":
        return False
    return kind.endswith(("_call", "_request")) or bool(item.get("call_id") or item.get("execution"))


def calls_in(output: list[Json]) -> list[Json]:
    """Return a response's calls for the client. One that the provider ran has its output beside it."""
    answered = {(_stem(item), key_of(item)) for item in output if is_output(item)}
    return [
        item
        for item in output
        if may_be_call(item)
        and (item.get("type") in _ALWAYS_THE_CLIENTS or (_stem(item), key_of(item)) not in answered)
    ]


def hosted_output(items: Iterable[Json]) -> list[ToolResult]:
    return hosted_in(item for item in items if not may_be_call(item))


def _stem(item: Json) -> str:
    return str(item.get("type")).removesuffix("_output").removesuffix("_call")


def model_call(call: Json, declared: Container[str] = ()) -> ModelCall:
    kind, name, server = call.get("type"), call.get("name") or "", call.get("namespace")
    if kind == "function_call":
        return ModelCall(name, call.get("arguments"), () if server else declared, server=server)
    if kind == "custom_tool_call":
        return ModelCall(name, {"input": call.get("input")}, server=server)
    if kind == "mcp_approval_request":
        return ModelCall(name, call.get("arguments"), rewritable=False, server=call.get("server_label"))
    if kind == "computer_call":
        return ModelCall(
            "computer", {"actions": call.get("actions") or [call.get("action")]}, rewritable=False
        )
    if kind in _BUILT_IN:
        return ModelCall(_stem(call), call.get(_BUILT_IN[kind]))
    fields = {name: value for name, value in call.items() if name not in _ENVELOPE and value is not None}
    return ModelCall(_stem(call), fields, rewritable=False)


def rewrite(call: Json, judged: JudgedCall) -> None:
    if call["type"] == "function_call":
        call.update(name=judged.tool, arguments=json_text(judged.args))
    elif call["type"] == "custom_tool_call":
        call["input"] = judged.args.get("input", "")
    else:
        call[_BUILT_IN[call["type"]]] = plain(judged.args)


def refusal(call: Json, text: str) -> Json:
    """Return the item that answers a refused call. Raises `Blocked` where the API has none."""
    kind = call.get("type")
    answer: Json = {"type": f"{kind}_output", "call_id": key_of(call), "output": text}
    match kind:
        case "function_call" | "custom_tool_call" | "local_shell_call":
            return answer
        case "mcp_approval_request":
            denial = {"approval_request_id": call["id"], "approve": False, "reason": text}
            return {"type": "mcp_approval_response", **denial}
        case "shell_call":
            return answer | {"output": [_shell_output(text, 1)]}
        case "apply_patch_call":
            return answer | {"status": "failed"}
        case "video_metadata_call":
            return answer | {"execution": "client"}
        case "video_read_call":
            return answer | {"execution": "client", "status": "completed"}
        case "tool_search_call":
            return {"type": "tool_search_output", "call_id": key_of(call), "execution": "client", "tools": []}
    raise Blocked(f"{_stem(call)}: {text}")


def add_notice(result: Json, notice: str) -> None:
    if result["type"] == "shell_call_output":
        result["output"] = [*result["output"], _shell_output(notice, 0)]
    elif result["type"] != "tool_search_output":  # It holds nothing but tools.
        result["output"] = with_notice(result.get("output"), notice, "input_text")


def _shell_output(text: str, exit_code: int) -> Json:
    return {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": exit_code}}
