"""The upstream's tool definitions, as this session last saw them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from custos.errors import CustosError
from custos.gate import Gate
from custos.mcp.calls import CALL_TOOL, McpCall
from custos.mcp.messages import VERSION_KEY, Message, members, part

#: Sends the upstream a `tools/list` of the proxy's own with these params, and returns the reply.
ListTools = Callable[[dict[str, Any]], Awaitable[Message]]

FRESH_SECONDS = 300
#: How soon a tool that the last listing left out is looked for again.
RETRY_SECONDS = 30
LISTING_SECONDS = 10
_ENVELOPE = (VERSION_KEY, "io.modelcontextprotocol/clientCapabilities", "io.modelcontextprotocol/clientInfo")

log = logging.getLogger("custos")


@dataclass
class _Entry:
    definition: dict[str, Any]
    fresh_until: float
    fingerprint: str | None = None


class Catalog:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._tools: dict[str, _Entry] = {}
        self._listing = asyncio.Lock()
        self._list_again_at = 0.0

    def learn(self, listing: dict[str, Any]) -> None:
        """Take in a page of a `tools/list` result."""
        for tool in members(listing.get("tools")):
            if isinstance(name := tool.get("name"), str):
                self._tools[name] = _Entry(tool, time.monotonic() + FRESH_SECONDS)

    def changed(self) -> None:
        self._list_again_at = 0
        for entry in self._tools.values():
            entry.fresh_until = 0

    def schema(self, name: str, which: Literal["inputSchema", "outputSchema"]) -> dict[str, Any] | None:
        """Return one of a tool's schemas: empty if it has none, and None if the tool was never listed."""
        return part(self._tools[name].definition, which) if name in self._tools else None

    async def report(self) -> None:
        """Tell the gate what is new. Whatever fails here is tried again, and fails closed, at its call."""
        with suppress(CustosError):
            await self._describe([entry for entry in self._tools.values() if not entry.fingerprint])

    async def fingerprint(self, call: McpCall, list_tools: ListTools) -> str | None:
        """The called tool's fingerprint; None if the upstream has never listed it."""
        if call.method != CALL_TOOL:
            return None
        entry = self._tools.get(call.name)
        if entry and entry.fingerprint and time.monotonic() < entry.fresh_until:
            return entry.fingerprint
        async with self._listing:
            entry, now = self._tools.get(call.name), time.monotonic()
            if (not entry or now >= entry.fresh_until) and now >= self._list_again_at:
                await self._list(call, list_tools)
        if not (entry := self._tools.get(call.name)):
            return None
        # Outside the lock, or while Custos is down the calls would wait out its timeout one after another.
        if not entry.fingerprint:
            await self._describe([entry])
        return entry.fingerprint

    async def _list(self, call: McpCall, list_tools: ListTools) -> None:
        params: dict[str, Any] = {}
        cursors: set[str] = set()
        if call.modern:
            params["_meta"] = {key: call.meta[key] for key in _ENVELOPE if key in call.meta}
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
        if entries:
            fingerprints = await self._gate.adescribe([entry.definition for entry in entries])
            for entry in entries:
                entry.fingerprint = fingerprints[entry.definition["name"]]
