"""Finding what a provider's own tools gave the model. They can't be stopped, but they taint the session."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from custos.adapters.calls import ModelCall
from custos.adapters.guard import Guard
from custos.adapters.results import ToolResult
from custos.gate.flows import Flow, drive, step

#: Kinds of content that bring nothing from outside. Every other kind is a hosted tool's output.
_OWN_KINDS = {
    *(None, "message", "text", "refusal", "image", "image_url", "audio", "video", "file", "container_upload"),
    *("reasoning", "reasoning_content", "thinking", "redacted_thinking", "compaction", "fallback"),
    *("reasoning_deadline", "current_time_reminder", "clock_call", "clock_call_output", "item_reference"),
    *("configuration_update", "additional_tools", "image_generation_call", "mcp_approval_response"),
    # Calls, whose output comes apart from them.
    *("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call", "custom_tool_call"),
    *("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "mcp_approval_request"),
    *("server_tool_use", "server_tool_call", "mcp_tool_use", "program", "tool_search_call"),
}
#: Settings under which frameworks' model classes keep hosted tools.
_TOOL_SETTINGS = ("builtin_tools", "built_in_tools", "built_in_tool", "mcp_servers", "tools")
#: Settings that hold other models or options: a wrapper's model, its fallbacks, or a provider's config.
_MODEL_SETTINGS = ("llm", "chat_generator", "chat_generators", "config")
#: Keys that only the definition of a function has.
_FUNCTION_KEYS = {"function", "function_declarations", "input_schema", "parameters", "toolSpec"}


def hosted_result(name: str, output: Any = None, id: Any = None, failed: bool = False) -> ToolResult:
    return ToolResult(id or name, ModelCall(name, {}), output, failed, unique=bool(id))


def hosted_in(blocks: Iterable[Any]) -> list[ToolResult]:
    """Return the hosted tools' output in a reply's blocks, of Anthropic's, OpenAI's or LangChain's form."""
    blocks, found = [block for block in blocks if isinstance(block, dict)], []
    names = {block["id"]: block["name"] for block in blocks if "id" in block and "name" in block}
    for block in blocks:
        if (kind := block.get("type")) not in _OWN_KINDS:
            answers = (
                block.get("approval_request_id") or block.get("tool_use_id") or block.get("tool_call_id")
            )
            name = (
                names.get(answers)
                or block.get("name")
                or str(kind).removesuffix("_output").removesuffix("_call")
            )
            found.append(hosted_result(name, block, answers or block.get("id"), bool(block.get("error"))))
    return found


def report_configured(guard: Guard, *sources: Any) -> None:
    drive(reporting_configured(guard, *sources))


def reporting_configured(guard: Guard, *sources: Any) -> Flow[None]:
    """Taint for the hosted tools that models or a request's options switch on.

    This is for frameworks that drop what those tools returned.
    """
    for name in dict.fromkeys(name for source in sources for name in _configured_in(source)):
        if guard.gate and (yield step(guard.gate.check, name)).scan:
            yield step(guard.gate.taint, "low", f"output of {name}")


def _configured_in(source: Any, depth: int = 4) -> Iterator[str]:
    settings = source if isinstance(source, Mapping) else getattr(source, "__dict__", {})
    yield from _hosted_names(settings)
    for name, value in settings.items() if depth else ():
        if name in _MODEL_SETTINGS or isinstance(value, Mapping):
            for inner in value if isinstance(value, list) else [value]:
                yield from _configured_in(inner, depth - 1)


def _hosted_names(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings.get("web_search_options") is not None or "-search" in str(settings.get("model", "")):
        yield "web_search"
    for setting in _TOOL_SETTINGS:
        tools = settings.get(setting)
        for tool in tools if isinstance(tools, (list, tuple)) else [] if tools is None else [tools]:
            if isinstance(tool, Mapping):
                kind = tool.get("type") or next(iter(tool), "function")
                if kind not in ("function", "custom") and not _FUNCTION_KEYS & tool.keys():
                    yield str(tool.get("name") or kind)
            elif setting != "tools":
                yield tool if isinstance(tool, str) else setting
