import json
from concurrent.futures import ThreadPoolExecutor

from custos import Gate
from custos.evidence.tokens import verify_token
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
