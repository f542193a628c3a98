"""Daphne's HTTP request, with a bounded body that never touches the disk and a short way for agents."""

import asyncio
import io
import logging
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import msgspec
from daphne.http_protocol import WebRequest
from django.conf import settings

from custos.wire import request_too_large
from decisions.http import AGENT_PATHS

logger = logging.getLogger("custos.serve")

_AGENT_PATHS = tuple(path.encode() for path in AGENT_PATHS)
_STATUS_LINES = {code.value: f"HTTP/1.1 {code.value} {code.phrase}\r\n".encode() for code in HTTPStatus}


def _head(status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
    return _STATUS_LINES[status] + b"".join([b"%s: %s\r\n" % header for header in headers]) + b"\r\n"


class BoundedRequest(WebRequest):
    """Twisted would spool a large body, arguments and all, to a temporary file of any size."""

    refused = False

    def gotLength(self, length: int | None) -> None:
        self._parsePOSTFormSubmission = False  # Django parses forms.
        self.content = io.BytesIO()
        self._limit(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        if not self.refused:
            self.content.write(data)
            self._limit(self.content.tell())

    def _limit(self, size: int) -> None:
        """Answer at once and discard the rest. Closing now would hide the answer from a sending client."""
        if size > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            self.refused, self.content = True, io.BytesIO()
            body = msgspec.json.encode(request_too_large().body())
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            self.channel.transport.write(_head(413, [*headers, (b"connection", b"close")]) + body)
            self.requestHeaders.removeHeader(b"Expect")
            asyncio.get_running_loop().call_later(10, self.channel.transport.abortConnection)

    def process(self) -> Any:
        return self.channel.loseConnection() if self.refused else super().process()


class Request(BoundedRequest):
    """An agent's request skips daphne's queue and Twisted's reply writer, which cost more than its decision.

    It reaches the same application. The agent API answers in one piece, with a length and with no header
    that holds a client's text, so its reply can go to the socket as it is.
    """

    _task: asyncio.Task[None] | None = None

    def process(self) -> Any:
        if (
            self.refused
            or not (self.path.startswith(_AGENT_PATHS) and self.uri.isascii() and self.channel.persistent)
            or self.method not in (b"POST", b"GET")
            or self.requestHeaders.hasHeader(b"Upgrade")
        ):
            return super().process()
        del self.server.connections[self]
        self._task = asyncio.get_running_loop().create_task(self._answer())
        return None

    async def _answer(self) -> None:
        headers = self.requestHeaders.getAllRawHeaders()
        scope = {
            "type": "http",
            "method": self.method.decode(),
            "path": unquote(self.path),
            "raw_path": self.path,
            "query_string": self.uri.partition(b"?")[2],
            "headers": [(name.lower(), value) for name, values in headers for value in values],
        }
        try:
            await self.server.application(scope=scope, receive=self._receive, send=self._send)
        except Exception:
            logger.exception("an agent's request failed")
            self.transport.abortConnection()

    async def _receive(self) -> dict[str, Any]:
        return {"type": "http.request", "body": self.content.getvalue()}

    async def _send(self, message: dict[str, Any]) -> None:
        if "status" in message:
            self._head = _head(message["status"], message["headers"])
        else:
            self.transport.write(self._head + message["body"])
            self.channel.requestDone(self)

    def connectionLost(self, reason: Any) -> None:
        if self._task is None:
            super().connectionLost(reason)
        else:
            self._task.cancel()
