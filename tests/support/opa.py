"""A real OPA server on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.conftest import program


@contextmanager
def running_opa(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    flags = ["--server", "--addr", address, "--skip-version-check", "--log-level=error"]
    server = subprocess.Popen([program("opa"), "run", *flags, *arguments])
    try:
        for _ in range(300):
            try:
                httpx.get(f"http://{address}/health", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()
