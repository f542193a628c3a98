"""Slows those who guess passwords, and locks nobody out.

Each address has a few free failures at a name. After those its attempts join the name's queue, which lets
one through every few seconds. A user's own browsers and addresses each have a queue to themselves. An
address that fails at many names has a queue too.
"""

import time

from allauth.core.internal.ratelimit import truncate_ip
from django.core.cache import cache
from django.db import connection
from django.http import HttpRequest

from accounts.names import folded
from accounts.signin.known_places import known_place
from accounts.users.actions import locking_users
from custos_base import encryption

DAY = 24 * 3600
#: The number of free failures, and the seconds after which they are free again.
FREE_AT_A_NAME = 5, DAY
FREE_AT_ALL_NAMES = 30, 600
SECONDS_APART = 10
LONGEST_WAIT = 30


class Attempt:
    """Counts as a failure from the start, so that attempts made at once can't all be free."""

    def __init__(self, request: HttpRequest, name: str, address: str) -> None:
        known, network, name = known_place(request, name, address), truncate_ip(address), folded(name)
        #: For each limit: its counter, the queue for what exceeds it, and the number of free failures.
        self.limits = [_limit(f"{known or network} {name}", f"{known} {name}", *FREE_AT_A_NAME)]
        if not known:
            self.limits.append(_limit(network, network, *FREE_AT_ALL_NAMES))

    def wait_for_turn(self) -> bool:
        """Sleep until the password may be checked. Return False at once if the queue is too long."""
        with locking_users():
            now = time.time()
            queues = [queue for counter, queue, free in self.limits if cache.get(counter, 0) >= free]
            turn = max([now, *(cache.get(queue, 0) for queue in queues)])
            if turn - now > LONGEST_WAIT:
                return False
            for queue in queues:
                cache.set(queue, turn + SECONDS_APART, LONGEST_WAIT + SECONDS_APART + 1)
            self._count(1)
        if turn > now:
            if not connection.in_atomic_block:
                connection.close()  # A waiting guesser must not hold one of the pool's connections.
            time.sleep(turn - now)
        return True

    def succeeded(self) -> None:
        with locking_users():
            self._count(-1)

    def _count(self, change: int) -> None:
        for counter, _, _ in self.limits:
            cache.set(counter, cache.get(counter, 0) + change, DAY)


def _limit(counted: str, queue: str, free: int, seconds: int) -> tuple[str, str, int]:
    counter = f"failures {int(time.time() // seconds)} {counted}"
    counter, queue = (
        encryption.blind(key.encode(errors="surrogatepass")) for key in (counter, f"queue {queue}")
    )
    return counter, queue, free
