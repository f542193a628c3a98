"""Memory that stays bounded however long a proxy runs."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """The last `limit` values stored, each for at most `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._seconds = limit, seconds
        self._items: OrderedDict[Hashable, tuple[float, V]] = OrderedDict()

    def put(self, key: Hashable, value: V) -> None:
        self._items[key] = (time.monotonic() + self._seconds, value)
        self._items.move_to_end(key)
        self._prune()

    def get(self, key: Hashable) -> V | None:
        if self._items:
            self._prune()
        return self._items[key][1] if key in self._items else None

    def pop(self, key: Hashable) -> V | None:
        value = self.get(key)
        self._items.pop(key, None)
        return value

    def values(self) -> list[V]:
        return [value for _, value in self._items.values()]

    def __len__(self) -> int:
        return len(self._items)

    def _prune(self) -> None:
        items = self._items
        while items and (len(items) > self._limit or next(iter(items.values()))[0] < time.monotonic()):
            items.popitem(last=False)
