"""Slows those who guess passwords, and locks nobody out.

Each address has a few first attempts at a name, which don't wait behind anyone's further attempts. Both
kinds have a daily allowance that all addresses share, so more addresses buy no more guesses. A user's own
browsers and addresses each have these to themselves. An address that fails at many names is slowed too.
"""

import time
from contextlib import suppress
from ipaddress import IPv6Network
from typing import NamedTuple

from allauth.core.internal.ratelimit import truncate_ip
from django.core.cache import cache
from django.db import connection
from django.http import HttpRequest

from accounts.names import folded
from accounts.signin.known_places import known_place
from accounts.users.actions import locking_users
from custos_base import encryption


class Pace(NamedTuple):
    """Lets one attempt through every `seconds`, and saves up at most `saved` unused turns."""

    seconds: int
    saved: int = 0


class Limit(NamedTuple):
    """The first `failures` in each `period` of seconds keep the paces `first`, and the rest `further`."""

    failures: int
    period: int
    first: tuple[Pace, ...]
    further: tuple[Pace, ...]


DAY = 24 * 3600
#: 1,111 first and 309 further attempts a day, which together is less than one a minute.
AT_A_NAME = Limit(5, DAY, first=(Pace(90, saved=150),), further=(Pace(10), Pace(300, saved=20)))
AT_ALL_NAMES = Limit(30, 600, first=(), further=(Pace(10),))
LONGEST_WAIT = 30


class Attempt:
    """Counts as a failure from the start, so that attempts made at once can't all be first ones."""

    def __init__(self, request: HttpRequest, name: str, address: str) -> None:
        known, network, name = known_place(request, name, address), truncate_ip(address), folded(name)
        limits = [(AT_A_NAME, f"{known or site_of(address)} {name}", f"{known} {name}")]
        if not known:
            limits.append((AT_ALL_NAMES, network, network))
        #: By the key of its count of failures: each limit, and who shares its paces.
        self._limits = {
            _key(f"failures {int(time.time() // limit.period)} {counted}"): (limit, shared_by)
            for limit, counted, shared_by in limits
        }
        #: By key. The cache holds the time at which each would have its next turn if it had saved none.
        self._paces: dict[str, Pace] = {}

    def wait_for_turn(self) -> float:
        """Sleep until the password may be checked and return 0, or return the seconds to a far turn."""
        with locking_users():
            now = time.time()
            self._paces = {
                _key(f"{pace} {shared_by}"): pace
                for counter, (limit, shared_by) in self._limits.items()
                for pace in (limit.first if cache.get(counter, 0) < limit.failures else limit.further)
            }
            due = {key: cache.get(key, 0.0) for key in self._paces}
            turn = max([now, *(due[key] - pace.saved * pace.seconds for key, pace in self._paces.items())])
            if turn - now > LONGEST_WAIT:
                return turn - now
            for key, pace in self._paces.items():
                cache.set(key, max(due[key], turn) + pace.seconds, DAY)
            self._count(1)
        if turn > now:
            if not connection.in_atomic_block:
                connection.close()  # A waiting guesser must not hold one of the pool's connections.
            time.sleep(turn - now)
        return 0

    def succeeded(self) -> None:
        """Give back what the attempt used up."""
        with locking_users():
            self._count(-1)
            for key, pace in self._paces.items():
                cache.set(key, cache.get(key, 0.0) - pace.seconds, DAY)

    def _count(self, change: int) -> None:
        for counter in self._limits:
            cache.set(counter, cache.get(counter, 0) + change, DAY)


def site_of(address: str) -> str:
    """Return the address, or for IPv6 its /48: one subscriber may be given that many networks."""
    with suppress(ValueError):
        network = IPv6Network(address)
        return str(network.network_address.ipv4_mapped or network.supernet(new_prefix=48))
    return address


def _key(text: str) -> str:
    return encryption.blind_until_rotation(text.encode(errors="surrogatepass"))
