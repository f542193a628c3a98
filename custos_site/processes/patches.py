"""Everything that reaches into Twisted, daphne, its autobahn or Python past a public interface.

pyproject.toml holds Twisted and daphne to the releases that this was tested with.
"""

import atexit
import time
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from autobahn.twisted import websocket
from autobahn.websocket import protocol
from daphne import server, ws_protocol
from twisted.internet import reactor, tcp


class Transport(tcp.Server):
    """Twisted's TCP connection, which tells how much is queued, and sends at once if nothing is."""

    @property
    def unsent(self) -> int:
        return len(self.dataBuffer) - self.offset + self._tempDataLen

    def write(self, data: bytes) -> None:
        # Twisted would first ask the loop whether it may write: two system calls and a turn for each answer.
        # A failure is returned, not raised. The ordinary way then meets it again and closes the connection.
        if self.connected and not self.unsent and isinstance(sent := self.writeSomeData(data), int):
            data = data[sent:]
        super().write(data)


def reply_early(request: Any, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    """Answer a request whose body is still arriving. Twisted itself can answer only a whole request."""
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(), *map(b": ".join, headers)]
    request.transport.write(b"\r\n".join([*lines, b"connection: close", b"", body]))


def use_monotonic_clock() -> None:
    """Stop Twisted and daphne planning by the wall clock. Set back, it would put off pings and the stop."""
    reactor.seconds = time.monotonic  # type: ignore[method-assign,misc]
    server.time = ws_protocol.time = SimpleNamespace(time=time.monotonic)


def skip_debug_colours() -> None:
    """Stop autobahn colouring the words of a debug line, which nobody logs, for each read and each write."""
    for module in (websocket, protocol):
        vars(module).update(hltype=_unchanged, hlval=_unchanged)


def _unchanged(value: Any, *_: Any, **__: Any) -> Any:
    return value


def run_exit_handlers() -> None:
    """Do what Python does at its exit, without first waiting for every thread."""
    atexit._run_exitfuncs()
