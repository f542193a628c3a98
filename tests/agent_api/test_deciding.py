import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agent_api.conftest import Client


def test_an_answer_names_its_rule_and_policy_and_is_on_the_ledger(agent):
    answer = agent.call("read", {"path": "a", "n": 1.0}, id="one", server="files", session="s")
    assert (answer["id"], answer["decision"], answer["rule"]) == ("one", "allow", "reads")
    [record] = agent.records()
    assert (record["call_id"], record["tool"], record["server"]) == ("one", "read", {"id": "files"})
    assert record["policy"]["hash"] == answer["policy_hash"]
    digest = hmac.new(bytes.fromhex(answer["salt"]), b'{"n":1,"path":"a"}', hashlib.sha256).hexdigest()
    assert record["args_hash"] == f"hmac-sha256:{digest}"


def test_what_no_rule_matches_is_denied(agent):
    assert agent.call("format_disk")["decision"] == "deny"


@pytest.mark.parametrize("tool", ["read", "nothing", "pay", "search", "delete"])
def test_a_repeated_id_gets_the_first_answer_and_no_second_record(agent, tool):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: agent.call(tool, {"limit": 50}, id="same", token=True), range(8)))
    agent.instance.publish(f"version: 1\nid: {agent.policy}\nrules: []\n")
    answers.append(agent.call(tool, {"limit": 50}, id="same", token=True))
    assert all(answer == answers[0] for answer in answers)
    assert len(agent.records()) == 1


@pytest.mark.parametrize(
    "change", [{"tool": "trash"}, {"args": {"a": 2}}, {"session": "other"}, {"risk": "low"}]
)
def test_an_id_reused_for_other_content_is_a_conflict(agent, change):
    agent.call("read", {"a": 1}, id="x")
    assert agent.post("calls", {"tool": "read", "args": {"a": 1}, "id": "x", **change}).status_code == 409


def test_a_rewritten_call_is_answered_with_what_may_run(agent):
    assert agent.call("search", {"q": "a", "limit": 99})["args"] == {"q": "a", "limit": 10}
    assert agent.call("delete", {"path": "a"})["tool"] == "trash"
    assert "args" not in agent.call("search", {"limit": 5})


def test_the_callers_own_rules_only_tighten(agent):
    assert agent.call("read", restrict={"decision": "deny", "reason": "mine"})["decision"] == "deny"
    assert agent.call("nothing", restrict={"decision": "allow", "reason": "mine"})["decision"] == "deny"
    assert agent.records()[0]["restrict"] == {"decision": "deny", "reason": "mine"}


def test_a_check_records_and_releases_nothing(agent):
    assert "token" not in agent.post("check", {"tool": "read", "token": True}).json()
    assert agent.post("check", {"tool": "pay-checked"}).json()["decision"] == "needs_approval"
    assert agent.records() == []
    assert agent.instance.pending(tool="pay-checked") == []


def test_the_next_call_uses_a_newly_published_version(agent):
    assert agent.call("read")["decision"] == "allow"
    agent.instance.publish(f"version: 1\nid: {agent.policy}\nrules: []\n")
    assert agent.call("read")["decision"] == "deny"


def test_an_agent_whose_policy_was_never_published_is_denied(instance):
    answer = instance.api(instance.agent("unwritten"), "POST", "calls", {"tool": "read"}).json()
    assert (answer["decision"], answer["reason"]) == ("deny", "the policy unwritten has not been published")


def test_a_revoked_key_stops_working_at_once(agent):
    agent.call("read")
    agent.instance.run("agent", "revoke", agent.name)
    assert agent.post("calls", {"tool": "read"}).status_code == 401


def test_shadow_mode_records_its_opinion_and_allows_but_not_a_paused_agent(instance):
    agent = Client(instance, "version: 1\nid: {id}\nmode: shadow\nrules: []\n")
    answer = agent.call("anything", token=True)
    assert answer["decision"] == "allow" and "token" not in answer
    instance.run("agent", "pause", agent.name)
    assert agent.call("anything")["decision"] == "deny"
    effects = [(record["decision"], record["enforcement"]["effect"]) for record in agent.records()]
    assert effects == [("deny", "advisory"), ("deny", "blocked")]


def test_another_agents_call_looks_like_a_missing_one(agent, instance):
    agent.call("pay", id="mine")
    other = Client(instance)
    assert other.get("calls/mine").json() == other.get("calls/nobodys").json()
    for step in ("claim", "cancel"):
        assert other.post(f"calls/mine/{step}").status_code == 404
    assert other.call("read", id="mine")["decision"] == "allow"


def test_keys_and_tokens_open_only_their_own_routes(agent, instance):
    assert instance.http.post("/api/v1/calls", json={"tool": "read"}).status_code == 401
    assert instance.api(instance.reviewer_token, "POST", "calls", {"tool": "read"}).status_code == 401
    assert agent.get("approvals").status_code in (401, 403)
    assert agent.get("nowhere").json()["error"]["code"] == "not_found"
    assert agent.get("calls").status_code == 405


def test_an_outcome_is_recorded_once_and_only_for_a_released_call(agent):
    agent.call("read", id="a/b ü")
    for _ in range(2):
        assert agent.post("calls/a%2Fb ü/outcome", {"status": "ok", "latency_ms": 2.6}).status_code == 200
    assert agent.post("calls/a%2Fb ü/outcome", {"status": "error"}).status_code == 409
    for tool in ("nothing", "pay"):
        agent.call(tool, id=tool)
        assert agent.post(f"calls/{tool}/outcome", {"status": "ok"}).status_code == 409
    assert [(r["call_id"], r["latency_ms"]) for r in agent.records(type="outcome")] == [("a/b ü", 3)]
