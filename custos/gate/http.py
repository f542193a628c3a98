"""Plain HTTP, a connection to a request: for short-lived processes, and networks that refuse WebSockets."""

import http.client
import time
from base64 import b64encode
from urllib.parse import quote, unquote

import msgspec

from custos.errors import InvalidInput
from custos.gate.remote import BUSY, RETRY_SECONDS, SILENCE_SECONDS, RemoteTransport
from custos.gate.transport import Answer, Request, encode, error_from
from custos.protocol.requests import ROUTES


class HttpTransport(RemoteTransport):
    def ask(self, request: Request) -> Answer:
        deadline = time.monotonic() + self.patience(request)
        silence = SILENCE_SECONDS + request.body.get("wait", 0)
        while True:
            try:
                status, data = self._exchange(request, max(0.05, min(silence, deadline - time.monotonic())))
                trouble = f"HTTP {status}"
                if status not in BUSY:
                    answer = msgspec.json.decode(data, type=dict)
                    if status == 200:
                        return answer
                    raise error_from(status, answer)
            except (OSError, http.client.HTTPException) as error:
                trouble = str(error) or type(error).__name__
                if isinstance(error, TimeoutError):  # The server may only be slow.
                    silence *= 2
            except (msgspec.DecodeError, KeyError):
                raise self.unavailable(f"{trouble}, and not from the agent API") from None
            if time.monotonic() + RETRY_SECONDS >= deadline:
                raise self.unavailable(trouble)
            time.sleep(RETRY_SECONDS)

    def _exchange(self, request: Request, timeout: float) -> tuple[int, bytes]:
        method, route = ROUTES[request.op]
        path = self.url.path + route.format(id=quote(request.id or "", safe=""))
        if "wait" in request.body:
            path += f"?wait={request.body['wait']:.3f}"
        connection = self._connection(timeout)
        connection.set_debuglevel(0)  # Programs raise it on the class, and it would print the key.
        try:
            headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request(method, path, encode(request.body) if method == "POST" else None, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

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
        pass
