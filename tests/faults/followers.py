"""Two programs that follow the ledger: the address that the worker pushes to, and `custos tail`."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.instance import CUSTOS, eventually

OUTAGES = ("answers 503", "hangs up", "keeps the records and hangs up")


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        size, outage = int(self.headers.get("Content-Length", 0)), self.server.outage
        if len(body := self.rfile.read(size)) < size:
            return
        if outage in (None, "keeps the records and hangs up"):
            self.server.bodies.append(body)
        self.server.failures += bool(outage)
        if outage in (None, "answers 503"):
            self.send_response_only(503 if outage else 204)
            self.end_headers()


class Receiver(HTTPServer):
    """A destination on loopback that keeps what it gets, unless `outage` is one of `OUTAGES`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}/", []
        self.outage, self.failures = None, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lines(self):
        return b"".join(self.bodies).split(b"\n")[:-1]

    def handle_error(self, *_):
        """Senders get killed."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Tail:
    """`custos tail --after SEQ >> FILE`, as an auditor runs it on another machine."""

    def __init__(self, site):
        self.site, self.file, self.popen = site, site.folder / "tail.jsonl", None
        self.token = site.token(site.user("auditor"))
        self.file.touch()

    def lines(self):
        return self.file.read_bytes().split(b"\n")[:-1]

    def start(self):
        """Goes on after the last whole line."""
        lines = self.lines()
        after = json.loads(lines[-1])["seq"] if lines else -1
        with open(self.file, "ab") as output, open(self.site.log, "ab") as log:
            output.truncate(sum(len(line) + 1 for line in lines))
            self.popen = subprocess.Popen(
                [*CUSTOS, "tail", f"--after={after}"],
                env=self.site.client_env | {"CUSTOS_URL": self.site.url, "CUSTOS_TOKEN": self.token},
                cwd=self.site.folder,
                stdout=output,
                stderr=log,
            )
        eventually(lambda: len(self.lines()) > len(lines) or not self.alive, timeout=120)

    @property
    def alive(self):
        return self.popen.poll() is None

    def kill(self):
        self.popen.kill()
        self.popen.wait()
