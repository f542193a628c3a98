"""The MCP sessions of the gateway's HTTP clients.

A session's id holds all that the handshake settled, signed with its caller's secret. So any copy of the
gateway can carry on with it, also after a restart, and no client is made to begin a clean one.
"""

import asyncio
import base64
import hmac
import os
import time
from collections.abc import Coroutine
from typing import Any

import msgspec

from custos.mcp.gateway.client import Client, Settings, hello_of
from custos.mcp.gateway.keys import Caller
from custos.mcp.messages import encode
from custos.mcp.recent import Recent

#: How many sessions with no open request or stream stay in memory.
MAX_RESTING = 200
#: How many messages wait for a client that does not read them.
BACKLOG = 1000


class Stream(asyncio.Queue[bytes | None]):
    """The messages on their way to one HTTP response. None ends it."""

    def send(self, data: bytes) -> None:
        if self.qsize() < BACKLOG:
            self.put_nowait(data)


class HttpSession:
    """A client, and the stream for what belongs to none of its requests."""

    def __init__(
        self, id: str, caller: Caller, settings: Settings, name: str, hello: dict[str, Any] | None
    ) -> None:
        self.id, self.caller, self.stream = id, caller, Stream()
        self.client = Client(
            settings, caller.agent.sessions(name), lambda data: self.stream.send(data), hello
        )
        self.used_at = time.monotonic()
        self.listeners = 0

    def listen(self) -> Stream:
        """Return the stream for a GET, which takes over from any earlier one."""
        earlier, self.stream = self.stream, Stream()
        while not earlier.empty():
            self.stream.put_nowait(earlier.get_nowait())
        earlier.put_nowait(None)
        return self.stream

    @property
    def is_resting(self) -> bool:
        return not (self.listeners or self.client.work)


class HttpSessions:
    """Finds each request's session. With `name`, all of an agent's clients share that Custos session."""

    def __init__(self, settings: Settings, name: str | None) -> None:
        self._settings, self._name = settings, name
        self.open: dict[tuple[bytes, str], HttpSession] = {}
        self._ended: Recent[bool] = Recent(1000, seconds=3600)
        self._closing: set[asyncio.Task[None]] = set()

    def begin(self, caller: Caller, params: dict[str, Any]) -> HttpSession:
        text = base64.urlsafe_b64encode(os.urandom(18) + encode(hello_of(params))).decode().rstrip("=")
        session = self.find(caller, f"{text}.{_signature(caller, text)}")
        assert session
        return session

    def find(self, caller: Caller, id: str) -> HttpSession | None:
        """Return the caller's session with this id. All its requests with no id share one."""
        if session := self.open.get((caller.secret, id)):
            session.used_at = time.monotonic()
            return session
        text, _, signature = id.partition(".")
        if id and not (id.isascii() and hmac.compare_digest(signature, _signature(caller, text))):
            return None
        if self._ended.get(signature):
            return None
        try:  # A client knows its key, so it could have signed anything.
            hello = (
                hello_of(msgspec.json.decode(base64.urlsafe_b64decode(text + "==")[18:], type=dict))
                if id
                else None
            )
        except ValueError:
            return None
        resting = [each for each in self.open.values() if each.is_resting]
        if len(resting) >= MAX_RESTING:
            self.put_away(min(resting, key=lambda each: each.used_at))
        name = self._name or "mcp-" + _signature(caller, f"session {text}")
        session = self.open[caller.secret, id] = HttpSession(id, caller, self._settings, name, hello)
        return session

    def end(self, session: HttpSession) -> None:
        """End a session for good, and withdraw its cards."""
        self._ended.put(session.id.partition(".")[2] or None, True)
        self.put_away(session, withdraw=True)

    def put_away(self, session: HttpSession, *, withdraw: bool = False) -> None:
        """Free a session's memory and servers. Its next request brings it back, with its taint and cards."""
        if self.open.pop((session.caller.secret, session.id), None):
            session.stream.put_nowait(None)
            self._later(session.client.close(withdraw=withdraw))

    def put_away_idle(self, seconds: float) -> None:
        for session in list(self.open.values()):
            if session.is_resting and time.monotonic() - session.used_at >= seconds:
                self.put_away(session)

    def _later(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self, seconds: float) -> None:
        """Tell held calls to come again, give running ones some time, and end all. Cards stay."""
        clients = [session.client for session in self.open.values()]
        for client in clients:
            for route in client.routes:
                route.session.stop_holding()
        if work := [task for client in clients for task in client.work.values()]:
            await asyncio.wait(work, timeout=seconds)
        for session in list(self.open.values()):
            self.put_away(session)
        await asyncio.gather(*self._closing)


def _signature(caller: Caller, text: str) -> str:
    return hmac.digest(caller.secret, text.encode(), "sha256").hex()[:32]
