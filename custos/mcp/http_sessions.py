"""The sessions of an HTTP server's clients. Those that can't be told apart for certain share taint."""

import base64
import hmac
import json
from collections.abc import Mapping
from functools import partial

from custos.gate import Gate
from custos.mcp.recent import Recent
from custos.mcp.session import ProxySession

#: How long after a client lost its MCP session a new one may be the same conversation.
RECONNECT_SECONDS = 3600


class HttpSessions:
    """Finds the session of each request. `secret` keeps clients' ids and credentials off the ledger.

    With `name`, all clients are in that one Custos session.
    """

    def __init__(
        self,
        gate: Gate,
        secret: bytes,
        hold_seconds: float,
        name: str | None = None,
        *,
        tools_are_here: bool = False,
    ) -> None:
        self._gate, self._secret, self._name = gate, secret, name
        self._new_session = partial(ProxySession, hold_seconds=hold_seconds, tools_are_here=tools_are_here)
        self.all: Recent[ProxySession] = Recent(4096, seconds=86400)
        self._lost: Recent[Recent[str]] = Recent(4096, seconds=RECONNECT_SECONDS)

    def of(self, headers: Mapping[str, str], *, modern: bool, query: str = "") -> ProxySession:
        """Return the state of a request's client.

        Clients that share taint still keep their held calls apart, so none can pick up another's approval.
        """
        if not modern and (id := headers.get("mcp-session-id")):
            name = key = self._hashed(f"mcp-session-id:{id}")
        else:
            name = self._caller(headers)
            key = self._hashed(repr((headers.get("authorization"), headers.get("x-api-key"), query)))
        session = self.all.get(key) or self._new_session(self._gate.session(self._name or name))
        self.all.put(key, session)
        return session

    def lost(self, headers: Mapping[str, str]) -> None:
        """Note that the upstream has forgotten a request's MCP session, so its client will begin another."""
        caller, name = self._caller(headers), self.of(headers, modern=False).gate.session_id
        names = self._lost.get(caller) or Recent(64, seconds=RECONNECT_SECONDS)
        names.put(name, name)
        self._lost.put(caller, names)

    async def begin(self, headers: Mapping[str, str], id: str) -> ProxySession:
        """Return a new MCP session, with the taint of those that its caller lost. Raises `CustosError`."""
        session, names = self.of({"mcp-session-id": id}, modern=False), self._lost.get(self._caller(headers))
        for name in names.values() if names else ():
            if (level := await self._gate.session(name).ataint("clean")) != "clean":
                await session.gate.ataint(level, "an MCP session that the server ended")
        return session

    def _caller(self, headers: Mapping[str, str]) -> str:
        """Return a session name from what stays the same when a client refreshes its token."""
        if subject := _subject(headers.get("authorization", "")):
            return self._hashed(f"subject:{subject}")
        if self._secret and (key := headers.get("x-api-key")):  # Unkeyed, its hash would help to guess it.
            return self._hashed(f"x-api-key:{key}")
        return self._gate.session_id if self._gate.session_named else self._hashed("shared")

    def _hashed(self, text: str) -> str:
        return "mcp-" + hmac.digest(self._secret, text.encode(errors="surrogateescape"), "sha256").hex()[:32]


def _subject(authorization: str) -> str | None:
    """Return the issuer and subject of a JWT. It is the upstream that checks the signature."""
    try:
        _, payload, _ = authorization.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return json.dumps([claims["iss"], claims["sub"]])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
