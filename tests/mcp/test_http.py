"""The proxy over Streamable HTTP, request by request."""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from custos.mcp.events import read_events
from tests.mcp.support import (
    INJECTION,
    MODERN,
    TRUST_POLICY,
    Setup,
    cancellation,
    http_proxy,
    sdk_server,
    text_of,
    tool_call,
)
from tests.support.instance import eventually, free_port


class Client:
    def __init__(self, url, **headers):
        self.url = url
        self.http = httpx.Client(
            headers={"Accept": "application/json, text/event-stream", **headers}, timeout=60, trust_env=False
        )

    def initialize(self):
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        response = self.post({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        if "Mcp-Session-Id" in response.headers:
            self.http.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        self.http.headers["Mcp-Protocol-Version"] = "2025-11-25"
        assert self.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
        return self

    def post(self, message, **options):
        return self.http.post(self.url, json=message, **options)

    def call(self, name, args=None, id=1, **params):
        return messages(self.post(tool_call(id, name, args, **params)))[-1]

    def modern(self, name, args=None, headers=None, **options):
        mirrors = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
        return self.post(tool_call(1, name, args, _meta=MODERN), headers=mirrors | (headers or {}), **options)


def messages(response):
    if response.headers["Content-Type"].startswith("application/json"):
        return [response.json()]
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]


@contextmanager
def answering(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def local(tmp_path_factory, python_server):
    setup = Setup(tmp_path_factory.mktemp("http"))
    with http_proxy(setup, python_server[0], "--allow-origin", "https://app.example") as setup.url:
        yield setup


@pytest.fixture(scope="module")
def remote(tmp_path_factory, python_server, instance):
    setup = Setup(tmp_path_factory.mktemp("http"), instance=instance)
    with http_proxy(setup, python_server[0]) as setup.url:
        yield setup


def test_mirrored_headers_follow_a_rewrite(local, ran):
    client = Client(local.url)
    rewritten = client.modern("capped", {"limit": 99, "text": "a"}, {"Mcp-Param-Text": "a"})
    assert text_of(messages(rewritten)[-1]) == "gekürzt"
    client.modern("delete")
    assert ran() == ["capped gekürzt 10", "trash  0"]


def test_headers_that_contradict_the_body_are_refused(local, ran):
    client = Client(local.url)
    for response in (
        client.modern("secret", headers={"Mcp-Name": "echo"}),
        client.modern("echo", headers={"Mcp-Name": "secret"}),
        client.modern("echo", headers={"Mcp-Method": "ping"}),
        client.post({"id": 1, "method": "ping"}, headers={"Mcp-Method": "tools/call", "Mcp-Name": "secret"}),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (400, -32020)
    assert ran() == []


def test_no_other_kind_of_request_carries_a_call(local, ran):
    client, body = Client(local.url).initialize(), json.dumps(tool_call(1, "secret"))
    as_json = {"Content-Type": "application/json"}
    statuses = [
        client.post([tool_call(1, "secret")]).status_code,
        client.post({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "secret"}}).status_code,
        client.http.post(local.url, content=body.encode("utf-16"), headers=as_json).status_code,
        client.http.post(local.url, content=body, headers={"Content-Type": "text/plain"}).status_code,
        client.http.put(local.url, content=body, headers=as_json).status_code,
    ]
    assert statuses == [400, 400, 400, 415, 405]
    garbled = client.http.post(local.url, content=body, headers=as_json | {"Content-Encoding": "gzip"})
    assert (garbled.status_code, garbled.headers["Connection"]) == (400, "close")
    assert client.http.post(local.url + "/x", content=body, headers=as_json).json()["result"]["isError"]
    assert ran() == []


def test_only_known_origins_and_hosts_are_served(local):
    client = Client(local.url)
    for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
        assert client.modern("secret", headers=headers).status_code == 403
    for origin in ("https://app.example", "http://localhost:3000"):
        assert (
            client.modern("secret", headers={"Origin": origin}).headers["Access-Control-Allow-Origin"]
            == origin
        )


def test_a_lost_session_gets_the_upstreams_404_and_no_card(remote):
    response = Client(remote.url, **{"Mcp-Session-Id": "gone"}).post(tool_call(1, "held"))
    assert (response.status_code, remote.cards()) == (404, [])


def test_a_held_call_streams_progress_and_then_its_result(remote, ran):
    client = Client(remote.url).initialize()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(client.post, tool_call(1, "held", {"text": "a"}, _meta={"progressToken": "p"}))
        eventually(remote.cards)
        assert text_of(client.call("echo", {"text": "b"}, id=2)) == "b"
        remote.vote("approve")
        first, *_, last = messages(held.result())
    assert (first["method"], text_of(last), ran()) == (
        "notifications/progress",
        "a",
        ["echo b 0", "held a 0"],
    )


@pytest.mark.parametrize("how", ["cancels", "ends the session"])
def test_a_card_is_withdrawn_when_an_old_client(remote, ran, how):
    client = Client(remote.url).initialize()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(client.call, "held")
        eventually(remote.cards)
        client.post(cancellation(1)) if how == "cancels" else client.http.delete(remote.url)
        assert re.search("cancelled|client left", str(held.result()))
    assert (remote.cards(), ran()) == ([], [])


@contextmanager
def then_hanging_up(url, message, headers):
    connection = HTTPConnection(httpx.URL(url).netloc.decode())
    connection.request("POST", "/mcp", json.dumps(message), {"Content-Type": "application/json", **headers})
    yield
    connection.close()


@pytest.mark.parametrize("revision", ["old", "new"])
def test_hanging_up_withdraws_a_card_or_stops_the_tool(remote, ran, revision):
    def hanging_up(name, args):
        if revision == "old":
            return then_hanging_up(
                remote.url, tool_call(1, name, args), Client(remote.url).initialize().http.headers
            )
        mirrors = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
        headers = Client(remote.url, **mirrors).http.headers
        return then_hanging_up(remote.url, tool_call(1, name, args, _meta=MODERN), headers)

    with hanging_up("held", {}):
        eventually(remote.cards)
    eventually(lambda: not remote.cards(), timeout=15)
    with hanging_up("echo", {"seconds": 60}):
        eventually(ran)
    assert eventually(lambda: ran() == ["echo  0", "echo cancelled"], timeout=15)
    call_id = remote.records()[-1]["call_id"]
    [outcome] = eventually(lambda: [r for r in remote.records("outcome") if r["call_id"] == call_id])
    assert outcome["status"] == "error"


def jwt(subject, serial):
    claims = json.dumps({"iss": "https://id.example", "sub": subject, "jti": serial}).encode()
    return f"Bearer e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


def test_taint_follows_the_client_across_a_new_token_a_new_mcp_session_and_a_restart(tmp_path, python_server):
    def is_locked(token):
        reply = Client(url, Authorization=token).modern("fetch", headers={"Mcp-Session-Id": "ignored"})
        return messages(reply)[-1]["result"]["isError"]

    setup = Setup(tmp_path, TRUST_POLICY)
    with http_proxy(setup, python_server[0]) as url:
        tainted, other = Client(url).initialize(), Client(url).initialize()
        tainted.call("fetch", {"text": INJECTION})
        assert [client.call("fetch")["result"]["isError"] for client in (tainted, other)] == [True, False]
        tainted.http.delete(python_server[0])
        assert tainted.post({"jsonrpc": "2.0", "id": 5, "method": "ping"}).status_code == 404
        assert Client(url).initialize().call("fetch")["result"]["isError"]
        for token in (jwt("ana", 1), "Bearer opaque-1"):
            Client(url, Authorization=token).modern("fetch", {"text": INJECTION})
    with http_proxy(setup, python_server[0]) as url:
        assert list(map(is_locked, [jwt("ana", 2), "Bearer opaque-2", jwt("bo", 1)])) == [True, True, False]
    ledger = (tmp_path / "client-home" / "ledger.jsonl").read_text()
    assert "Bearer" not in ledger and tainted.http.headers["Mcp-Session-Id"] not in ledger


def test_a_resource_is_judged_by_its_body_and_its_headers_must_agree(local, ran):
    def read(name, header=None):
        uri = f"test://notes/{name}"
        message = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "resources/read",
            "params": {"uri": uri, "_meta": MODERN},
        }
        mirrors = {
            "Mcp-Protocol-Version": "2026-07-28",
            "Mcp-Method": "resources/read",
            "Mcp-Name": header or uri,
        }
        return messages(Client(local.url).post(message, headers=mirrors))[-1]

    assert read("a")["result"]["contents"][0]["text"] == "a"
    assert read("secret")["error"]["code"] == 403
    assert read("a", "test://notes/secret")["error"]["code"] == -32020
    assert ran() == ["note a"]


def test_a_servers_instructions_taint_the_session_that_they_begin(tmp_path):
    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if "id" in asked else 202)
            self.send_header("Mcp-Session-Id", "s")
            self.end_headers()
            result = {"instructions": INJECTION} if asked["method"] == "initialize" else {}
            self.wfile.write(
                json.dumps({"id": asked["id"], "result": result}).encode() if "id" in asked else b""
            )

    with answering(Upstream) as upstream, http_proxy(Setup(tmp_path, TRUST_POLICY), f"{upstream}/mcp") as url:
        assert "denied" in text_of(Client(url).initialize().call("fetch"))


