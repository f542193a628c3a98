"""/readyz and /metrics, on running servers."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from decisions.large_requests import HUGE_BYTES
from tests.agent_api.conftest import Client
from tests.support.instance import Instance, eventually, unique


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def scrape(instance, token):
    response = instance.http.get("/metrics", headers=bearer(token))
    assert response.status_code == 200
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_probes_answer_under_any_host_name(instance):
    for path, status in {"/healthz": "ok", "/readyz": "ready"}.items():
        assert instance.http.get(path, headers={"Host": "pod-7"}).json()["status"] == status


def test_metrics_are_for_admins_and_auditors(instance):
    secrets = {role: instance.token(instance.user(role)) for role in ("admin", "auditor", "reviewer")}
    secrets |= {"agent": Client(instance).key, "visitor": "none"}
    answers = {who: instance.http.get("/metrics", headers=bearer(each)) for who, each in secrets.items()}
    statuses = {who: answer.status_code for who, answer in answers.items()}
    assert statuses == {"admin": 200, "auditor": 200, "reviewer": 403, "agent": 401, "visitor": 401}
    assert instance.http.get("/metrics").status_code == 401


def test_metrics_count_what_was_answered_and_repeat_nothing_an_agent_wrote(instance):
    token, agent, word = instance.token(instance.user("auditor")), Client(instance), unique("word")
    before = scrape(instance, token)
    agent.call("read", {"text": "x" * 100_000})  # Large, so it passes through two batches.
    agent.call("read")
    agent.call(word)
    held = agent.call("pay")["id"]
    agent.get(f"calls/{held}?wait=0.1")
    url = f"ws://127.0.0.1:{instance.port}/api/v1/stream"
    with connect(url, additional_headers=bearer(agent.key), proxy=None) as socket:
        socket.send(json.dumps({"ref": 1, "op": word}))
        socket.recv(20)
    after = scrape(instance, token)

    def rise(*key):
        return after[key] - before.get(key, 0)

    assert [rise("custos_decisions_total", each) for each in ("allow", "deny", "needs_approval")] == [2, 1, 1]
    assert rise("custos_operations_total", "call", "200") == 4
    assert rise("custos_operations_total", "unknown", "400") == 1
    assert rise("custos_batch_seconds_count") >= 5 and rise("custos_batch_seconds_sum") > 0
    assert after["custos_approvals_pending",] >= 1 and after["custos_approvals_oldest_pending_seconds",] > 0
    assert after["custos_ledger_records",] > 0
    assert word not in str(after) and agent.name not in str(after)
    agent.post(f"calls/{held}/cancel")


def test_readiness_follows_sealing_and_the_database(own_instance):
    server, token = own_instance, own_instance.token(own_instance.user("admin"))
    agent = Client(server)

    def becomes(**checks):
        eventually(lambda: checks.items() <= server.http.get("/readyz").json().items())
        assert server.http.get("/readyz").status_code == (200 if checks.get("status") == "ready" else 503)
        assert server.http.get("/healthz").status_code == 200

    def sql(statement):
        server.python("from custos_base.db import *\nwith write(): query(sql)", sql=statement)

    key = server.home / "keys" / "ledger.key"
    server.export()
    aside = key.rename(key.with_suffix(".aside"))
    agent.call("read")
    sql("UPDATE ledger_waiting SET recorded_at = recorded_at - 60")
    becomes(database=True, sealing=False)
    assert scrape(server, token)["custos_ledger_stalled",] == 1
    aside.rename(key)
    becomes(status="ready")

    sql("ALTER TABLE ledger_waiting RENAME TO ledger_gone")
    becomes(database=False)
    assert server.http.get("/metrics", headers=bearer(token)).status_code == 503
    sql("ALTER TABLE ledger_gone RENAME TO ledger_waiting")
    becomes(status="ready")


@pytest.mark.parametrize(("size", "batches"), [(1, 1), (HUGE_BYTES, 2)], ids=["small", "huge"])
def test_a_call_that_the_database_refuses_is_counted_and_ends_readiness(tmp_path, size, batches):
    """A huge call's key is checked in a batch of its own."""
    with Instance(tmp_path, postgres="") as instance:
        token, agent = instance.token(instance.user("auditor")), Client(instance)
        instance.python("from custos_base.db import query; query('DROP TABLE decisions_call')")

        def refused_and_unready():
            refusals.append(agent.post("calls", {"tool": "read", "args": {"text": "x" * size}}).status_code)
            return instance.http.get("/readyz").json()["database"] is False

        refusals = []
        eventually(refused_and_unready)
        counts = scrape(instance, token)
    assert set(refusals) == {503}
    assert counts["custos_database_errors_total",] == len(refusals)
    assert counts["custos_batch_seconds_count",] == batches * len(refusals)
