"""What version 0.1.0 stored opens whole: a home, a backup of each profile, and a local ledger.

Version 0.1.0 made the archive, with keys that serve nothing else. Its agent has a call that ran, a pending,
an approved and a denied one, a grant that was used once, a tainted session and a tool's definition. An
admin has a draft and a paused webhook. The deadlines were then moved to the year 2100.
"""

import json
import tarfile
from pathlib import Path

import pytest

from custos import Gate
from custos.mcp.tool_definitions import fingerprint
from tests.operations.test_backups import unstarted, vacant  # noqa: F401

STORED = """
from approvals.notifications.models import Destination
from policies.models import Draft, LoggedInput
hook = Destination.objects.get()
draft = bytes(Draft.objects.get().source).decode()
result = [hook.address, hook.secret.hex(), draft, LoggedInput.objects.count()]
"""


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("made_by_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


class OldAgent:
    def __init__(self, instance, folder):
        self.instance, self.folder = instance, folder
        self.facts = json.loads((folder / "facts.json").read_text())

    def post(self, path, body=None):
        return self.instance.api(self.facts["key"], "POST", path, body).json()

    def call(self, tool, args, session="chat", **more):
        return self.post("calls", {"tool": tool, "args": args, "session": session, **more})

    def pay(self, n):
        return self.call("pay", {"to": "Zoë", "n": n})

    def check_all_that_outlives_a_restore(self):
        address, secret, draft, logged = self.instance.python(STORED)
        assert (address, secret) == ("http://127.0.0.1:9/hook", self.facts["secret"])
        assert draft.endswith("# a draft\n") and logged >= 6
        assert self.facts["early"].items() <= self.call("note", {"text": "Grüße"}, id="early").items()
        denied = self.pay(3)
        assert denied["decision"] == "deny" and "not this one" in denied["reason"]
        assert self.call("send", {}, "tainted")["decision"] == "deny"
        assert self.call("send", {})["decision"] == "allow"
        tool = {"name": "note", "inputSchema": {"required": ["author", "text"]}}
        assert self.post("tools", {"server": "files", "tools": [tool]})["changed"] == []
        assert self.call("note", {}, server="files", definition=fingerprint(tool))["decision"] == "allow"
        export = self.instance.export()
        assert (export / "ledger.jsonl").read_bytes().startswith((self.folder / "ledger.jsonl").read_bytes())
        self.instance.run("verify", "--replay")


def test_a_home_opens_with_its_held_calls_and_its_grant(old):
    with unstarted(old / "embedded", postgres="") as instance:
        instance.run("backup", "before-upgrading.zip", "--unencrypted")
        instance.start()
        agent = OldAgent(instance, old / "embedded")
        [card] = instance.pending(agent.facts["token"])
        assert (card["call_id"], card["args"]) == ("pending", {"to": "Zoë", "n": 0})
        assert instance.vote("approve", token=agent.facts["token"]).status_code == 200
        assert [agent.post(f"calls/{id}/claim")["args"]["n"] for id in ("pending", "approved")] == [0, 1]
        agent.check_all_that_outlives_a_restore()
        # Last, because only the database has the grant's later deadline, so a replay would refuse this use.
        assert agent.pay(2)["decision"] == "allow"


@pytest.mark.parametrize("profile", ["embedded", "cluster"])
def test_a_backup_restores_on_this_profile(old, vacant, profile):  # noqa: F811
    if profile == "cluster" and not vacant.postgres:
        pytest.skip("a cluster's backup restores only into PostgreSQL")
    assert "Expired 2 held calls" in vacant.run("restore", old / profile / "backup.zip").stdout
    vacant.start()
    agent = OldAgent(vacant, old / profile)
    assert agent.post("calls/approved/claim")["error"]["code"] == "expired"
    assert agent.pay(2)["decision"] == "needs_approval"
    agent.check_all_that_outlives_a_restore()


def test_a_local_ledger_goes_on_with_its_taint(old, vacant):  # noqa: F811
    ledger = old / "local" / "ledger.jsonl"
    before = ledger.read_bytes()
    with Gate.local(old / "local" / "policy.yaml", ledger) as gate:
        decisions = [gate.session(name).authorize("send").decision for name in ("chat", "read", "tainted")]
    assert decisions == ["allow", "needs_approval", "deny"]
    assert ledger.read_bytes().startswith(before)
    vacant.run("verify", "--ledger", ledger, "--pub", ledger.with_suffix(".pub"), "--replay")
