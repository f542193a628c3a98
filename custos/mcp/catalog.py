"""The upstream's tool definitions, as this session last saw them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from custos.errors import CustosError, InvalidInput
from custos.gate import Gate
from custos.mcp.calls import CALL_TOOL, McpCall
from custos.mcp.messages import MODERN_ENVELOPE, Message, members, part

#: Sends the upstream a `tools/list` of the proxy's own with these params, and returns the reply.
ListTools = Callable[[dict[str, Any]], Awaitable[Message]]

FRESH_SECONDS = 300
#: How soon a tool that the last listing left out is looked for again.
RETRY_SECONDS = 30
LISTING_SECONDS = 10
#: As many as one request to the gate may describe.
_DESCRIBED_AT_ONCE = 2000

log = logging.getLogger("custos")


@dataclass
class _Entry:
    definition: dict[str, Any]
    fresh_until: float
    fingerprint: str | None = None
    #: It has changed, or holds an injection, and no admin has accepted that.
    is_unaccepted: bool = False
    is_denied: bool = False


class Catalog:
    def __init__(self, gate: Gate, *, hides_denied: bool = False) -> None:
        """With `hides_denied`, listings also leave out the tools of which the policy denies every call."""
        self._gate, self._hides_denied = gate, hides_denied
        self._tools: dict[str, _Entry] = {}
        self._listing = asyncio.Lock()
        self._list_again_at = 0.0

    def learn(self, listing: dict[str, Any]) -> dict[int, _Entry]:
        """Take in a page of a `tools/list` result. Return the tools that count, by their places in it."""
        tools = members(listing.get("tools"))
        places = {tool["name"]: at for at, tool in enumerate(tools) if isinstance(tool.get("name"), str)}
        for name, at in places.items():
            self._tools[name] = _Entry(tools[at], time.monotonic() + FRESH_SECONDS)
        return {at: self._tools[name] for name, at in places.items()}

    def changed(self) -> None:
        self._list_again_at = 0
        for entry in self._tools.values():
            entry.fresh_until = 0

    def schema(self, name: str, which: Literal["inputSchema", "outputSchema"]) -> dict[str, Any] | None:
        """Return one of a tool's schemas: empty if it has none, and None if the tool was never listed."""
        return part(self._tools[name].definition, which) if name in self._tools else None

    async def hidden(self, listing: dict[str, Any]) -> set[int] | None:
        """Take in a page, and return the places of the tools to leave out. None if the gate did not say."""
        entries = self.learn(listing)
        try:
            try:
                await self._describe(list(entries.values()))
            except InvalidInput:  # One definition that the gate does not take costs only that tool.
                await asyncio.gather(*(self._describe([e]) for e in entries.values()), return_exceptions=True)
        except CustosError as problem:
            log.warning("a list of tools is withheld: %s", problem)
            return None
        shown = {
            at
            for at, entry in entries.items()
            if entry.fingerprint and not (entry.is_unaccepted or (entry.is_denied and self._hides_denied))
        }
        return set(range(len(members(listing.get("tools"))))) - shown

    def unaccepted(self) -> list[str]:
        return [name for name, entry in self._tools.items() if entry.is_unaccepted]

    def is_unaccepted(self, call: McpCall) -> bool:
        return call.method == CALL_TOOL and call.name in self._tools and self._tools[call.name].is_unaccepted

    async def ask_again(self, names: list[str]) -> None:
        """Learn from the gate whether an admin has accepted these tools meanwhile. Raises `CustosError`."""
        await self._describe([self._tools[name] for name in names])

    async def fingerprint(self, call: McpCall, list_tools: ListTools) -> str | None:
        """The called tool's fingerprint; None if the upstream has never listed it."""
        if call.method != CALL_TOOL:
            return None
        entry = self._tools.get(call.name)
        if entry and entry.fingerprint and not entry.is_unaccepted and time.monotonic() < entry.fresh_until:
            return entry.fingerprint
        async with self._listing:
            entry, now = self._tools.get(call.name), time.monotonic()
            if (not entry or now >= entry.fresh_until) and now >= self._list_again_at:
                await self._list(call, list_tools)
        if not (entry := self._tools.get(call.name)):
            return None
        # Outside the lock, or while Custos is down the calls would wait out its timeout one after another.
        if not entry.fingerprint or entry.is_unaccepted:
            await self._describe([entry])
        return entry.fingerprint

    async def _list(self, call: McpCall, list_tools: ListTools) -> None:
        params: dict[str, Any] = {}
        cursors: set[str] = set()
        if call.modern:
            params["_meta"] = {key: call.meta[key] for key in MODERN_ENVELOPE if key in call.meta}
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                while True:
                    page = part(await list_tools(params), "result")
                    self.learn(page)
                    # An empty cursor is a cursor too. A server that means "no more" by it sends it again.
                    if not isinstance(cursor := page.get("nextCursor"), str) or cursor in cursors:
                        break
                    cursors.add(cursor)
                    params = {**params, "cursor": cursor}
        except TimeoutError:
            log.warning("the upstream did not list its tools in %d seconds", LISTING_SECONDS)
        self._list_again_at = time.monotonic() + RETRY_SECONDS

    async def _describe(self, entries: list[_Entry]) -> None:
        for start in range(0, len(entries), _DESCRIBED_AT_ONCE):
            some = entries[start : start + _DESCRIBED_AT_ONCE]
            found = await self._gate.adescribe([entry.definition for entry in some])
            changed, denied = set(found.changed), set(found.denied)
            for entry in some:
                name = entry.definition["name"]
                entry.fingerprint, entry.is_unaccepted = found[name], name in changed
                entry.is_denied = name in denied
