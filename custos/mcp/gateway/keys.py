"""Telling a team's clients by their Custos keys, each of which gets a connection of its own to the server."""

import asyncio
import hashlib
import time
from pathlib import Path

from custos.errors import InvalidInput, Unauthorized
from custos.gate.client import TIMEOUT_SECONDS
from custos.gate.transport import Request
from custos.gate.websocket import WebSocketTransport
from custos.mcp.gateway.sessions import Agent
from custos.mcp.saved_holds import SavedHolds

#: How long a revoked key can still list tools. The server judges every call, so those stop at once.
RECHECK_SECONDS = 2.0
#: Anyone can make the gateway ask about a key, so only this many new ones are asked about at a time.
NEW_KEYS_AT_ONCE = 32


class Caller:
    """An agent, and the secret that ties its MCP sessions to it."""

    def __init__(self, agent: Agent, secret: bytes) -> None:
        self.agent, self.secret = agent, secret
        self.used_at = time.monotonic()
        self.valid_until = 0.0


class Keys:
    """The keys that are in use."""

    def __init__(self, hold_seconds: float, held_folder: Path) -> None:
        self._hold_seconds, self._held_folder = hold_seconds, held_folder
        self._callers: dict[str, Caller] = {}
        self._new_keys = asyncio.Semaphore(NEW_KEYS_AT_ONCE)
        self._closing: set[asyncio.Task[None]] = set()

    async def caller(self, authorization: str) -> Caller:
        """Return who sent a request. Raises `Unauthorized`, or another `CustosError` if nobody can tell."""
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not 0 < len(key := key.strip()) <= 512:
            raise Unauthorized("send your Custos key as the bearer token")
        if (caller := self._callers.get(key)) is None:
            async with self._new_keys:
                caller = self._callers.get(key) or await self._admit(key)
        caller.used_at = time.monotonic()
        if caller.valid_until < caller.used_at:
            await _check(caller)
        return caller

    async def _admit(self, key: str) -> Caller:
        try:
            transport = WebSocketTransport(None, key, TIMEOUT_SECONDS, asyncio.get_running_loop())
        except InvalidInput as problem:
            raise Unauthorized(str(problem)) from None
        secret = hashlib.sha256(b"custos gateway\0" + key.encode()).digest()
        saved = SavedHolds(self._held_folder, secret)
        caller = Caller(Agent(transport, self._hold_seconds, saved=saved), secret)
        try:
            await _check(caller)
            return self._callers.setdefault(key, caller)
        finally:
            if self._callers.get(key) is not caller:
                self._disconnect(caller)

    def keep_only(self, in_use: set[Caller], unused_seconds: float) -> None:
        """Disconnect the callers that have no session, and have sent nothing for some time."""
        for key, caller in list(self._callers.items()):
            if caller not in in_use and time.monotonic() - caller.used_at >= unused_seconds:
                self._disconnect(self._callers.pop(key))

    def _disconnect(self, caller: Caller) -> None:
        # The loop goes on delivering outcomes meanwhile.
        task = asyncio.create_task(asyncio.to_thread(caller.agent.transport.close))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        self.keep_only(set(), 0)
        await asyncio.gather(*self._closing)


async def _check(caller: Caller) -> None:
    await caller.agent.transport.aask(Request("whoami", None, {}))
    caller.valid_until = time.monotonic() + RECHECK_SECONDS
