"""A whole roll-out by an admin who has only a URL and a token, and a developer who has only the URL."""

import json
import os
import subprocess
import sys

from tests.accounts.test_login_command import confirm, shown_by
from tests.accounts.test_running import MCP_SERVER
from tests.hook.conftest import no_helper_is_left  # noqa: F401
from tests.support.instance import CUSTOS, PASSWORD

FOLDER = {
    "policies/coding.yaml": """\
version: 1
id: coding
rules: [{id: reads, when: {tool: Read}, decision: allow}]
tests: [{call: {tool: Read}, expect: allow}]
""",
    "agents.yaml": "nightly: {policy: coding}\n",
    "groups.yaml": "developers: {policy: coding, members: [kim]}\n",
}
SDK = """
from custos import Gate
with Gate.connect() as gate:
    print(gate.call("Read", {}, fn=lambda: "the tool ran").result)
"""
EVENT = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read", "tool_input": {}}
REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "Read"}}


class Machine:
    """A folder that is its user's home too, and an environment with nothing of the server's."""

    def __init__(self, folder, **variables):
        self.folder = folder
        folder.mkdir()
        self.env = {"HOME": str(folder), "PYTHONPATH": os.environ.get("PYTHONPATH", ""), **variables}

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return subprocess.Popen(command, env=self.env, cwd=self.folder, text=True, **pipes)

    def run(self, *command, input=""):
        with self.start(*command) as process:
            printed, _ = process.communicate(input)
        assert process.returncode == 0, printed
        return printed

    def custos(self, *words):
        return self.run(*CUSTOS, *words)

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)) for path in found}


def lets_calls_through(laptop):
    """Ask through the SDK, the hook and the proxy, and return whether each let its call run."""
    sdk = laptop.run(sys.executable, "-c", SDK)
    settings = json.loads((laptop.folder / ".claude" / "settings.json").read_text())
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    hook = laptop.run("sh", "-c", command, input=json.dumps(EVENT))
    with laptop.start(*CUSTOS, "proxy", "--", sys.executable, "-c", MCP_SERVER) as proxy:
        print(json.dumps(REQUEST), file=proxy.stdin, flush=True)
        result = json.loads(proxy.stdout.readline())["result"]
    return ["the tool ran" in sdk, "deny" not in hook, not result.get("isError")]


def test_apply_log_in_gate_pause_and_export(own_instance, open_page, tmp_path):
    server = own_instance
    token = server.token(server.user("admin", name="ada"))
    ci = Machine(tmp_path / "ci", CUSTOS_URL=server.url, CUSTOS_TOKEN=token)
    laptop, auditor = Machine(tmp_path / "laptop"), Machine(tmp_path / "auditor")
    (ci.folder / "gate" / "policies").mkdir(parents=True)
    for name, text in FOLDER.items():
        (ci.folder / "gate" / name).write_text(text)

    invitation = ci.custos("user", "add", "kim").strip()
    assert "1 test passed. Dry run: 3 changes" in ci.custos("apply", "gate", "--dry-run")
    assert "Made 3 changes" in ci.custos("apply", "gate")
    assert "matches the folder already" in ci.custos("apply", "gate")

    page = open_page(server, path=invitation)
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("Repeat it").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_text("You have no role yet").wait_for()
    with laptop.start(*CUSTOS, "login", server.url) as login:
        try:
            address, code = shown_by(login)
            page.goto(address)
            confirm(page, code)
            assert "Signed in as kim, under the policy coding" in login.communicate(timeout=60)[0]
        finally:
            login.kill()
    assert laptop.files() == {".custos-client/login.json", ".custos-client/.gitignore"}
    laptop.custos("install", "claude-code", "--yes")

    assert lets_calls_through(laptop) == [True] * 3
    ci.custos("agent", "pause", "--all")
    assert lets_calls_through(laptop) == [False] * 3

    evidence = tmp_path / "evidence"
    ci.custos("export", str(evidence))
    assert auditor.custos("verify", "--ledger", str(evidence), "--replay").startswith("OK")
    records = [json.loads(line) for line in (evidence / "ledger.jsonl").read_bytes().splitlines()]
    decisions = [(r["user"], r["decision"]) for r in records if "decision" in r]
    assert decisions == [("kim", "allow")] * 3 + [("kim", "deny")] * 3
    changes = [r for r in records if r.get("by") == "ada"]
    assert {"user.add", "group.policy", "agent.add", "agents.pause"} <= {r.get("action") for r in changes}
    assert all("by_token" in r["detail"] for r in changes)

    assert ci.files() == {f"gate/{name}" for name in FOLDER} and os.listdir(ci.folder) == ["gate"]
    assert (
        sorted(os.listdir(laptop.folder)) == [".claude", ".custos-client"]
        and os.listdir(auditor.folder) == []
    )
