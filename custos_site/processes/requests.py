"""Daphne's HTTP request, with a bounded body that never touches the disk and a short way for agents."""

import asyncio
import io
import logging
from typing import Any
from urllib.parse import unquote

from daphne.http_protocol import WebRequest
from django.conf import settings
from twisted.web import http

from custos.errors import RequestFailed, ServerBusy
from custos.protocol.requests import request_too_large
from custos_site.processes import patches
from decisions.http import AGENT_PATHS, json_reply
from decisions.operations import LARGE_BYTES

logger = logging.getLogger("custos.serve")

MAX_ARRIVING_BYTES = 128 * 2**20

#: The large bodies that are on their way in, whose senders no key has vouched for yet.
_arriving: dict[WebRequest, int] = {}
_AGENT_PATHS = tuple(path.encode() for path in AGENT_PATHS)


class BoundedRequest(WebRequest):
    """Twisted would spool a large body, arguments and all, to a temporary file of any size."""

    refused = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"parsePOSTFormSubmission": False})  # Django parses forms.

    def gotLength(self, length: int | None) -> None:
        self.content = io.BytesIO()
        if (length or 0) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            self._refuse(request_too_large())

    def handleContentChunk(self, data: bytes) -> None:
        if self.refused:
            return
        self.content.write(data)
        if (size := self.content.tell()) > LARGE_BYTES:
            _arriving[self] = size
            if size > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
                self._refuse(request_too_large())
            elif sum(_arriving.values()) > MAX_ARRIVING_BYTES:
                self._refuse(ServerBusy("too many large requests are arriving at once"))

    def _refuse(self, error: RequestFailed) -> None:
        """Answer at once and discard the rest. Closing now would hide the answer from a sending client."""
        self.refused, self.content = True, io.BytesIO()
        _arriving.pop(self, None)
        patches.reply_early(self, error.status, *json_reply(error.status, error.body()))
        self.requestHeaders.removeHeader(b"Expect")
        asyncio.get_running_loop().call_later(10, self.transport.abortConnection)

    def requestReceived(self, *request_line: bytes) -> None:
        _arriving.pop(self, None)
        return self.channel.loseConnection() if self.refused else super().requestReceived(*request_line)

    def connectionLost(self, reason: Any) -> None:
        _arriving.pop(self, None)
        super().connectionLost(reason)


class Request(BoundedRequest):
    """An agent's request skips daphne's queue to the application, which costs more than its decision."""

    #: Daphne serves this request, and so keeps it in its list of connections.
    is_for_daphne = False
    _task: asyncio.Task[None] | None = None

    def process(self) -> Any:
        if (
            not (self.path.startswith(_AGENT_PATHS) and self.uri.isascii())
            or self.method not in (b"POST", b"GET")
            or self.requestHeaders.hasHeader(b"Upgrade")
        ):
            self.is_for_daphne = True
            self.server.protocol_connected(self)
            return super().process()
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
            self.setResponseCode(message["status"])
            for name, value in message["headers"]:
                self.setHeader(name, value)
        else:  # The agent API answers in one piece.
            self.write(message["body"])
            http.Request.finish(self)

    def connectionLost(self, reason: Any) -> None:
        if self._task is not None:
            self._task.cancel()
        super().connectionLost(reason)
