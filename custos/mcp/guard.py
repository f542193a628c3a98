"""Middleware for servers built on the `mcp` package: ask a gate before each call, or demand its token."""

import copy
import os
import stat
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from custos.errors import InvalidInput
from custos.evidence.signing import parse_public_key
from custos.evidence.tokens import BadToken, Token, UsedTokens, verify_token
from custos.gate import Gate
from custos.gate.output import prepare_error
from custos.mcp.calls import TOKEN_KEY, McpCall, is_call
from custos.mcp.client_process import client_session
from custos.mcp.holds import HOLD_SECONDS, Continuations, NotReleased
from custos.mcp.http_sessions import HttpSessions
from custos.mcp.masking import masked_message
from custos.mcp.messages import FIRST_MODERN_REVISION, INVALID_PARAMS, REFUSED, Message
from custos.mcp.screening import MESSAGE_WITHHELD, Screening
from custos.mcp.session import WITHHELD, ProxySession

Context = ServerRequestContext[Any, Any]
# The methods by which a handler sends the client a request or a notification.
_SENDERS = ("send_request", "send_notification", "notify")


class _Guard:
    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if not is_call(ctx.method, has_id=ctx.request_id is not None):
            return await self._pass(ctx, call_next)
        if ctx.request_id is None:
            return None
        try:
            call = McpCall(ctx.request_id, ctx.method, ctx.params)
        except InvalidInput as problem:
            raise MCPError(INVALID_PARAMS, str(problem)) from None
        return await self._guard(call, ctx, call_next)

    async def _pass(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        return await call_next(ctx)

    async def _guard(self, call: McpCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        raise NotImplementedError


class AskGate(_Guard):
    """Runs a call only when `gate` releases it. List it last, so that it sees the final arguments.

    `session_secret` keys the hash that names an HTTP client's session. Give every worker the same one.
    """

    def __init__(self, gate: Gate, *, hold: float = HOLD_SECONDS, session_secret: bytes = b"") -> None:
        self._over_http = HttpSessions(gate, session_secret or b"", hold, tools_are_here=True)
        has_client = not gate.session_named and _input_is_a_pipe()
        own = gate.session(client_session()) if has_client else gate
        self._over_stdio = ProxySession(own, hold, tools_are_here=True)

    def _session(self, ctx: Context) -> ProxySession:
        if (headers := getattr(ctx.request, "headers", None)) is None:
            return self._over_stdio
        return self._over_http.of(headers, modern=ctx.protocol_version >= FIRST_MODERN_REVISION)

    async def _pass(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        screening = self._session(ctx).screening
        result = await call_next(_screened(ctx, screening))
        # The server runs its tasks out of our sight, so what they return counts as outside content.
        output = _as_json(result)
        is_output = ctx.method == "tasks/result" or "result" in output
        if output and not await screening.check(output, ctx.method, always_taints=is_output):
            raise MCPError(REFUSED, MESSAGE_WITHHELD)
        return result

    async def _guard(self, call: McpCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        session, sent = self._session(ctx), 0

        async def progress(text: str) -> None:
            nonlocal sent
            sent += 1
            # The tool's own progress can't be moved from here, so this stays under any first step of it.
            await ctx.session.report_progress(sent / 1e6, message=text)

        try:
            run = await session.release(call, progress)
        except NotReleased as refusal:
            return _result_of(call.refusal(str(refusal)))
        params = call.released(run.permit.tool, run.permit.args, None)
        try:
            result = await call_next(replace(_screened(ctx, session.screening), params=params))
        except Exception as failure:
            # The model may read an error's text too.
            if not await session.finish(run, str(failure), error=True, wait=True):
                return _result_of(call.refusal(WITHHELD))
            if isinstance(failure, MCPError) and (run.permit.notice or run.permit.redact):
                reply = masked_message(run.permit, {"error": _as_json(failure.error)})
                return _result_of(session.with_notice(run, reply))
            if (text := run.permit.masked(str(failure))) != str(failure):
                return _result_of(call.refusal(text))
            prepare_error(failure, "", run.permit.redact)  # The server logs its causes too.
            raise
        except BaseException:
            session.abandon(run)
            raise
        output = _as_json(result)
        session.continuations.note(call, output, run)
        if not await session.finish(run, output, error=output.get("isError") is True, wait=True):
            return _result_of(call.refusal(WITHHELD))
        reply = masked_message(run.permit, {"result": output}) if run.permit.redact else {"result": output}
        is_changed = run.permit.notice or reply["result"] is not output
        return _result_of(session.with_notice(run, reply)) if is_changed else result


class RequireToken(_Guard):
    """Runs a tool only for a call that carries the gate's token for that tool and those arguments, once.

    `first_use` is as for `verify_token`. The default remembers the tokens that this process has seen.
    """

    def __init__(self, public_key: bytes | str, *, first_use: Callable[[Token], bool] | None = None) -> None:
        self._key = parse_public_key(public_key) if isinstance(public_key, str) else public_key
        self._first_use = first_use or UsedTokens()
        self._continuations: Continuations[bool] = Continuations()

    async def _guard(self, call: McpCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        token = call.meta.get(TOKEN_KEY)
        # A retry after `input_required` brings the token that began the execution: used, and maybe expired.
        holder = token if isinstance(token, str) else ""
        try:
            if not self._continuations.take(call, holder):
                verify_token(token, self._key, tool=call.name, args=call.args, first_use=self._first_use)
        except (BadToken, InvalidInput) as problem:
            return _result_of(
                call.refusal(f"This server runs only calls that Custos has released: {problem}.")
            )
        result = await call_next(ctx)
        self._continuations.note(call, _as_json(result), True, holder)
        return result


def _as_json(result: HandlerResult) -> dict[str, Any]:
    if isinstance(result, BaseModel):
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return result or {}


def _result_of(reply: Message) -> dict[str, Any]:
    """Return a reply's result, or raise its error."""
    if failure := reply.get("error"):
        raise MCPError(failure["code"], failure["message"], failure.get("data"))
    return reply["result"]


def _screened(ctx: Context, screening: Screening) -> Context:
    """Return `ctx` with a session that screens what a handler sends, such as a sampling request."""

    def screened(send: Callable[..., Any]) -> Callable[..., Any]:
        async def checked(*given: Any, **named: Any) -> Any:
            parts = [*given, *named.values()]
            method = next(filter(None, (getattr(p, "method", getattr(p, "name", "")) for p in parts)), "")
            content = [_as_json(each) for each in parts if isinstance(each, (BaseModel, dict))]
            if not await screening.check_message(method, content):
                raise MCPError(REFUSED, MESSAGE_WITHHELD)
            return await send(*given, **named)

        return checked

    session = copy.copy(ctx.session)
    for name in _SENDERS:
        setattr(session, name, screened(getattr(ctx.session, name)))
    return replace(ctx, session=session)


def _input_is_a_pipe() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
