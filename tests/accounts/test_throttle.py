"""Guessers are slowed, and nobody is locked out. The clock is the tests' own, so nothing really waits."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from django.core.cache.backends.locmem import LocMemCache
from django.test import Client

from accounts.signin import known_places, throttle
from tests.accounts.steps import is_signed_in, sign_in

HOME, CAFE, ELSEWHERE = ({"REMOTE_ADDR": f"198.51.100.{number}"} for number in (1, 2, 3))


@pytest.fixture(autouse=True)
def waits(monkeypatch, reviewer):
    """The waits so far. Time stands still, as if all attempts came at once."""
    now, slept = time.time(), []
    monkeypatch.setattr(throttle, "time", SimpleNamespace(time=lambda: now, sleep=slept.append))
    return slept


def signed_out_again(name, **request):
    client = sign_in(name, **request)
    assert is_signed_in(client)
    client.post("/logout/")
    return client


def guess(times, name="rui", **request):
    """How many of the wrong passwords were looked at."""
    return sum("is not right" in sign_in(name, "wrong", **request).response.text for _ in range(times))


def test_a_guesser_waits_longer_and_longer_whatever_the_spelling(waits):
    assert sum(guess(3, spelling, **ELSEWHERE) for spelling in ["rui", "RUI", "ｒui", "rｕi"]) == 9
    assert waits == [10, 20, 30]


def test_a_stranger_keeps_nobody_from_signing_in_with_a_new_browser(waits):
    guess(12, **ELSEWHERE)
    waits.clear()
    assert is_signed_in(sign_in("rui", **CAFE)) and waits == []


def test_at_the_strangers_own_address_the_user_waits_one_turn_and_gets_in(waits):
    guess(6, **CAFE)
    assert is_signed_in(sign_in("rui", **CAFE)) and waits == [10]


def test_guessers_at_many_addresses_share_one_queue():
    assert guess(12, **ELSEWHERE) + guess(12, **CAFE) == 9 + 5


def test_a_flood_at_the_users_own_address_does_not_delay_the_users_browser(waits):
    laptop = signed_out_again("rui", **HOME)
    guess(61, **HOME)
    waits.clear()
    assert is_signed_in(sign_in("rui", client=laptop, **HOME)) and waits == []


def test_guesses_from_a_known_browser_or_address_are_slowed_too():
    laptop = signed_out_again("rui", **HOME)
    assert guess(12, client=laptop, **HOME) == guess(12, **HOME) == 9


def test_ones_own_sign_ins_or_a_made_up_cookie_buy_no_guesses_at_another_name(auditor):
    insider, forger = signed_out_again("aud", **CAFE), Client()
    forger.cookies[known_places.COOKIE] = (
        signed_out_again("rui", **HOME).cookies[known_places.COOKIE].value[:-1]
    )
    guess(9, **CAFE)
    assert guess(1, client=insider, **CAFE) == guess(1, client=forger, **CAFE) == 0


def test_a_browser_that_two_people_share_is_known_for_both(auditor):
    shared = signed_out_again("aud", client=signed_out_again("rui", **HOME), **HOME)
    guess(9, **CAFE)
    assert is_signed_in(sign_in("rui", client=shared, **CAFE))


def test_only_the_latest_browsers_are_known():
    oldest, kept, *_ = (signed_out_again("rui", **HOME) for _ in range(known_places.KEPT + 1))
    guess(9, **CAFE)
    assert (guess(1, client=oldest, **CAFE), guess(1, client=kept, **CAFE)) == (0, 1)


def spray(forwarded):
    """Fail at enough names to fill the queue of one address."""
    for number in range(34):
        sign_in(f"guess{number}", HTTP_X_FORWARDED_FOR=forwarded.format(number))


def test_without_a_proxy_a_forwarded_header_is_not_believed():
    spray("192.0.2.{}")
    assert guess(1, HTTP_X_FORWARDED_FOR="192.0.2.99") == 0


@pytest.mark.parametrize("seen", ["198.51.100.7", "198.51.100.7:400{0}", "[2001:db8::{0}]:443"])
def test_behind_a_proxy_one_client_is_slowed_and_the_others_are_not(settings, seen):
    settings.CUSTOS_TRUSTED_PROXIES = 1
    spray("192.0.2.{0}, " + seen)
    assert guess(1, HTTP_X_FORWARDED_FOR=seen.format(1)) == 0
    assert is_signed_in(sign_in("rui", HTTP_X_FORWARDED_FOR="198.51.100.8"))


@pytest.mark.parametrize("forwarded", ["", "unknown", ",,"])
def test_a_missing_or_odd_forwarded_header_does_not_stop_a_sign_in(settings, forwarded):
    settings.CUSTOS_TRUSTED_PROXIES = 2
    assert is_signed_in(sign_in("rui", HTTP_X_FORWARDED_FOR=forwarded))


@pytest.mark.parametrize("addresses", [1, 5000])
def test_a_day_of_guessing_gets_less_than_one_guess_a_minute(monkeypatch, rf, addresses):
    clock = SimpleNamespace(now=1_800_000_000.0)
    clock.time, clock.sleep = lambda: clock.now, lambda seconds: None
    monkeypatch.setattr(throttle, "time", clock)
    monkeypatch.setattr(throttle, "locking_users", nullcontext)
    for module in throttle, known_places:
        monkeypatch.setattr(module, "cache", LocMemCache(f"{addresses}", {"OPTIONS": {"MAX_ENTRIES": 10**6}}))
    request, checked = rf.post("/login/"), 0
    for turn in range(throttle.DAY // 20):
        clock.now += 20
        for number in 0, turn % addresses:
            address = f"10.0.{number // 256}.{number % 256}"
            checked += not throttle.Attempt(request, "rui", address).wait_for_turn()
    assert 300 < checked < 24 * 60
    if addresses == 1:
        assert throttle.Attempt(request, "rui", "198.51.100.1").wait_for_turn() == 0


def test_the_networks_of_one_ipv6_site_count_as_one_address_and_are_told_when_to_try_again():
    assert sum(guess(1, REMOTE_ADDR=f"2001:db8:0:{number}::1") for number in range(12)) == 9
    assert "Try again in a minute" in sign_in("rui", REMOTE_ADDR="2001:db8:0:99::1").response.text
