"""Requests in flight on a WebSocket, and waking the threads and tasks that wait for them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from custos.gate.transport import Answer, warn_of_lost_outcome


class InFlight:
    """A request in flight. Its `signal` is a held lock for a thread, or a future for a task."""

    __slots__ = ("answer", "deadline", "keep", "line", "op", "ref", "signal")
    answer: Answer | Exception

    def __init__(self, ref: int, op: str, line: bytes, deadline: float, keep: bool, signal: Any) -> None:
        self.ref, self.op, self.line = ref, op, line
        self.deadline, self.keep, self.signal = deadline, keep, signal

    def value(self) -> Answer:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


Resumed = Callable[[Iterable[InFlight]], None]


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[..., None], *args: Any) -> None:
    if asyncio._get_running_loop() is loop:
        function(*args)
    else:
        loop.call_soon_threadsafe(function, *args)


def wake(requests: list[InFlight], resumed: Resumed | None = None) -> None:
    """Wake the callers, with one hop for all that share an event loop. It then calls `resumed` with those."""
    by_loop: dict[asyncio.AbstractEventLoop, dict[InFlight, asyncio.Future[None]]] = defaultdict(dict)
    for sent in requests:
        signal, sent.signal = sent.signal, None
        if isinstance(signal, asyncio.Future):
            by_loop[signal.get_loop()][sent] = signal
        elif signal is not None:
            signal.release()
        elif isinstance(sent.answer, Exception):
            warn_of_lost_outcome(sent.answer)
    for loop, futures in by_loop.items():
        if not loop.is_closed():
            call_on(loop, _resolve, futures, resumed)


def _resolve(futures: dict[InFlight, asyncio.Future[None]], resumed: Resumed | None) -> None:
    for future in futures.values():
        if not future.done():
            future.set_result(None)
    if resumed:
        asyncio.get_running_loop().call_soon(resumed, futures)  # After each of their tasks has had its turn.
