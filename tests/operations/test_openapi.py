"""The published description, held against a real server."""

import json
import re
import subprocess

import jsonschema
import pytest
from django.urls import get_resolver

from accounts.api import ENDPOINTS
from benchmarks.harness import peer_python
from tests.agent_api.conftest import Client
from tests.site.test_routes import each_route
from tests.support.instance import Instance, eventually

CHECKS = [
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_schema_conformance", "negative_data_rejection", "ignored_auth"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Instance(tmp_path_factory.mktemp("described")) as running:
        yield running


@pytest.fixture(scope="module")
def description(server):
    """With its answers closed, so that a field that it does not name is a failure."""
    published = server.http.get("/api/v1/openapi.json").json()
    for schema in published["components"]["schemas"].values():
        if "properties" in schema:
            schema["additionalProperties"] = False
    return published


def operations(description):
    found = [each for path in description["paths"].values() for each in path.values()]
    assert len(by_id := {each["operationId"]: each for each in found}) == len(found)
    return by_id


def check_answer(description, kind, response):
    assert response.is_success, response.text
    answer = operations(description)[kind]["responses"][str(response.status_code)]
    schema = answer["content"]["application/json"]["schema"]
    jsonschema.validate(response.json(), {**schema, "components": description["components"]})


def test_every_route_of_django_s_under_the_api_is_described(description):
    routes = {route for route in each_route(get_resolver().url_patterns) if route.startswith("api/")}
    spelt = {"/" + re.sub(r"<\w+:(?:approval_)?(\w+)>", r"{\1}", route) for route in routes}
    assert spelt - description["paths"].keys() == {"/api/v1/openapi.json"}


def test_every_operation_admits_that_the_database_may_be_away(description):
    assert all("503" in operation["responses"] for operation in operations(description).values())


def test_each_operation_s_real_answer_is_the_described_one(server, description):
    agent, seen = Client(server), set()
    shadowed = Client(server, "version: 1\nid: {id}\nmode: shadow\nrules: []\n")

    def conforms(kind, response):
        check_answer(description, kind, response)
        seen.add(kind)

    for kind, path in ("check", "check"), ("call", "calls"):
        conforms(kind, shadowed.post(path, {"tool": "any"}))
        for tool in "read", "delete", "other", "pay", "pay2":
            conforms(kind, agent.post(path, {"tool": tool, "id": tool, "token": True}))
    conforms("pending", server.api(server.reviewer_token, "GET", "approvals"))
    conforms("vote", server.vote("approve", call_id="pay"))
    conforms("status", agent.get("calls/pay"))
    conforms("claim", agent.post("calls/pay/claim"))
    conforms("outcome", agent.post("calls/pay/outcome", {"status": "ok"}))
    conforms("cancel", agent.post("calls/pay2/cancel"))
    conforms("receipt", eventually(lambda: (r := agent.get("calls/pay/receipt")).status_code == 200 and r))
    conforms("taint", agent.post("sessions/s/taint", {"level": "low"}))
    conforms("describe", agent.post("tools", {"tools": [{"name": "read"}]}))
    conforms("whoami", agent.get("agent"))
    asking = "version: 1\nid: {id}\ndefault: needs_approval\napproval: {{by: user}}\nrules: []\n"
    (developer := Client(server, asking)).post("calls", {"tool": "run", "id": "run", "can_ask": True})
    conforms("answer", developer.post("calls/run/answer", {"approved": True}))
    assert seen == {kind for kind, each in operations(description).items() if each["tags"] != ["admin"]}


def test_the_answers_of_the_admin_api_are_the_described_ones(server, description):
    token, seen, which = server.token(server.user("admin")), set(), {"name": "one"}

    def ask(method, path, body=None, **query):
        response = server.api(token, method, path.format(**which), body, params=query)
        seen.add(kind := description["paths"][f"/api/v1/{path}"][method.lower()]["operationId"])
        check_answer(description, kind, response)
        return response.json()

    policy = server.publish("version: 1\nid: described\nrules: []\n")
    key = ask("POST", "agents", {"name": "one", "policy": policy})["key"]
    server.api(key, "POST", "sessions/s/taint", {"level": "low"})
    for path in "users", "groups":
        ask("POST", path, {"name": "one"})
    for path in "agents/{name}/keys", "users/{name}/link", "users/{name}/tokens":
        made = ask("POST", path, {})
    for path in "agents", "agents/{name}/sessions", "users", "users/{name}/tokens", "groups", "pause":
        ask("GET", path)
    for path in "agents/{name}", "users/{name}":
        ask("GET", path)
        ask("PATCH", path, {})
    ask("PUT", "policies/{name}", {"source": "id: one"})
    for method, path in ("GET", "policies"), ("GET", "policies/{name}"), ("PATCH", "policies/{name}"):
        ask(method, path)
    assert ask("POST", "apply", {"files": {"p.yaml": "aWQ6IHR3bw=="}, "dry_run": True})["changes"]
    for text in "Reads.", "Reads, and more.":
        server.api(key, "POST", "tools", {"server": "one", "tools": [{"name": "read", "description": text}]})
    assert ask("GET", "tools/accepted", server="one")["items"]
    [change] = ask("GET", "tools/changes", server="one")["items"]
    which["number"] = change["number"]
    ask("POST", "tools/changes/{number}/accept", {"fingerprint": change["fingerprint"]})
    ask("POST", "destinations", {"name": "one", "kind": "webhook", "address": f"{server.url}/healthz"})
    for path in "destinations/{name}/test", "destinations/{name}/secret":
        ask("POST", path)
    for path in "destinations", "destinations/{name}", "destinations/{name}/deliveries":
        ask("GET", path)
    ask("PATCH", "destinations/{name}", {})
    ask("DELETE", "destinations/{name}")
    ask("PUT", "pause", {"paused": False})
    ask("DELETE", "agents/{name}/sessions", session="s")
    ask("DELETE", "agents/{name}/keys")
    ask("DELETE", "users/{name}/tokens", number=made["number"])
    ask("PATCH", "groups/{name}", {})
    ask("DELETE", "groups/{name}")
    ask("POST", "users/{name}/erase")
    assert get_resolver().url_patterns  # Loading the routes declares the endpoints.
    assert seen == {
        each.function.__name__
        for each in ENDPOINTS
        if each.function.__module__.startswith(("accounts", "policies", "decisions", "approvals"))
    }


@pytest.mark.installs
@pytest.mark.parametrize("role", ["agent", "reviewer"])
def test_schemathesis_finds_no_fault(server, description, role, tmp_path):
    agent = Client(server, "version: 1\nid: {id}\ndefault: needs_approval\nrules: []\n")
    for number in range(3):  # So that the simplest ids name something.
        agent.call("pay", id=str(number))
    (tmp_path / "openapi.json").write_text(json.dumps(description))
    secret = agent.key if role == "agent" else server.reviewer_token
    command = [
        *(
            peer_python("schemathesis", "schemathesis==4.32.5").with_name("schemathesis"),
            "run",
            "openapi.json",
        ),
        *("--url", server.url, "--header", f"Authorization: Bearer {secret}", "--include-tag", role),
        *(
            "--checks",
            ",".join(CHECKS),
            "--phases",
            "coverage,fuzzing",
            "--max-examples",
            "25",
            "--seed",
            "1",
        ),
        *("--request-timeout", "30", "--suppress-health-check", "all", "--no-color"),
    ]
    # No `wait` is drawn: on a pending call it would take that long.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    tested = sum(each["tags"] == [role] for each in operations(description).values())
    assert f"Tested: {tested}\n" in done.stdout
    assert '"level": "error"' not in server.log.read_text()
