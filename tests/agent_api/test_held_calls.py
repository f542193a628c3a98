from concurrent.futures import ThreadPoolExecutor

from tests.agent_api.test_bad_input import replies, stream
from tests.support.instance import eventually


def test_a_waiting_agent_hears_of_an_approval_with_its_comment(agent):
    call_id = agent.call("pay", {"amount": 5})["id"]
    assert agent.get(f"calls/{call_id}?wait=0.1").json()["status"] == "pending"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent.get, f"calls/{call_id}?wait=50")
        agent.instance.vote("approve", {"comment": "go ahead"}, call_id=call_id)
        answer = waiting.result(20).json()
    assert answer["status"] == "approved" and "go ahead" in answer["reason"]


def test_the_stream_pushes_a_resolution_while_other_calls_go_on(agent):
    call_id = agent.call("pay")["id"]
    with stream(agent) as connection:
        connection.send(f'{{"ref":1,"op":"status","id":"{call_id}","body":{{"wait":50}}}}')
        connection.send('{"ref":2,"op":"call","body":{"tool":"read"}}')
        assert list(replies(connection, 1)) == [2]
        agent.instance.vote("deny", call_id=call_id)
        assert replies(connection, 1)[1]["body"]["status"] == "rejected"


def test_of_many_claimants_one_wins_and_only_that_one_may_repeat(agent):
    call_id = agent.call("pay", {"amount": 5})["id"]

    def claim(claimant):
        return agent.post(f"calls/{call_id}/claim", {"claimant": claimant})

    assert claim("early").status_code == 409
    agent.instance.vote("approve", call_id=call_id)
    with ThreadPoolExecutor(8) as pool:
        codes = [response.status_code for response in pool.map(claim, "abcdefgh")]
    assert sorted(codes) == [200] + [409] * 7
    assert claim("abcdefgh"[codes.index(200)]).json()["args"] == {"amount": 5}
    assert claim(None).status_code == 409
    assert [record["action"] for record in agent.records(type="approval")] == ["vote", "claim"]


def test_a_repeated_claim_gets_no_token_that_outlives_the_first(agent):
    call_id = agent.call("pay")["id"]
    agent.instance.vote("approve", call_id=call_id)
    first, again = (agent.post(f"calls/{call_id}/claim", {"claimant": "a"}).json() for _ in range(2))
    assert first["token"] == again["token"]


def test_an_approval_is_not_released_once_the_policy_denies_it(agent):
    call_id = agent.call("pay")["id"]
    agent.instance.vote("approve", call_id=call_id)
    agent.instance.publish(f"version: 1\nid: {agent.policy}\nrules: []\n")
    assert agent.post(f"calls/{call_id}/claim").status_code == 409


def test_only_an_unsettled_call_can_be_cancelled(agent):
    agent.call("pay", id="held")
    agent.call("read", id="allowed")
    assert [agent.post(f"calls/{id}/cancel").status_code for id in ("held", "held", "allowed")] == [
        200,
        409,
        409,
    ]
    assert agent.get("calls/held").json()["status"] == "cancelled"


def test_the_worker_expires_a_call_on_the_ledger(agent):
    agent.call("hurry", id="late")
    assert agent.get("calls/late?wait=30").json()["status"] == "expired"
    assert eventually(lambda: agent.records(action="expire"))[0]["call_id"] == "late"


def test_an_agent_fetches_the_receipt_of_its_own_call(agent):
    agent.call("read", id="mine")
    eventually(lambda: agent.get("calls/mine/receipt").status_code == 200)
    assert agent.get("calls/unknown/receipt").status_code == 404


def test_abandoned_waits_make_room_for_a_new_one(agent):
    call_id = agent.call("pay")["id"]
    with stream(agent) as connection:
        for ref in range(17):
            connection.send(f'{{"ref":{ref},"op":"status","id":"{call_id}","body":{{"wait":900}}}}')
        assert replies(connection, 1)[0]["body"]["status"] == "pending"
        agent.post(f"calls/{call_id}/cancel")
        assert replies(connection, 16)[16]["body"]["status"] == "cancelled"