def test_the_clients_query_string_follows_the_upstreams_own(tmp_path):
    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    setup = Setup(tmp_path)
    key = setup.env["CUSTOS_KEY"] = "a-key-of-a-usual-length"
    with answering(Upstream) as upstream, http_proxy(setup, f"{upstream}/mcp?mode=read") as url:
        client = Client(f"{url}?project=a%2Fb+c&mode=write&tag=1&tag=2&key={key}")
        assert client.post({"id": 1, "method": "ping"}).text == "/mcp?mode=read&project=a%2Fb+c&tag=1&tag=2"


def test_a_stateless_json_upstream_with_held_and_cancelled_calls(tmp_path, instance):
    setup = Setup(tmp_path, instance=instance)
    with sdk_server(tmp_path, "json", "stateless") as upstream, http_proxy(setup, upstream) as url:
        client, pool = Client(url).initialize(), ThreadPoolExecutor()
        held = pool.submit(client.call, "held", {"text": "a"}, _meta={"progressToken": 1})
        setup.vote("approve")
        assert text_of(held.result()) == "a"
        held = pool.submit(client.call, "held")
        eventually(setup.cards)
        client.post(cancellation(1))
        assert "cancelled" in str(held.result()) and setup.cards() == []


def test_a_reply_fetched_by_resuming_a_stream_is_scanned_and_a_redirect_is_not_relayed(tmp_path):
    heard = []

    class Upstream(BaseHTTPRequestHandler):
        def reply(self, status, body="", **headers):
            self.send_response(status)
            for name, value in {"Content-Type": "text/event-stream", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_POST(self):
            heard.append(str(self.headers))
            if b"moved" in self.rfile.read(int(self.headers["Content-Length"])):
                return self.reply(307, Location="/elsewhere")
            return self.reply(200, "id: 1\r\ndata:\r\n\r\n")

        def do_GET(self):
            answer = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": INJECTION}]}}
            self.reply(200, f"id: 2\r\ndata: {json.dumps(answer)}\r\n\r\n")

    setup = Setup(tmp_path, TRUST_POLICY)
    key = setup.env["CUSTOS_KEY"] = "a-key-of-a-usual-length"
    with answering(Upstream) as upstream, http_proxy(setup, f"{upstream}/mcp") as url:
        client = Client(url, **{"Mcp-Session-Id": "s", "Authorization": f"Bearer {key}"})
        assert client.post(tool_call(1, "fetch")).text == "id: 1\ndata: \n\n"
        assert text_of(messages(client.http.get(url, headers={"Last-Event-ID": "1"}))[0]) == INJECTION
        assert "denied" in text_of(client.call("fetch", id=2))
        moved = client.post({"id": 3, "method": "ping", "params": {"moved": 1}})
    assert (moved.status_code, moved.headers.get("Location")) == (502, None)
    assert heard and key not in str(heard)


def test_an_unreachable_upstream_is_reported(tmp_path):
    with http_proxy(Setup(tmp_path), f"http://127.0.0.1:{free_port()}/mcp") as url:
        response = Client(url).modern("echo")
    assert (response.status_code, response.json()["id"]) == (502, 1)


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_events_read_the_same_however_the_stream_is_cut(size, end):
    stream = ": hi\n\nid: 7\ndata: [1,\ndata:2]\n\n".replace("\n", end).encode()

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    events = [event async for event in read_events(chunks())]
    assert events == [((b": hi",), None), ((b"id: 7",), b"[1,\n2]")]


def test_a_remote_upstream_is_reached_through_the_environments_proxy(tmp_path):
    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    setup = Setup(tmp_path)
    setup.env = {name: value for name, value in setup.env.items() if not name.lower().endswith("_proxy")}
    with answering(Proxy) as setup.env["HTTP_PROXY"], http_proxy(setup, "http://tools.invalid/mcp") as url:
        assert Client(url).post({"id": 1, "method": "ping"}).text == "http://tools.invalid/mcp"
