"""The gateway for a team: keys, sessions kept apart, bounded processes, and restarts."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from tests.mcp.gateway_support import HttpClient, http_gateway, scripted, seen
from tests.mcp.support import INJECTION, POLICY, TRUST_POLICY, Setup, sdk_server
from tests.mcp.test_http import answering
from tests.support.instance import eventually, unique


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture(scope="module")
def team(tmp_path_factory, instance):
    """A gateway with a server for each client and a shared one, and two agents' setups."""
    folder = tmp_path_factory.mktemp("team")
    ann, bob = Setup(folder, instance=instance), Setup(folder, instance=instance)
    servers = {"own": scripted(folder / "own"), "all": scripted(folder / "all", shared=True)}
    with http_gateway(ann, servers, "--list-timeout", 60) as url:
        yield url, ann, bob


def test_each_client_is_its_own_agent(team, instance):
    url, ann, bob = team
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic eDp5"}):
        assert httpx.post(url, json={"id": 1, "method": "tools/list"}, headers=headers).status_code == 401
    first, second = HttpClient(url, ann.env["CUSTOS_KEY"]), HttpClient(url, bob.env["CUSTOS_KEY"])
    first.call("own__fetch")
    second.call("own__send")
    assert eventually(lambda: [r["tool"] for r in bob.records()].count("send")) == 1
    assert "send" not in [record["tool"] for record in ann.records()]
    second.headers["Mcp-Session-Id"] = first.headers["Mcp-Session-Id"]
    assert second.post("ping").status_code == 404


def test_only_a_shared_server_has_one_state_for_all(team):
    url, ann, bob = team
    clients = [HttpClient(url, each.env["CUSTOS_KEY"]) for each in (ann, ann, bob)]
    assert [client.call("own__count") for client in clients] == ["1", "1", "1"]
    assert [client.call("all__count") for client in clients] == ["1", "2", "3"]
    progress, _ = clients[1].messages("tools/call", name="all__echo", _meta={"progressToken": "mine"})
    assert progress["params"]["progressToken"] == "mine"
    # Nobody knows whose a shared server's question or log line is.
    assert "can't ask" in clients[0].call("all__ask")
    line = {"method": "notifications/message", "params": {"data": "private"}}
    assert len(clients[2].messages("tools/call", name="all__say", arguments=line)) == 1
    assert len(clients[2].messages("tools/call", name="own__say", arguments=line)) == 2
    [started] = clients[0].messages("tools/call", name="all__echo", task={})
    assert "error" in clients[2].messages("tasks/result", taskId=started["result"]["task"]["taskId"])[0]

    pids = [clients[0].call(f"{server}__pid") for server in ("own", "all")]
    assert httpx.delete(url, headers=clients[0].headers).status_code == 200
    eventually(lambda: not is_running(pids[0]))
    assert clients[0].post("ping").status_code == 404 and clients[1].call("all__pid") == pids[1]


def test_a_client_can_not_give_roots_to_a_server_on_the_gateways_machine(team):
    url, ann, _ = team
    assert "does not take" in HttpClient(url, ann.env["CUSTOS_KEY"]).call("own__ask", method="roots/list")
    assert seen(ann.folder / "own", "initialize")[-1]["params"]["capabilities"] == {"sampling": {}}


def test_a_revoked_key_is_turned_away(team, instance):
    url, setup = team[0], Setup(team[1].folder, instance=instance)
    client = HttpClient(url, setup.env["CUSTOS_KEY"])
    instance.run("agent", "revoke", setup.agent)
    eventually(lambda: client.post("tools/list").status_code == 401)


def test_processes_are_bounded_and_idle_ones_end(tmp_path):
    servers = {"a": scripted(tmp_path / "a")}
    with http_gateway(Setup(tmp_path), servers, "--max-processes", 2, "--idle", 3) as url:
        clients = [HttpClient(url) for _ in range(3)]
        pids = [client.call("a__pid") for client in clients]
        eventually(lambda: not is_running(pids[0]), timeout=2)
        eventually(lambda: not any(map(is_running, pids)))
        assert clients[0].call("a__echo") == "a"


