"""Daphne's WebSocket, which stops reading while its application is behind."""

import asyncio

from daphne.ws_protocol import WebSocketProtocol

MAX_UNREAD_BYTES = 2**20
#: About what an empty message takes in the queue.
MESSAGE_BYTES = 256


class PacedSocket(WebSocketProtocol):
    _unread = 0
    _paused = False

    def onMessage(self, payload: bytes, isBinary: bool) -> None:
        if self.application_queue.empty():
            self._unread = 0
        self._unread += len(payload) + MESSAGE_BYTES
        super().onMessage(payload, isBinary)
        if self._unread > MAX_UNREAD_BYTES and not self._paused:
            self._paused = True
            self.transport.pauseProducing()
            asyncio.get_running_loop().call_soon(self._read_on)

    def _read_on(self) -> None:
        if self.application_queue.empty() or self.state != self.STATE_OPEN:
            self._paused = False
            self.transport.resumeProducing()
        else:
            asyncio.get_running_loop().call_later(0.005, self._read_on)
