"""`custos login` fetches a personal agent key, once its user has confirmed a code in the browser."""

import argparse
import os
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from typing import TypeVar

import httpx
import msgspec

from custos.cli.admin import remark
from custos.errors import CustosError, InvalidInput, RequestFailed, Unavailable
from custos.gate.remote import server_address
from custos.home import client_home, ensure_home, write_durably
from custos.stored_login import LOGIN_FILE, Login, stored_login
from custos.text import one_line

POLL_SECONDS = 2
TIMEOUT_SECONDS = 30
Answer = TypeVar("Answer")


class _Started(msgspec.Struct):
    secret: str
    code: str
    page: str
    seconds: float


class _Collected(msgspec.Struct):
    #: Empty until the code is confirmed.
    key: str = ""
    user: str = ""
    policy: str = ""


class _Revoked(msgspec.Struct):
    revoked: bool


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos login", description="Sign in through the browser, and keep a personal agent key."
    )
    parser.add_argument("url", nargs="?", metavar="URL", help="the server (default: CUSTOS_URL, or the last)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    given = parser.parse_args(argv)
    os.environ["CUSTOS_HOME"] = str(home := client_home(os.environ))
    earlier = stored_login(home)
    if not (url := given.url or os.environ.get("CUSTOS_URL") or (earlier and earlier.url)):
        raise InvalidInput("name the server: custos login https://custos.example.com")
    server_address(url := url.strip().rstrip("/"))
    ensure_home()

    started = _ask(url, "start", _Started)
    print(f"Open {one_line(started.page)} and enter the code {one_line(started.code)}", flush=True)
    if sys.stdout.isatty() and not given.no_browser and started.page.startswith(("http://", "https://")):
        threading.Thread(target=webbrowser.open, args=[started.page], daemon=True).start()  # It may block.
    collected = _wait_for_key(url, started)
    login = Login(url, collected.key)
    write_durably(home / LOGIN_FILE, msgspec.json.encode(login))
    print(one_line(f"Signed in as {collected.user}, under the policy {collected.policy}."))
    print(f"The key is kept in {home / LOGIN_FILE}. To gate your coding agents, run `custos install`.")
    if earlier:
        try:
            revoke(earlier)
        except CustosError as error:
            remark(f"Your earlier key could not be revoked, so ask an admin to: {error}")
    if os.environ.get("CUSTOS_KEY") or not login.is_for(os.environ.get("CUSTOS_URL")):
        remark("Unset CUSTOS_KEY and CUSTOS_URL to use this key: they come first.")
    return 0


def revoke(login: Login) -> None:
    _ask(login.url, "revoke", _Revoked, login.key)


def _wait_for_key(url: str, started: _Started) -> _Collected:
    deadline = time.monotonic() + started.seconds
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        with suppress(Unavailable):  # The request outlives a restart of the server.
            if (collected := _ask(url, "key", _Collected, started.secret)).key:
                return collected
    raise InvalidInput("the code has expired; run `custos login` again")


def _ask(url: str, step: str, shape: type[Answer], secret: str = "") -> Answer:
    """Send one step. No redirect is followed, so a secret reaches only this server."""
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    try:
        response = httpx.post(f"{url}/login/device/{step}", headers=headers, timeout=TIMEOUT_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"no answer from Custos at {url} ({type(error).__name__})") from None
    with suppress(ValueError, KeyError, TypeError, msgspec.DecodeError):
        if response.is_success:
            return msgspec.json.decode(response.content, type=shape)
        if response.is_client_error:
            message = one_line(response.json()["error"]["message"])
            raise RequestFailed(message, status=response.status_code)
    raise Unavailable(f"{url} answered HTTP {response.status_code}, not as a Custos server that has logins")
