"""Status requests that wait for a reviewer. They hold no thread and no database connection."""

import asyncio
import logging
from collections.abc import Callable
from itertools import islice

from channels.db import database_sync_to_async

from approvals.models import Approval
from custos_base.wakeups import SWEEP_SECONDS, Listener
from decisions.operations import Operation

logger = logging.getLogger("custos.decisions")

MAX_WAITERS_PER_CALL = 16
IDS_PER_QUERY = 2000


class StatusWaiters:
    def __init__(self, ask_again: Callable[[list[Operation]], None]) -> None:
        self._ask_again = ask_again
        self._parked: dict[int, dict[Operation, asyncio.TimerHandle]] = {}
        self._watch = asyncio.create_task(self._watch_forever())

    def park(self, operation: Operation) -> None:
        """Hold a request whose answer so far is "pending"."""
        approval, operation.parked_on = operation.parked_on or 0, None
        waiters = self._parked.setdefault(approval, {})
        loop = asyncio.get_running_loop()
        waiters[operation] = loop.call_later(operation.body.wait, self._time_out, approval, operation)
        if len(waiters) > MAX_WAITERS_PER_CALL:  # The oldest has most likely hung up.
            self._time_out(approval, next(iter(waiters)))

    def _time_out(self, approval: int, operation: Operation) -> None:
        self._parked[approval].pop(operation).cancel()
        if not self._parked[approval]:
            del self._parked[approval]
        operation.body.wait = 0
        self._ask_again([operation])

    def _look_again(self, approvals: set[int]) -> None:
        """Have a batch answer these waiters anew, which also checks their keys again."""
        now, woken = asyncio.get_running_loop().time(), []
        for approval in approvals:
            for operation, timer in self._parked.pop(approval, {}).items():
                timer.cancel()
                operation.body.wait = max(0.0, timer.when() - now)
                woken.append(operation)
        self._ask_again(woken)

    async def _watch_forever(self) -> None:
        with Listener("approvals") as listener:
            sweep = asyncio.create_task(self._sweep_forever())
            try:
                while True:
                    self._look_again(await listener.wait())
            finally:
                sweep.cancel()

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            if self._parked:
                try:
                    self._look_again(await _settled(list(self._parked)))
                except Exception:
                    logger.exception("could not read the held calls' status")


def _read_settled(ids: list[int]) -> set[int]:
    """Return those of these approvals that are decided, or past their deadline."""
    settled, rest = set(ids), iter(ids)
    while chunk := list(islice(rest, IDS_PER_QUERY)):
        settled.difference_update(
            Approval.objects.waiting().filter(pk__in=chunk).values_list("pk", flat=True)
        )
    return settled


_settled = database_sync_to_async(_read_settled, thread_sensitive=False)
