"""Fetching one server's lists for one client, and telling the client when there is more to fetch."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from custos.errors import CustosError
from custos.mcp.catalog import Catalog
from custos.mcp.gateway.backends import START_SECONDS, Backend
from custos.mcp.gateway.connection import ServerDown
from custos.mcp.gateway.listings import Listing, read_all
from custos.mcp.messages import Message
from custos.mcp.output import read_exactly

#: How often the gate is asked about tools that wait for an admin.
ACCEPTANCE_SECONDS = 10.0
#: The pauses before each new try of a list that failed.
RETRY_SECONDS = (2, 5, 10, 30, 60, 120, 300)
log = logging.getLogger("custos")


class _Fetch(NamedTuple):
    task: asyncio.Task[list[Message]]
    since: float


class ServerLists:
    """`ask` sends a request through the relay. `announce` tells the client to list something again."""

    def __init__(
        self,
        backend: Backend,
        catalog: Catalog,
        ask: Callable[[str, dict[str, Any]], Awaitable[bytes]],
        announce: Callable[[str], None],
    ) -> None:
        self._backend, self._catalog, self._ask, self._announce = backend, catalog, ask, announce
        self._fetches: dict[Listing, _Fetch] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def get(self, listing: Listing, patience: float) -> list[Message]:
        """Return one of the server's lists. One that is late is empty now, and is announced when it comes."""
        if (fetch := self._fetches.get(listing)) is None:
            fetch = self._fetches[listing] = _Fetch(
                asyncio.create_task(self._fetch(listing)), time.monotonic()
            )
            await asyncio.sleep(0)  # Lets it start the server.
        since = fetch.since if self._backend.connection else min(fetch.since, self._backend.started_at)
        await asyncio.wait([fetch.task], timeout=max(0.0, since + patience - time.monotonic()))
        if not fetch.task.done():
            fetch.task.remove_done_callback(self._announce_late)
            fetch.task.add_done_callback(self._announce_late)
            return []
        if self._fetches.get(listing) is fetch:
            del self._fetches[listing]
        return [] if fetch.task.cancelled() else fetch.task.result()

    def forget(self) -> None:
        """Drop the late lists that no request has taken, since they may be out of date."""
        self._fetches = {kind: each for kind, each in self._fetches.items() if not each.task.done()}

    def close(self) -> None:
        for task in (*(each.task for each in self._fetches.values()), *self._watchers.values()):
            task.cancel()

    async def _fetch(self, listing: Listing) -> list[Message]:
        try:
            if not (await self._backend.connect()).offers(listing.capability):
                return []
        except ServerDown:  # The backend announces its return.
            return []
        try:
            items = await self._read(listing)
        except (ServerDown, TimeoutError) as problem:
            log.warning("the server %s %s", self._backend.server.name, str(problem) or "gave no list in time")
            self._watch(listing.method, self._try_again(listing))
            return []
        if self._catalog.unaccepted():
            self._watch("acceptance", self._await_acceptance())
        return items

    async def _read(self, listing: Listing) -> list[Message]:
        async def page(params: dict[str, Any]) -> Message:
            return read_exactly(await self._ask(listing.method, params)) or {}

        async with asyncio.timeout(START_SECONDS):
            return await read_all(listing, page)

    def _announce_late(self, task: asyncio.Task[list[Message]]) -> None:
        for listing, fetch in list(self._fetches.items()):
            if fetch.task is task and (task.cancelled() or not task.result()):
                del self._fetches[listing]
            elif fetch.task is task:
                self._announce(listing.capability)

    def _watch(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        if name in self._watchers and not self._watchers[name].done():
            work.close()
        else:
            self._watchers[name] = asyncio.create_task(work)

    async def _try_again(self, listing: Listing) -> None:
        """Announce a list that failed, as while Custos was down, once it can be had."""
        for pause in RETRY_SECONDS:
            await asyncio.sleep(pause)
            with suppress(ServerDown, TimeoutError):
                await self._read(listing)
                self._announce(listing.capability)
                return

    async def _await_acceptance(self) -> None:
        """Announce the tools that were left out, once an admin has accepted them."""
        while names := self._catalog.unaccepted():
            await asyncio.sleep(ACCEPTANCE_SECONDS)
            with suppress(CustosError):
                await self._catalog.ask_again(names)
            if not set(names).issubset(self._catalog.unaccepted()):
                self._announce("tools")