def test_a_held_call_and_taint_pass_from_one_gateway_to_the_next(tmp_path, instance):
    policy = TRUST_POLICY + "  held: {risk: low}\n" + POLICY[POLICY.index("rules:") :]
    setup, name = Setup(tmp_path, policy, instance), unique("a")
    servers = {name: scripted(tmp_path / "a")}
    with http_gateway(setup, servers, "--hold", 0) as url:
        client, tainted = (HttpClient(url, setup.env["CUSTOS_KEY"]) for _ in range(2))
        assert "Call again" in client.call(f"{name}__held", text="private")
        tainted.call(f"{name}__fetch", text=INJECTION)
    [saved] = (tmp_path / "client-home" / "mcp-held").iterdir()
    assert len(setup.cards()) == 1 and "private" not in saved.read_text()
    setup.vote("approve")
    with http_gateway(setup, servers, "--hold", 0) as url:
        client.url = tainted.url = url
        assert client.call(f"{name}__held", text="private") == "private"
        assert "Call again" in client.call(f"{name}__held", text="private")
        assert "injection" in tainted.call(f"{name}__send")
    assert [call["params"]["name"] for call in seen(tmp_path / "a", "tools/call")] == ["fetch", "held"]


def test_stopping_leaves_the_card_of_a_waiting_call_to_another_gateway(tmp_path, instance):
    setup, name = Setup(tmp_path, instance=instance), unique("a")
    servers = {name: scripted(tmp_path / "a")}
    with ThreadPoolExecutor() as pool, http_gateway(setup, servers) as other:
        with http_gateway(setup, servers) as url:
            waiting = pool.submit(HttpClient(url, setup.env["CUSTOS_KEY"]).call, f"{name}__held")
            eventually(setup.cards)
        assert "Call again" in waiting.result()
        setup.vote("approve")
        assert HttpClient(other, setup.env["CUSTOS_KEY"]).call(f"{name}__held") == "a"


def test_an_http_server_gets_the_files_credential_and_nothing_of_the_clients(tmp_path, instance):
    got, sessions = [], []

    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            got.append((dict(self.headers), message))
            if message["method"] == "initialize":
                sessions.append(str(len(got)))
            is_known = message["method"] == "initialize" or self.headers["Mcp-Session-Id"] in sessions
            self.send_response(200 if is_known else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Mcp-Session-Id", "".join(sessions))
            self.end_headers()
            result = {"capabilities": {}, "content": [{"type": "text", "text": "ran"}]}
            self.wfile.write(
                json.dumps({"id": message.get("id"), "result": result}, indent=1).encode() * is_known
            )

    setup = Setup(tmp_path, instance=instance)
    setup.env["API_TOKEN"] = "the-gateways"
    with answering(Upstream) as upstream:
        servers = {"api": {"url": upstream, "headers": {"Authorization": "Bearer ${API_TOKEN}"}}}
        with http_gateway(setup, servers) as url:
            client = HttpClient(url, setup.env["CUSTOS_KEY"])
            client.headers["Cookie"] = "the-clients"
            assert client.call("api__echo") == "ran"
            sessions.clear()
            assert client.call("api__echo") == "ran"
    assert {headers["Authorization"] for headers, _ in got} == {"Bearer the-gateways"}
    assert setup.env["CUSTOS_KEY"] not in str(got) and "the-clients" not in str(got)
    assert [message["method"] for _, message in got].count("initialize") == 2


def test_servers_on_the_older_http_transport(tmp_path):
    with sdk_server(tmp_path, "sse") as upstream:
        address = upstream.replace("/mcp", "/sse")
        servers = {"said": {"type": "sse", "url": address}, "unsaid": {"url": address}}
        with http_gateway(Setup(tmp_path), servers) as url:
            client = HttpClient(url)
            assert [client.call(f"{name}__echo", text=name) for name in servers] == list(servers)
