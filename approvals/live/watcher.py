"""The task that keeps this process's pages current. It runs while any page is open."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import msgspec
from django.db import connection

from approvals.live.pages import Page
from approvals.live.presence import Presence
from approvals.live.queue_state import Message, QueueState
from approvals.transitions import TOPIC
from custos_base.wakeups import SWEEP_SECONDS, Listener

logger = logging.getLogger("custos.approvals")

FORBIDDEN, TRY_AGAIN = 4403, 4503
#: A flood of changes is read in batches, which leaves the process time for the agents.
PAUSE_SECONDS = 0.01
MAX_CARDS_SIZE = 256 * 1024


class Socket(Protocol):
    async def send(self, text_data: str) -> None: ...
    async def close(self, code: int) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self._sockets: dict[Page, Socket] = {}
        self._named: set[int] = set()
        self._due = asyncio.Event()
        self._presence = Presence(self.refresh_soon)
        self._task: asyncio.Task[None] | None = None

    def join(self, page: Page, socket: Socket) -> None:
        self._sockets[page] = socket
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        self.refresh_soon()

    def leave(self, page: Page) -> None:
        self._sockets.pop(page, None)
        self.refresh_soon()

    def refresh_soon(self) -> None:
        self._due.set()

    async def _run(self) -> None:
        thread = ThreadPoolExecutor(1, "queue")
        helpers = [asyncio.create_task(job) for job in (self._listen(), self._presence.exchange())]
        try:
            await self._refresh_while_open(thread)
        except Exception:
            logger.exception("could not read the queue")
            # Pages say that they are out of touch, reconnect, and catch up with a new state.
            while self._sockets:
                await self._sockets.popitem()[1].close(TRY_AGAIN)
        finally:
            for helper in helpers:
                helper.cancel()
            thread.submit(lambda: connection.close())
            thread.shutdown(wait=False)

    async def _listen(self) -> None:
        with Listener(TOPIC) as listener:
            while True:
                named = await listener.wait()
                self._named |= named
                self.refresh_soon()

    async def _refresh_while_open(self, thread: ThreadPoolExecutor) -> None:
        state, loop, swept_at = QueueState(), asyncio.get_running_loop(), 0.0
        while self._sockets:
            self._due.clear()
            pages, named, self._named = list(self._sockets), self._named, set()
            sweep = time.monotonic() - swept_at >= SWEEP_SECONDS * 0.9 or not all(page.told for page in pages)
            swept_at = time.monotonic() if sweep else swept_at
            looks = [(page.looking_at, page.name) for page in pages if page.looking_at]
            work = (state, pages, named, sweep, self._presence.viewers(looks))
            for page, message in (await loop.run_in_executor(thread, _refresh, *work)).items():
                await self._tell(page, message)
            await asyncio.sleep(PAUSE_SECONDS)
            await self._due.wait()

    async def _tell(self, page: Page, message: Message | None) -> None:
        if (socket := self._sockets.get(page)) is None:
            return
        if message is None:
            del self._sockets[page]
            await socket.close(FORBIDDEN)
            return
        for part in _parts(message):
            await socket.send(msgspec.json.encode(part).decode())


def _parts(message: Message) -> list[Message]:
    """Large cards go one to a frame: together they could pass the server's limit on a message."""
    cards = message.get("cards", ())
    if sum(len(card["html"]) for card in cards) <= MAX_CARDS_SIZE:
        return [message]
    first, *rest = cards
    return [message | {"cards": [first]}, *({"cards": [card], "now": message["now"]} for card in rest)]


def _refresh(state: QueueState, *work: Any) -> dict[Page, Message | None]:
    try:
        return state.refresh(*work)
    finally:
        if connection.vendor != "sqlite":  # It goes back to the pool. SQLite's is cheaper to keep.
            connection.close()


_watchers: dict[asyncio.AbstractEventLoop, Watcher] = {}


def watcher() -> Watcher:
    loop = asyncio.get_running_loop()
    if loop not in _watchers:
        _watchers[loop] = Watcher()
    return _watchers[loop]
