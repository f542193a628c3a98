"""A real HTTP server on loopback, which keeps what is posted to it."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from django.utils import timezone

from approvals.notifications.models import Delivery, Destination

ANSWER = b"the receiver's own words"


class Posted(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.posts.append(Posted(self.path, dict(self.headers), body))
        with suppress(OSError):
            self.wfile.write(f"HTTP/1.0 {self.server.status} {ANSWER.decode()}\r\n".encode())
            self.wfile.write(self.server.headers)
            while self.path == "/slow" and not self.server.released.is_set():
                self.wfile.write(b"X-Still: here\r\n")
                time.sleep(0.1)
            self.wfile.write(b"Location: /elsewhere\r\n\r\n" + ANSWER)

    do_GET = do_POST


class Receiver(ThreadingHTTPServer):
    """`/slow` trickles its answer until `released` is set."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.posts, self.status, self.released = [], 200, threading.Event()
        self.headers = b""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


def let_time_pass():
    """Retries come due, and leases run out."""
    Destination.objects.update(retry_at=0)
    Delivery.objects.update(due_at=timezone.now())


def log():
    return list(Delivery.objects.order_by("pk").values_list("state", "result"))
