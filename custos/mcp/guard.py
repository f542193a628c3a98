"""Middleware for servers built on the `mcp` package: ask a gate before each tool, or demand its token."""

import os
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
from custos.mcp.holds import HOLD_SECONDS, Continuations, NotReleased
from custos.mcp.messages import CALL, INVALID_PARAMS, TOKEN_KEY, ToolCall
from custos.mcp.session import WITHHELD, Sessions

Context = ServerRequestContext[Any, Any]


class _Guard:
    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method != CALL:
            return await call_next(ctx)
        if ctx.request_id is None:
            return None
        try:
            call = ToolCall(ctx.request_id, ctx.params or {})
        except InvalidInput as problem:
            raise MCPError(INVALID_PARAMS, str(problem)) from None
        return await self._guard(call, ctx, call_next)

    async def _guard(self, call: ToolCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        raise NotImplementedError


class AskGate(_Guard):
    """Runs a tool only when `gate` releases it. List it last, so that it sees the final arguments.

    `session_secret` keys the hash that names an HTTP client's session. Give every worker the same one;
    without it, clients start new sessions when the server restarts.
    """

    def __init__(
        self, gate: Gate, *, hold: float = HOLD_SECONDS, session_secret: bytes | None = None
    ) -> None:
        self._sessions = Sessions(gate, session_secret or os.urandom(32), hold)

    async def _guard(self, call: ToolCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        session = self._sessions.of(getattr(ctx.request, "headers", {}), modern=call.modern)
        sent = 0

        async def progress(text: str) -> None:
            nonlocal sent
            sent += 1
            # The tool's own progress can't be moved from here, so this stays under any first step of it.
            await ctx.session.report_progress(sent / 1e6, message=text)

        try:
            run = await session.release(call, progress)
        except NotReleased as refusal:
            return call.failure(str(refusal))
        try:
            result = await call_next(
                replace(ctx, params=call.released(run.permit.tool, run.permit.args, None))
            )
        except Exception as failure:
            # The model may read an error's text too.
            if not await session.finish(run, str(failure), error=True, wait=True):
                return call.failure(WITHHELD)
            raise
        except BaseException:
            session.abandon(run)
            raise
        output = _as_json(result)
        session.continuations.note(call, output, run)
        shown = await session.finish(run, output, error=output.get("isError") is True, wait=True)
        return result if shown else call.failure(WITHHELD)


class RequireToken(_Guard):
    """Runs a tool only for a call that carries the gate's token for that tool and those arguments, once.

    `first_use` is as for `verify_token`. The default remembers the tokens that this process has seen.
    """

    def __init__(self, public_key: bytes | str, *, first_use: Callable[[Token], bool] | None = None) -> None:
        self._key = parse_public_key(public_key) if isinstance(public_key, str) else public_key
        self._first_use = first_use or UsedTokens()
        self._continuations: Continuations[bool] = Continuations()

    async def _guard(self, call: ToolCall, ctx: Context, call_next: CallNext) -> HandlerResult:
        token = call.meta.get(TOKEN_KEY)
        # A retry after `input_required` brings the token that began the execution: used, and maybe expired.
        holder = token if isinstance(token, str) else ""
        try:
            if not self._continuations.take(call, holder):
                verify_token(token, self._key, tool=call.name, args=call.args, first_use=self._first_use)
        except (BadToken, InvalidInput) as problem:
            return call.failure(f"This server runs only calls that Custos has released: {problem}.")
        result = await call_next(ctx)
        self._continuations.note(call, _as_json(result), True, holder)
        return result


def _as_json(result: HandlerResult) -> dict[str, Any]:
    if isinstance(result, BaseModel):
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return result or {}
