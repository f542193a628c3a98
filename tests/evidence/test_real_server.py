import json
from concurrent.futures import ThreadPoolExecutor

from custos import Gate
from custos.evidence.tokens import verify_token
from tests.agent_api.conftest import Client
from tests.evidence.samples import ASKED, EDITED, SOURCE


def test_what_a_real_server_records_passes_every_offline_check(own_instance):
    server = own_instance
    key = server.agent(SOURCE.decode().replace('  - "@import": common.yaml\n', ""))
    first, second = (server.token(server.user("reviewer")) for _ in range(2))
    with Gate.connect(server.url, key) as gate, ThreadPoolExecutor() as pool:
        gate.call("search", {"limit": 999}, fn=dict)
        gate.call("delete", {}, fn=dict)
        paying = pool.submit(gate.call, "pay", ASKED, fn=dict, token=True)
        server.vote("approve", {"args": EDITED}, token=first).raise_for_status()
        server.vote("approve", token=second).raise_for_status()
        paid = paying.result()
        unfinished = gate.authorize("read", {})
    assert verify_token(paid.token, (server.home / "keys" / "token.pub").read_text(), tool="pay", args=EDITED)

    before = server.export()
    server.run("rotate-key")
    server.run("bundle", "bundle.tar.gz")
    server.run("receipt", paid.id, "receipt.json")

    def result(*words):
        return json.loads(server.run(*words, "--pub", before / "ledger.pub", "--json").stdout)

    report = result("verify-bundle", "bundle.tar.gz", "--since", before / "ledger.checkpoint", "--replay")
    assert (len(report["rotations"]), report["replay"]["decisions"], report["replay"]["releases"]) == (
        1,
        4,
        3,
    )
    assert len(result("verify-receipt", "receipt.json", "--args", json.dumps(EDITED))["approvers"]) == 2
    assert [call["call_id"] for call in result("coverage", "--ledger", before)["unfinished"]] == [
        unfinished.id
    ]


EVERY_KIND = """
version: 1
id: {id}
tools:
  browse: {{risk: low}}
  limited: {{risk: low, output: trusted, max_calls_per_min: 1}}
  "*": {{risk: medium, output: trusted}}
rules:
  - {{id: soft, when: {{tool: shred}}, decision: redirect, to: trash}}
  - {{id: binning, when: {{tool: trash}}, decision: needs_approval, approval: {{remember: {{uses: 1}}}}}}
  - {{id: hurried, when: {{tool: hurry}}, decision: needs_approval, approval: {{timeout: 1s}}}}
  - {{id: payments, when: {{tool: pay}}, decision: needs_approval}}
  - {{id: everyday, when: {{tool: [read, browse, limited]}}, decision: allow}}
"""


def test_an_honest_server_passes_replay_whatever_it_overruled(own_instance):
    server, agent = own_instance, Client(own_instance, EVERY_KIND)
    hurried = agent.call("hurry")["id"]
    remembered = agent.call("shred")["id"]
    server.vote("approve", {"remember": {}}, call_id=remembered).raise_for_status()
    agent.post(f"calls/{remembered}/claim").raise_for_status()
    agent.post(f"calls/{agent.call('shred')['id']}/outcome", {"status": "ok"}).raise_for_status()
    server.vote("deny", call_id=agent.call("pay", session="refused")["id"]).raise_for_status()
    agent.call("pay", session="refused")
    agent.post(f"calls/{agent.call('pay')['id']}/cancel").raise_for_status()
    for tool in "limited", "limited", "browse", "read", "unknown":
        agent.call(tool, session="tainted")
    for description in "first", "second":
        agent.post("tools", {"tools": [{"name": "read", "description": description}]}).raise_for_status()
    changed = agent.call("read")["id"]
    server.vote("approve", call_id=changed).raise_for_status()
    agent.post(f"calls/{changed}/claim").raise_for_status()
    assert agent.get(f"calls/{hurried}?wait=20").json()["status"] == "expired"
    server.publish(EVERY_KIND.format(id=agent.policy) + "mode: shadow\n")
    for restriction in "allow", "needs_approval", "deny":
        agent.call("shred", restrict={"decision": restriction})
    server.run("agent", "pause", agent.name)
    agent.call("read")

    overruled = {record.get("overruled") for record in agent.records()}
    assert overruled == {None, "grant", "refused_before", "definition", "paused"}
    replay = json.loads(server.run("verify", "--replay", "--json").stdout)["replay"]
    assert (replay["decisions"], replay["confirmed"], replay["problems"]) == (16, 11, [])
