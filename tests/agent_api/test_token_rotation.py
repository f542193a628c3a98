import pytest

from custos.evidence.tokens import BadToken, verify_token
from tests.agent_api.conftest import Client


def test_a_running_server_signs_with_the_new_key_at_once(own_instance):
    agent, public = Client(own_instance), own_instance.home / "keys" / "token.pub"
    old = public.read_text()
    assert verify_token(agent.call("read", token=True)["token"], old, tool="read", args={})

    printed = own_instance.run("rotate-key", "token").stdout
    token = agent.call("read", token=True)["token"]
    assert public.read_text() in printed
    assert verify_token(token, public.read_text(), tool="read", args={})
    with pytest.raises(BadToken, match="not signed by this key"):
        verify_token(token, old, tool="read", args={})
    own_instance.run("verify", "--replay")


def test_a_server_that_lacks_the_new_key_releases_nothing_with_a_token_until_it_has_it(own_instance):
    agent, folder = Client(own_instance), own_instance.home / "keys"
    held = agent.call("pay")["id"]
    own_instance.vote("approve", call_id=held).raise_for_status()
    old = (folder / "token.key").read_bytes()
    own_instance.run("rotate-key", "token")
    new = (folder / "token.key").read_bytes()
    (folder / "token.key").write_bytes(old)

    for refused in agent.post(f"calls/{held}/claim"), agent.post("calls", {"tool": "read", "token": True}):
        assert refused.status_code == 503
        assert "token key" in refused.json()["error"]["message"]
    assert agent.get(f"calls/{held}").json()["status"] == "approved"
    assert agent.call("search")["decision"] == "allow"
    assert "token.key is not the key" in own_instance.run("doctor", check=False).stdout

    (folder / "token.next.key").write_bytes(new)
    token = agent.post(f"calls/{held}/claim").json()["token"]
    assert verify_token(token, (folder / "token.pub").read_text(), tool="pay", args={})
    assert [record["tool"] for record in agent.records() if "decision" in record] == ["pay", "search"]
