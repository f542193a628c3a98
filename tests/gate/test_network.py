"""The way to the server: addresses, and proxies named by the environment."""

import os
import select
import socket
import socketserver
import threading
from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from custos import Gate, InvalidInput, Unavailable
from custos.gate.network import proxy_for
from tests.agent_api.conftest import Client
from tests.gate.test_waiting import TRANSPORTS
from tests.support.instance import free_port


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tunnel(instance):
    """A proxy that leads every CONNECT to `instance`. `heads` holds what it was asked."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            proxy.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            with socket.create_connection(("127.0.0.1", urlsplit(instance.url).port)) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {server: self.request, self.request: server}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads, proxy.address, proxy.daemon_threads = [], f"127.0.0.1:{proxy.server_address[1]}", True
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()


@TRANSPORTS
def test_a_remote_server_is_reached_through_the_proxy(instance, tunnel, transport, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{tunnel.address}")
    key = Client(instance).key
    with Gate.connect("http://custos.invalid:8787", key, transport=transport) as gate:
        assert gate.call("read")
    head = tunnel.heads[0]
    assert head.startswith(b"CONNECT custos.invalid:8787 ")
    assert b64encode(b"me:p@ss") in head and key.encode() not in head


def test_the_http_transport_keeps_its_connection(instance, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
    with Gate.connect("http://custos.invalid:8787", Client(instance).key, transport="http") as gate:
        assert gate.call("read") and gate.call("read")
    assert len(tunnel.heads) == 1


@TRANSPORTS
def test_loopback_never_goes_to_a_proxy(instance, tunnel, transport, monkeypatch):
    for name in "HTTP_PROXY", "HTTPS_PROXY":
        monkeypatch.setenv(name, tunnel.address)
    with Gate.connect(instance.url, Client(instance).key, transport=transport) as gate:
        assert gate.call("read")
    assert tunnel.heads == []


@pytest.mark.parametrize(
    ("url", "env", "expected"),
    [
        ("https://a.invalid", {"HTTPS_PROXY": "p:1", "HTTP_PROXY": "q:1"}, "http://p:1"),
        ("https://a.invalid", {"HTTP_PROXY": "q:1"}, None),
        ("http://a.invalid", {"http_proxy": "http://q:1/"}, "http://q:1"),
        ("https://b.a.invalid:8787", {"HTTPS_PROXY": "p:1", "NO_PROXY": "x, .a.invalid"}, None),
        ("https://a.invalid", {"HTTPS_PROXY": "p:1", "NO_PROXY": "*"}, None),
        *[(f"http://{host}:1", {"HTTPS_PROXY": "p:1"}, None) for host in ("LocalHost", "127.0.0.2", "[::1]")],
    ],
)
def test_the_environment_chooses_the_proxy(url, env, expected, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(urlsplit(url))
    assert (proxy and proxy.geturl()) == expected


@TRANSPORTS
@pytest.mark.parametrize("form", ["http://{}", "http://{}/path", "http://{}x", "socks5://{}", "ftp://{}"])
def test_an_unusable_proxy_is_named_without_its_password(transport, form, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", form.format(f"me:hunter2@127.0.0.1:{free_port()}"))
    with (
        pytest.raises((InvalidInput, Unavailable), match="(?i)proxy") as refusal,
        Gate.connect("https://custos.invalid", "key", timeout=0.3, transport=transport) as gate,
    ):
        gate.call("read")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["localhost:1", "http://localhost:port", "http://[::1", "http://a:b@localhost"]
)
def test_a_malformed_address_is_refused_at_once(url):
    with pytest.raises(InvalidInput, match="must look like"):
        Gate.connect(url, "key")
