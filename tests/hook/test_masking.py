"""`redact` in the hook. test_real_hosts.py shows that each host takes the replacement."""

import json

from tests.hook.support import POLICY, TOKEN, Hook, is_denied
from tests.mcp.support import INJECTION, Setup
from tests.support.instance import free_port

REDACTING = f"{POLICY}redact: true\n"


def replacement(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["hookSpecificOutput"]["updatedToolOutput"]


def test_text_is_masked_and_an_image_is_left_whole(tmp_path):
    hook, image = Hook(Setup(tmp_path, REDACTING), resident=True), {"base64": "AIza" + "b" * 400}
    hook.before("Read")
    assert hook.after("Read", {"file": image}).stdout == b""
    hook.before("Read")
    done = hook.after("Read", [{"text": TOKEN, "lines": 1}, image])
    assert replacement(done) == [{"text": "[redacted]", "lines": 1}, image]


def test_output_is_masked_while_the_server_is_down_and_scanned_later(tmp_path, instance):
    hook = Hook(Setup(tmp_path, REDACTING, instance), resident=True)
    hook.before("WebFetch")
    hook.setup.env["CUSTOS_URL"] = f"http://127.0.0.1:{free_port()}"
    assert replacement(hook.after("WebFetch", f"{TOKEN} {INJECTION}")) == f"[redacted] {INJECTION}"
    hook.setup.env["CUSTOS_URL"] = instance.url
    assert is_denied(hook.before("Bash", command="ls"))


def test_the_developer_hears_of_a_secret_that_the_host_lets_no_hook_mask(tmp_path):
    hook = Hook(Setup(tmp_path, REDACTING), resident=True)
    hook.before("Read")
    done = hook.run(hook.event("PostToolUseFailure", tool_name="Read", tool_input={}, error=TOKEN))
    assert (
        "has read a secret" in json.loads(done.stdout)["systemMessage"] and TOKEN.encode() not in done.stdout
    )
