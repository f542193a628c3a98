"""Plain HTTP, for short-lived processes and networks that refuse WebSockets.

It is built on `http.client`, as importing a fuller client would cost such a process more than its calls do.
"""

import http.client
import os
import time
import weakref
from base64 import b64encode
from collections import deque
from contextlib import suppress
from urllib.parse import quote, unquote

import msgspec

from custos.errors import InvalidInput
from custos.gate.remote import BUSY, RETRY_SECONDS, SILENCE_SECONDS, RemoteTransport
from custos.gate.transport import Answer, Request, decode, encode
from custos.protocol.requests import ROUTES

#: A connection that has been idle for longer may have been dropped on the way, with neither end told.
IDLE_SECONDS = 20.0
IDLE_KEPT = 8


class HttpTransport(RemoteTransport):
    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        super().__init__(url, key, timeout)
        #: Open connections, each with the process that may use it and the time until which it may.
        self._idle: deque[tuple[http.client.HTTPConnection, int, float]] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def ask(self, request: Request) -> Answer:
        deadline = time.monotonic() + self.patience(request)
        silence = SILENCE_SECONDS + request.body.get("wait", 0)
        while True:
            try:
                status, data = self._exchange(request, max(0.05, min(silence, deadline - time.monotonic())))
                trouble = f"HTTP {status}"
                if status not in BUSY:
                    if isinstance(answer := decode(request.op, status, data), Exception):
                        raise answer
                    return answer
            except (OSError, http.client.HTTPException) as error:
                trouble = str(error) or type(error).__name__
                if isinstance(error, TimeoutError):  # The server may only be slow.
                    silence *= 2
            except msgspec.DecodeError:
                raise self.unavailable(f"{trouble}, and not from the agent API") from None
            if time.monotonic() + RETRY_SECONDS >= deadline:
                raise self.unavailable(trouble)
            time.sleep(RETRY_SECONDS)

    def _exchange(self, request: Request, timeout: float) -> tuple[int, bytes]:
        method, route = ROUTES[request.op]
        path = self.url.path + route.format(id=quote(request.id or "", safe=""))
        if "wait" in request.body:
            path += f"?wait={request.body['wait']:.3f}"
        body = encode(request.body) if method == "POST" else None
        if connection := self._reusable():
            connection.sock.settimeout(timeout)
            with suppress(ConnectionError):  # The server had closed it. Every request may be sent twice.
                return self._send(connection, method, path, body)
        return self._send(self._connection(timeout), method, path, body)

    def _send(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: bytes | None
    ) -> tuple[int, bytes]:
        connection.set_debuglevel(0)  # Programs raise it on the class, and it would print the key.
        try:
            headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            answer = response.status, response.read()
        except BaseException:
            connection.close()
            raise
        if connection.sock and response.status == 200 and len(self._idle) < IDLE_KEPT:
            self._idle.append((connection, os.getpid(), time.monotonic() + IDLE_SECONDS))
        else:
            connection.close()
        return answer

    def _reusable(self) -> http.client.HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, pid, until = self._idle.pop()
                if pid == os.getpid() and time.monotonic() < until:
                    return connection
                connection.close()
        return None

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        if self.proxy is None:
            return kind(self.url.netloc, timeout=timeout)
        if self.proxy.scheme != "http":
            raise InvalidInput(f"the HTTP transport needs an http:// proxy, not {self.proxy.scheme}://")
        headers = {}
        if self.proxy.username:
            login = unquote(f"{self.proxy.username}:{self.proxy.password}")
            headers["Proxy-Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        connection = kind(self.proxy.hostname or "", self.proxy.port or 80, timeout=timeout)
        connection.set_tunnel(self.url.netloc, headers=headers)
        return connection

    def close(self) -> None:
        _close_all(self._idle)


def _close_all(idle: deque[tuple[http.client.HTTPConnection, int, float]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[0].close()
