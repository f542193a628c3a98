"""Against a running server: what only other processes and a browser can show."""

import json
import os
import re
import subprocess
import sys
from subprocess import PIPE

import httpx

from tests.accounts.steps import link_in
from tests.conftest import program
from tests.support.instance import PASSWORD, Instance, eventually, unique

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}], "content": []}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""


def policy():
    return f"version: 1\nid: {unique('open')}\ndefault: allow\nrules: []\n"


def call(instance, key):
    return instance.api(key, "POST", "calls", {"tool": "read_file", "args": {}})


def post_form(instance, path, **fields):
    with httpx.Client(base_url=instance.url, trust_env=False) as client:
        token = client.get(path).cookies["custos_csrf"]
        return client.post(path, data={**fields, "csrfmiddlewaretoken": token})


def as_client(instance, command, env, message):
    """Run a pasted command as its client would, and return the tool of the decision that it caused."""
    seen = len(instance.records(decision="allow"))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    env = {"PATH": path, "PYTHONPATH": os.environ.get("PYTHONPATH", ""), "HOME": str(instance.folder), **env}
    with subprocess.Popen(
        command, env=env, cwd=instance.folder, stdin=PIPE, stdout=PIPE, text=True
    ) as client:
        print(json.dumps(message), file=client.stdin, flush=True)
        if "jsonrpc" in message:  # The proxy ends with its input; the hook starts at the end of it.
            client.stdout.readline()
        client.communicate()
    assert client.returncode == 0
    return instance.records(decision="allow")[seen]["tool"]


def check_hook(instance, settings):
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read", "tool_input": {}}
    return as_client(instance, ["sh", "-c", command], settings["env"], event)


def check_proxy(instance, server):
    command = [server["command"], *server["args"][:-1], sys.executable, "-c", MCP_SERVER]
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}
    return as_client(instance, command, server["env"], request)


def test_from_the_printed_link_to_a_working_agent(own_instance, open_page):
    instance = own_instance
    page = open_page(
        instance, path=instance.first_admin_link, permissions=["clipboard-read", "clipboard-write"]
    )
    page.get_by_label("Username").fill("Ada")
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("Repeat it").fill(PASSWORD)
    page.get_by_role("button", name="Create account").click()
    instance.publish(policy())
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Agents").click()
    page.get_by_role("link", name="Add an agent").click()
    page.get_by_label("Name").fill("helper")
    page.get_by_role("button", name="Add agent").click()
    page.get_by_title("Copy the key").click()
    page.get_by_text("Copied").wait_for()
    key = page.evaluate("navigator.clipboard.readText()")
    pasted = {
        name: page.locator(f"#snippet-{name}").text_content() for name in ("sdk", "curl", "proxy", "hook")
    }

    (instance.folder / "README.md").write_text("hello")
    run = {"cwd": instance.folder, "env": instance.env | {"NO_PROXY": "*"}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", pasted["sdk"]], **run).startswith("allow")
    program("curl")
    assert json.loads(subprocess.check_output(["sh", "-c", pasted["curl"]], **run))["decision"] == "allow"

    assert check_hook(instance, json.loads(pasted["hook"])) == "Read"
    assert check_proxy(instance, json.loads(pasted["proxy"])["mcpServers"]["my-server"]) == "echo"

    page.reload()
    assert key not in page.content() and page.get_by_role("button", name="Revoke").count() == 1

    page.get_by_role("button", name="Pause").click()
    page.get_by_text("This agent is paused").wait_for()
    assert call(instance, key).json()["decision"] == "deny"
    page.get_by_role("button", name="Resume").click()

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Revoke").click()
    assert call(instance, key).json()["decision"] == "allow"
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Revoke").click()
    page.get_by_text("is revoked").wait_for()
    assert call(instance, key).status_code == 401


def test_both_keys_work_during_an_overlap_and_only_the_new_one_after(instance):
    name = unique("agent")
    old = instance.agent(policy(), name)
    new = instance.run("agent", "key", name, "--overlap", "1h").stdout.strip()
    assert [call(instance, key).status_code for key in (old, new)] == [200, 200]
    newest = instance.run("agent", "key", name, "--overlap", "0").stdout.strip()
    assert [call(instance, key).status_code for key in (old, new, newest)] == [401, 401, 200]


def test_failures_in_one_process_throttle_another(instance):
    name = instance.user("reviewer")
    fail = """
from django.test import Client
for number in range(5):
    Client(HTTP_HOST="localhost", REMOTE_ADDR="192.0.2.1").post("/login/", {"login": name, "password": "no"})
"""
    instance.python(fail, name=name)
    assert "Too many failed attempts" in post_form(instance, "/login/", login=name, password=PASSWORD).text


def test_the_worker_mails_a_reset_link_and_logs_no_link(smtp, tmp_path):
    env = {
        "CUSTOS_SMTP_HOST": "127.0.0.1",
        "CUSTOS_SMTP_PORT": str(smtp.port),
        "CUSTOS_SMTP_SECURITY": "none",
    }
    with Instance(tmp_path, env=env) as instance:
        name = instance.user("reviewer")
        instance.python("User.objects.update(email='r@example.com')")
        post_form(instance, "/login/reset/", who=name)
        link = link_in(eventually(lambda: smtp)[0])
        phrase = "a new and longer phrase"
        assert post_form(instance, link, password1=phrase, password2=phrase).status_code == 302
        assert link.split("/")[-2] not in instance.log.read_text()


def test_the_menu_opens_on_a_phone(instance, open_page):
    page = open_page(instance, instance.user("auditor"), "/account/", viewport={"width": 375, "height": 700})
    menu = page.get_by_role("navigation", name="Main")
    assert not menu.is_visible()
    page.get_by_role("button", name="Menu").click()
    menu.get_by_role("button", name="Sign out").click()
    page.wait_for_url(re.compile("/login/"))
