"""The queue's WebSocket. A page says once what it has, and is then sent every difference."""

from typing import Annotated

import msgspec
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from msgspec import Meta, Struct

from accounts.access import socket_user
from approvals import cards
from approvals.filters import Filters
from approvals.live.pages import Page
from approvals.live.queue_state import ROOM_FOR_ARRIVALS
from approvals.live.watcher import FORBIDDEN, watcher

MAX_WANTED = 500
MAX_MESSAGE = 64 * 1024
BAD_MESSAGE = 4400

Id = Annotated[int, Meta(ge=1, le=2**53)]


class Hello(Struct, tag="hello"):
    """`shown` has the revision of each card on the page. Without `filters`, no cards are sent."""

    filters: Filters | None = None
    shown: Annotated[dict[Id, int], Meta(max_length=MAX_WANTED + ROOM_FOR_ARRIVALS)] = {}


class Narrow(Struct, tag="filter"):
    filters: Filters


class More(Struct, tag="more"):
    pass


class Look(Struct, tag="look"):
    at: Id | None = None


_decode = msgspec.json.Decoder(Hello | Narrow | More | Look).decode


class QueueSocket(AsyncWebsocketConsumer):
    # The watcher writes to its sockets directly, so they don't depend on Redis.
    channel_layer_alias = "none"
    page: Page | None = None

    async def connect(self) -> None:
        self.user = await database_sync_to_async(socket_user)(self.scope)
        await (self.accept() if self.user else self.close(FORBIDDEN))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            message = _decode(text_data) if text_data and len(text_data) <= MAX_MESSAGE else None
        except (ValueError, RecursionError):
            message = None
        match message, self.page:
            case Hello(filters, shown), None if self.user:
                self.page = Page(
                    self.scope,
                    self.user.pk,
                    self.user.username,
                    filters,
                    shown if filters is not None else {},
                )
                watcher().join(self.page, self)
            case Narrow(filters), Page(filters=Filters()) as page:
                page.filters = filters
                watcher().refresh_soon()
            case More(), Page() as page:
                page.wanted = min(MAX_WANTED, max(page.wanted, len(page.shown)) + cards.PAGE)
                watcher().refresh_soon()
            case Look(at), Page() as page:
                page.looking_at = at if page.told and at in page.shown else None
                watcher().refresh_soon()
            case _:
                await self.close(BAD_MESSAGE)

    async def disconnect(self, code: int) -> None:
        if self.page:
            watcher().leave(self.page)
