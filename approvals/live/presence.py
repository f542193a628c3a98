"""Who is looking at which card. It is not worth a write to disk, so processes just tell each other."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from channels.layers import get_channel_layer
from django.conf import settings

logger = logging.getLogger("custos.approvals")

GROUP = "custos.presence"
REPEAT_SECONDS = 3
FORGET_SECONDS = 10

Looks = list[tuple[int, str]]


class Presence:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._here: Looks = []
        self._elsewhere: dict[str, tuple[float, Looks]] = {}
        self._moved = asyncio.Event()

    def viewers(self, here: Iterable[tuple[int, str]]) -> dict[int, set[str]]:
        """The names at each card, given the looks of this process's pages."""
        if (looks := sorted(here)) != self._here:
            self._here = looks
            self._moved.set()
        recent = time.monotonic() - FORGET_SECONDS
        self._elsewhere = {process: news for process, news in self._elsewhere.items() if news[0] > recent}
        names = defaultdict(set)
        for each in (looks, *(theirs for _, theirs in self._elsewhere.values())):
            for pk, name in each:
                names[pk].add(name)
        return names

    async def exchange(self) -> None:
        """Talk to the other web processes, until cancelled."""
        while settings.CUSTOS_CLUSTER:
            try:
                channel = await get_channel_layer().new_channel()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._tell(channel))
                    tasks.create_task(self._listen(channel))
            except Exception:
                logger.warning("Redis is not answering; reviewers on other servers are not shown meanwhile")
                await asyncio.sleep(FORGET_SECONDS)

    async def _tell(self, channel: str) -> None:
        layer = get_channel_layer()
        while True:
            self._moved.clear()
            await layer.group_add(GROUP, channel)  # Redis forgets the group when it is flushed.
            await layer.group_send(GROUP, {"type": "presence", "from": channel, "looks": self._here})
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._moved.wait(), REPEAT_SECONDS)

    async def _listen(self, channel: str) -> None:
        while True:
            message = await get_channel_layer().receive(channel)
            if message["from"] != channel:
                self._elsewhere[message["from"]] = (time.monotonic(), message["looks"])
                self._on_change()
