"""Wake-ups that say "look now". Any may be lost, so listeners also read the database every second."""

import asyncio
import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable

from channels.layers import get_channel_layer
from django.conf import settings
from django.db import transaction

from custos_base import secret

logger = logging.getLogger("custos.live")

SWEEP_SECONDS = 1.0
_PROCESS = os.urandom(8).hex()
_listeners: defaultdict[str, set["Listener"]] = defaultdict(set)
_outbox: tuple[asyncio.AbstractEventLoop, asyncio.Queue[tuple[str, list[int]]]] | None = None


def namespace() -> str:
    """A name for this installation in Redis, which others may share."""
    return f"custos.{secret.remembered().subkey('namespace', 0)[:6].hex()}"


class Listener:
    """Hears the wake-ups of one topic. Use it in a `with` block, on an event loop."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._ids: set[int] = set()

    def __enter__(self) -> "Listener":
        _listeners[self._topic].add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _listeners[self._topic].discard(self)

    async def wait(self, timeout: float = SWEEP_SECONDS) -> set[int]:
        """The ids named since the last call, as soon as there is a wake-up; none after `timeout`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._woken.wait()
        self._woken.clear()
        ids, self._ids = self._ids, set()
        return ids

    def _hear(self, ids: list[int]) -> None:
        self._ids.update(ids)
        self._woken.set()


def wake(topic: str, ids: Iterable[int] = ()) -> None:
    """Once the current transaction commits, wake the topic's listeners. Never blocks; any thread."""
    named = list(ids)

    def announce() -> None:
        _deliver(topic, named)
        if _outbox:
            _outbox[0].call_soon_threadsafe(_enqueue, topic, named)

    transaction.on_commit(announce, robust=True)


def _deliver(topic: str, ids: list[int]) -> None:
    for listener in tuple(_listeners[topic]):
        listener._loop.call_soon_threadsafe(listener._hear, ids)


def _enqueue(topic: str, ids: list[int]) -> None:
    if _outbox and not _outbox[1].full():
        _outbox[1].put_nowait((topic, ids))


async def relay() -> None:
    """Exchange wake-ups with the other web processes over the channel layer, until cancelled."""
    global _outbox
    if not settings.CUSTOS_CLUSTER:
        return
    layer, group = get_channel_layer(), namespace()
    queue: asyncio.Queue[tuple[str, list[int]]] = asyncio.Queue(1000)
    _outbox = (asyncio.get_running_loop(), queue)

    async def send() -> None:
        while True:
            topic, ids = await queue.get()
            await layer.group_send(group, {"type": "wake", "topic": topic, "ids": ids, "from": _PROCESS})

    async def stay_joined(channel: str) -> None:
        while True:  # Redis forgets the group when it is flushed or restarted.
            await layer.group_add(group, channel)
            await asyncio.sleep(5)

    async def receive(channel: str) -> None:
        while True:
            message = await layer.receive(channel)
            if message["from"] != _PROCESS:
                _deliver(message["topic"], message["ids"])

    channel = await layer.new_channel()
    while True:
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (send(), stay_joined(channel), receive(channel)):
                    tasks.create_task(job)
        except Exception:
            logger.warning("Redis is not answering; pages and agents are updated once a second meanwhile")
            await asyncio.sleep(2)
