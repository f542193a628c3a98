"""Calls that outlive one request: held for a reviewer, or paused by `input_required`."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from custos.errors import CustosError
from custos.gate import Gate, Result
from custos.mcp.calls import McpCall
from custos.mcp.recent import Recent
from custos.mcp.saved_holds import SavedHolds
from custos.text import one_line, visible

T = TypeVar("T")
Progress = Callable[[str], Awaitable[None]]
#: Puts a question to the client's user, and returns whether the answer is yes.
AskUser = Callable[[str], Awaitable[bool]]

#: Under the minute after which most clients give up.
HOLD_SECONDS = 45.0
PROGRESS_SECONDS = 5.0
CHARACTERS_ASKED = 4000
PROGRESS_TEXT = "Waiting for a reviewer"
CALL_AGAIN = (
    "This call is waiting for a reviewer, and the tool has not run. "
    "Call again with the same tool and the same arguments to pick up the decision."
)
TAKEN_OVER = (
    "The same call was sent again while this one was waiting for a reviewer. That one gets the answer."
)


class NotReleased(Exception):
    """The tool must not run. The message is for the model."""


@dataclass
class _Hold:
    result: Result
    #: The one request that may run the call. None between "call again" and the repeat.
    owner: McpCall | None = None
    #: The wait in progress, which a repeat inherits: interrupting it would withdraw the card.
    poll: asyncio.Task[Result] | None = None
    is_saved: bool = False
    #: It was held in another process or session, which is the one that its release taints.
    is_adopted: bool = False


def _question(held: Result, server: str | None) -> str:
    args = visible(json.dumps(held.args, indent=2, ensure_ascii=False))
    if (more := len(args) - CHARACTERS_ASKED) > 0:
        args = f"{args[:CHARACTERS_ASKED]}\n… and {more:,} more characters, which are not shown"
    tool = one_line(f"{held.tool} on {server}" if server else held.tool)
    return f"Custos asks: run {tool}? {one_line(held.reason)}".rstrip() + f"\n\n{args}"


class Holds:
    """One session's calls. A held one has one card and one execution, however often it is repeated."""

    def __init__(self, gate: Gate, seconds: float = HOLD_SECONDS, saved: SavedHolds | None = None) -> None:
        self._gate, self.seconds, self._saved = gate, seconds, saved
        self._held: Recent[_Hold] = Recent(1000, seconds=7 * 86400)

    async def release(
        self, call: McpCall, progress: Progress, since: float, ask: AskUser | None = None, **options: Any
    ) -> Result:
        """Permission to run `call`, whose request arrived at `since` on the monotonic clock."""
        if ask:
            options["can_ask"] = True
        while True:
            hold = self._find(call)
            left_earlier = hold is not None and hold.owner is None
            if hold is None:
                result = await self._gate.aauthorize(call.name, call.args, wait=0, **options)
                if ask and result.status == "pending" and result.ask:
                    result = await self._put_to_user(result, ask, progress, options.get("server"))
                if result.status != "pending":
                    break
                if self._held.get(call.identity):  # Its twin was judged at the same moment.
                    await self._withdraw(result)
                    continue
                self._held.put(call.identity, hold := _Hold(result))
                hold.is_saved = self._saved is not None and self._saved.put(call, result)
            result = await self._wait(hold, call, progress, since)
            if hold.is_adopted and result.allowed and result.scan:
                await self._gate.ataint("low", f"output of {result.tool}")
            # A card that lapsed while nobody was asking is no answer to a new request.
            if not (left_earlier and result.status in ("expired", "cancelled")):
                break
        if not result.allowed:
            raise NotReleased(result.refusal)
        return result

    async def _put_to_user(
        self, held: Result, ask: AskUser, progress: Progress, server: str | None
    ) -> Result:
        try:
            await progress("Waiting for the user's answer")
            approved = await ask(_question(held, server))
        except BaseException:
            await asyncio.shield(self._withdraw(held))
            raise
        return msgspec.structs.replace(await self._gate.aanswer(held.id, approved), args=held.args)

    def _find(self, call: McpCall) -> _Hold | None:
        hold = self._held.get(call.identity) if self._held else None
        if self._saved is None or (hold and (hold.owner or not hold.is_saved)):
            return hold
        # The file has the last word, since another process may have run the call, or held it anew.
        if (saved := self._saved.get(call)) is None:
            self._held.pop(call.identity)
            return None
        if hold is None or hold.result.id != saved.id:
            self._held.put(call.identity, hold := _Hold(saved, is_saved=True, is_adopted=True))
        return hold

    def _forget(self, call: McpCall) -> None:
        self._held.pop(call.identity)
        if self._saved:
            self._saved.drop(call)

    async def _wait(self, hold: _Hold, call: McpCall, progress: Progress, since: float) -> Result:
        hold.owner = call
        try:
            while True:
                if hold.poll is None:
                    wait = max(0.0, min(PROGRESS_SECONDS, since + self.seconds - time.monotonic()))
                    hold.poll = asyncio.create_task(self._gate.aresume(hold.result, wait=wait))
                poll = hold.poll
                await progress(PROGRESS_TEXT)
                await asyncio.wait([poll])
                if hold.owner is not call:
                    raise NotReleased(TAKEN_OVER)
                hold.poll = None
                if poll.result().status != "pending":
                    self._forget(call)
                    return poll.result()
                if time.monotonic() >= since + self.seconds:
                    hold.owner = None
                    raise NotReleased(CALL_AGAIN)
        except BaseException:
            if hold.owner is call:
                self._forget(call)
                await asyncio.shield(self._give_up(hold))
            raise

    async def _give_up(self, hold: _Hold) -> None:
        if hold.poll:
            hold.poll.cancel()
            [last] = await asyncio.gather(hold.poll, return_exceptions=True)
            if isinstance(last, Result) and last.allowed:  # Claimed at the last moment, and never to run.
                await self._gate.afinish(last, error=True)
                return
        await self._withdraw(hold.result)

    async def _withdraw(self, held: Result) -> None:
        with suppress(CustosError):
            await self._gate.acancel(held)

    async def close(self) -> None:
        """Withdraw the cards that were left for a repeat, which will not come now."""
        await asyncio.gather(*(self._withdraw(hold.result) for hold in self._held.values() if not hold.owner))


class Continuations(Generic[T]):
    """Executions that answered `input_required`. Each such answer lets one matching retry through."""

    def __init__(self) -> None:
        self._paused: Recent[list[T]] = Recent(1000, seconds=900)

    def note(self, call: McpCall, result: Mapping[str, Any], permit: T, holder: str = "") -> None:
        state = result.get("requestState")
        if result.get("resultType") == "input_required" and isinstance(state, str | None):
            key = (call.identity, state, holder)
            self._paused.put(key, [*(self._paused.get(key) or ()), permit])

    def take(self, call: McpCall, holder: str = "") -> T | None:
        state = call.params.get("requestState")
        is_retry = isinstance(state, str) or (state is None and "inputResponses" in call.params)
        paused = self._paused.get((call.identity, state, holder)) if is_retry else None
        return paused.pop(0) if paused else None
