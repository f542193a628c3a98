"""What the ways to a server share: its address, its key, and waiting for a reviewer."""

import os
import time
from urllib.parse import SplitResult

from custos.errors import InvalidInput, Unavailable
from custos.gate.flows import Flow
from custos.gate.network import proxy_for, split_address
from custos.gate.result import Result
from custos.gate.transport import Request, Transport, status_of
from custos.protocol.answers import CallStatus
from custos.stored_login import server_and_key

DEFAULT_URL = "http://127.0.0.1:8787"
#: Under the minute after which proxies drop a silent request.
LONGEST_POLL_SECONDS = 25.0
RETRY_SECONDS = 0.25
#: A connection that is silent for this long may have been dropped on the way, with neither end told.
SILENCE_SECONDS = 5.0
#: Answers that mean "not now": nothing was decided, and the request is sent again.
BUSY = (429, 502, 503, 504)


def server_address(url: str) -> SplitResult:
    address = split_address(url)
    if address is None or address.scheme not in ("http", "https") or "@" in address.netloc:
        raise InvalidInput(f"the server's address must look like {DEFAULT_URL}")
    return address


class RemoteTransport(Transport):
    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        url = url or os.environ.get("CUSTOS_URL")
        address = server_address(url or DEFAULT_URL)
        if not (key and key.strip()):
            named = {"CUSTOS_URL": url or ""}
            if (key := os.environ.get("CUSTOS_KEY", key)) is not None:
                named["CUSTOS_KEY"] = key
            url, key = server_and_key(named)
            address = server_address(url or DEFAULT_URL)
        self.url, self.proxy = address, proxy_for(address)
        self.key, self.timeout = key.strip(), timeout
        if not (self.key.isascii() and self.key.isprintable()):
            raise InvalidInput("the agent key holds characters that no key has; copy it again")

    def patience(self, request: Request) -> float:
        return request.timeout or self.timeout + request.body.get("wait", 0)

    def unavailable(self, cause: str) -> Unavailable:
        way = f" through the proxy {self.proxy.hostname}" if self.proxy else ""
        return Unavailable(f"no answer from Custos at {self.url.geturl()}{way} ({cause})")

    def review(self, held: Result, wait: float | None) -> Flow[CallStatus]:
        give_up = float("inf") if wait is None else time.monotonic() + wait
        while True:
            poll = max(0.0, min(LONGEST_POLL_SECONDS, give_up - time.monotonic()))
            try:
                answer = yield Request("status", held.id, {"wait": poll})
            except Unavailable:
                # The card outlives a restart, so the server is worth waiting for until the card expires.
                if time.time() > held.expires_at:
                    raise
                answer = status_of(held, "pending")
            if answer.status != "pending" or time.monotonic() >= give_up:
                return answer
