"""A destination on loopback that keeps the notifications that it gets."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(204)
        self.end_headers()


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}/", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Senders get killed."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
