"""pydantic-ai: a capability that gates every toolset, and output functions."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NoReturn

from pydantic import BaseModel, RootModel
from pydantic_ai import Agent, ApprovalRequired, CallDeferred, CallToolsNode, ModelRetry, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import NativeToolReturnPart, RetryPromptPart, ToolReturnPart, UserPromptPart
from pydantic_ai.tools import ToolApproved, ToolDenied
from pydantic_ai.toolsets import WrapperToolset
from pydantic_core import to_jsonable_python

from custos.adapters.calls import JudgedCall, ModelCall, computed, unjudgeable, with_notice
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import hosted_result
from custos.adapters.patching import intercept
from custos.adapters.pausing import PausingGuard, guard_for
from custos.adapters.results import ToolResult, areport, expect, is_expected
from custos.errors import InvalidInput
from custos.gate import Gate
from custos.gate.values import copied, plain


class CustosCapability(AbstractCapability[Any]):
    """For `Agent(capabilities=[...])`. A run's `conversation_id` is its session."""

    def __init__(self, gate: Gate | Guard, **options: Any) -> None:
        super().__init__()
        self._guard = gate if isinstance(gate, Guard) else guard_for(gate, **options)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _Toolset(toolset, self._guard)

    async def before_run(self, ctx: Any) -> None:
        # Not the history: content that tools return is stored there as user prompts.
        said = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
        self._guard.in_session(ctx.conversation_id).vouch_from(said)

    # A deferred call leaves the agent to be run, and its result comes back with a later run or a handler.

    async def after_tool_validate(self, ctx: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
        if tool_def.kind == "external":
            guard = self._guard.in_session(ctx.conversation_id)
            (judged,) = await guard.ajudge([ModelCall(call.tool_name, call.args_as_dict(), rewritable=False)])
            if judged.refusal:
                _fail(judged.refusal)
            expect(guard, [(call.tool_call_id, judged)])
        return args

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        if isinstance(node, CallToolsNode) and node.tool_call_results:
            calls = {call.tool_call_id: call for call in node.model_response.tool_calls}
            results = [
                ToolResult(
                    id,
                    ModelCall(calls[id].tool_name, calls[id].args) if id in calls else None,
                    result,
                    isinstance(result, (Exception, RetryPromptPart)),
                    holder={"content": result},
                )
                for id, result in node.tool_call_results.items()
                if not isinstance(result, (ToolApproved, ToolDenied, str))  # A bare str is the mark "skip".
            ]
            await areport(self._guard.in_session(ctx.conversation_id), results)
            node.tool_call_results.update({str(one.key): one.holder["content"] for one in results})
        return node

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        guard, parts = self._guard.in_session(ctx.conversation_id), ctx.messages[-1].parts
        # A `ToolReturn`'s content comes as a user prompt, which does not say whose it is.
        beside, results = [part for part in parts if isinstance(part, UserPromptPart)], []
        for part in parts:
            if isinstance(part, (ToolReturnPart, RetryPromptPart)) and is_expected(guard, part.tool_call_id):
                ask = ModelCall(part.tool_name or "", {})
                failed = getattr(part, "outcome", None) != "success"
                results.append(ToolResult(part.tool_call_id, ask, part.content, failed, part))
                key = (part.tool_call_id, "beside")
                results += [ToolResult(key, ask, one.content, holder=one) for one in beside]
        await areport(guard, results)
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        hosted = [
            hosted_result(part.tool_name, part.content)
            for part in response.parts
            if isinstance(part, NativeToolReturnPart)
        ]
        await areport(self._guard.in_session(ctx.conversation_id), hosted)
        return response

    async def wrap_output_process(self, ctx: Any, *, output_context: Any, output: Any, handler: Any) -> Any:
        if not output_context.has_function:
            return await handler(output)
        if ctx.partial_output:
            _retry("An output function runs only on the whole output.")
        call = output_context.tool_call
        args = call.args_as_dict() if call else to_jsonable_python(output, fallback=repr)
        name = output_context.function_name or (call.tool_name if call else "output")
        ask = ModelCall(name, args if isinstance(args, dict) else {"input": args}, rewritable=False)
        return await self._guard.in_session(ctx.conversation_id).arun(ask, lambda _: handler(output), _retry)


@dataclass
class _Toolset(WrapperToolset[Any]):
    wrapped: Any
    guard: Guard

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        guard = self.guard.in_session(ctx.conversation_id)
        try:
            tool_args = copied(tool_args)
        except InvalidInput as refusal:
            _fail(unjudgeable(refusal))
        declared = _declared(tool_args, tool.tool_def.parameters_json_schema)
        shown = {key: _shown(value) for key, value in declared.items()}
        known = getattr(ctx.tool_manager, "tools", None) or {}
        others = [other for other, one in known.items() if one.tool_def.kind == "function"]

        async def run(judged: JudgedCall) -> Any:
            try:
                result = await execute(judged)
                if isinstance(result, ToolReturn):
                    result.return_value = computed(result.return_value)
                return result
            except CallDeferred:
                expect(guard, [(ctx.tool_call_id, judged.deferred())])
                raise

        async def execute(judged: JudgedCall) -> Any:
            if not judged.changed:
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            target = tool if judged.tool == name else (await self.wrapped.get_tools(ctx))[judged.tool]
            # An unchanged value stays as it was validated, since its JSON form may not validate again.
            kept = {
                key: declared[key] for key in shown if key in judged.args and judged.args[key] == shown[key]
            }
            args = target.args_validator.validate_python(judged.args | kept, context=ctx.validation_context)
            return await self.wrapped.call_tool(
                judged.tool, args, replace(ctx, tool_name=judged.tool), target
            )

        key = _call_key(ctx) if isinstance(guard, PausingGuard) else None
        (judged,) = await guard.ajudge([ModelCall(name, shown, others, key=key)])
        if judged.pause:
            raise ApprovalRequired(metadata={"custos": judged.pause})
        return await judged.arun(run, _fail, tell=_tell)


def _call_key(ctx: Any) -> Any:
    """Name a call by its reply too, since some models give every call the same id."""
    for reply in reversed(ctx.messages):
        for call in getattr(reply, "tool_calls", ()):
            if call.tool_call_id == ctx.tool_call_id:
                return [
                    reply.run_id,
                    reply.timestamp.timestamp(),
                    call.tool_call_id,
                    call.tool_name,
                    call.args,
                ]
    return None


def _tell(result: Any, notice: str) -> Any:
    if isinstance(result, ToolReturn):
        return replace(result, return_value=with_notice(result.return_value, notice))
    return with_notice(result, notice)


def _shown(value: Any) -> Any:
    """Return a validated value as JSON. One that has no such form is shown as pydantic prints it."""
    try:
        return plain(value)
    except InvalidInput as refusal:
        if refusal.code == "invalid_json":
            return to_jsonable_python(value, fallback=repr, bytes_mode="base64")
        _fail(unjudgeable(refusal))


def _by_alias(value: Any) -> Any:
    """Return models as dicts under the names that the model wrote. Dumping would hide excluded fields."""
    if isinstance(value, RootModel):
        return _by_alias(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: field.validation_alias for name, field in type(value).model_fields.items()}
        names = {name: alias for name, alias in aliases.items() if isinstance(alias, str)}
        return {names.get(name, name): _by_alias(item) for name, item in value}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _by_alias(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _by_alias(item) for key, item in value.items()}
    return [_by_alias(item) for item in value] if isinstance(value, (list, tuple)) else value


def _declared(validated: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """The arguments under the schema's names. A tool's only object parameter is declared as its fields."""
    args = _by_alias(validated)
    if len(args) == 1 and "properties" in schema:
        ((name, value),) = args.items()
        if isinstance(value, dict) and (
            name not in schema["properties"] or value.keys() == schema["properties"].keys()
        ):
            return value
    return args


def _fail(text: str) -> NoReturn:
    raise ToolFailed(text)


def _retry(text: str) -> NoReturn:
    raise ModelRetry(text)


def _gates_in(*capabilities: Any) -> list[CustosCapability]:
    present: list[Any] = []
    for capability in capabilities:
        if isinstance(capability, AbstractCapability):
            capability.apply(present.append)
    return [one for one in present if isinstance(one, CustosCapability)]


@intercept(Agent, "iter")
@intercept(Agent, "_resolve_realtime_session")
def _begin(begin: Any, agent: Any, *given: Any, **named: Any) -> Any:
    """A run with no gate gets the one that an `override` displaced, or that of the tool that delegates."""
    extra = list(named.get("capabilities") or ())
    if not _gates_in(agent.effective_root_capability, *extra):
        if own := _gates_in(agent.root_capability):
            named["capabilities"] = [*extra, *own]
        elif guard := current(None):
            named["capabilities"] = [*extra, CustosCapability(guard)]
    return begin(agent, *given, **named)
