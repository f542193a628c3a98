"""Against a running server: what only other processes and a browser can show."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest

import custos.policy
from tests.accounts.steps import link_in
from tests.conftest import program
from tests.support.instance import CUSTOS, PASSWORD, Instance, eventually, free_port, unique

STARTERS = Path(custos.policy.__file__).with_name("starter_files")
DECISIONS = "allow", "deny", "needs_approval"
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


def check_hook(instance, line):
    env = {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.defpath}", "HOME": str(instance.folder)}
    subprocess.run(["sh", "-c", f"{line} claude-code --yes"], env=env, cwd=instance.folder, check=True)
    settings = json.loads((instance.folder / ".claude" / "settings.json").read_text())
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read", "tool_input": {}}
    return as_client(instance, ["sh", "-c", command], {}, event)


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

    run = {"cwd": instance.folder, "env": instance.env | {"NO_PROXY": "*"}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", pasted["sdk"]], **run).startswith("allow")
    program("curl")
    assert json.loads(subprocess.check_output(["sh", "-c", pasted["curl"]], **run))["decision"] == "allow"

    assert check_hook(instance, pasted["hook"]) == "Read"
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


def test_a_strangers_failures_in_another_process_leave_a_new_browser_its_turn(instance, open_page):
    name = instance.user("reviewer")
    fail = """
from django.test import Client
for number in range(5):
    Client(HTTP_HOST="localhost").post("/login/", {"login": name, "password": "no"})
"""
    instance.python(fail, name=name)
    page = open_page(instance, path="/login/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


@pytest.mark.parametrize("starter", sorted(STARTERS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_python_snippet_ends_well_under_a_starter(instance, starter):
    if not re.search(r"^default:", text := starter.read_text(), re.M):
        text = policy()  # It is a part that the starters import.
    code = "from accounts.agents.snippets import snippets\nresult = snippets(key)[0].text"
    snippet = instance.python(code, key=instance.agent(text, owner=instance.user()))
    run = {"cwd": instance.folder, "env": instance.env | {"NO_PROXY": "*"}, "text": True, "timeout": 60}
    assert subprocess.check_output([sys.executable, "-c", snippet], **run).split()[0] in DECISIONS


def test_an_owner_with_no_role_resets_a_session_from_a_link_with_a_stray_space(instance, open_page):
    owner, name = instance.user(), unique("agent")
    key = instance.agent(policy(), name, owner)
    instance.api(key, "POST", "sessions/s1/taint", {"level": "critical", "source": "a web page"})
    page = open_page(instance, owner, f"/sessions/timeline/?agent={name}&session=s1%20")
    assert page.get_by_role("heading", level=1).text_content() == "Unknown session"
    page.get_by_role("link", name="Open that session").click()
    page.get_by_text("a web page").wait_for()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Reset to clean").click()
    page.get_by_text("The session is clean again").wait_for()
    assert [r["by"] for r in instance.records(action="session.reset", subject=name)] == [owner]


def test_a_refusal_is_explained_and_leads_back(instance, open_page):
    name = instance.user("reviewer")
    pk = instance.python("result = User.objects.get(username=name).pk", name=name)
    page = open_page(instance, instance.user("admin"), f"/users/{pk}/")
    instance.python("User.objects.filter(pk=pk).update(is_active=False)", pk=pk)
    page.get_by_role("button", name="New password link").click()
    page.get_by_text(f"{name} is deactivated.").wait_for()
    assert "Conflict" not in page.content()
    page.get_by_role("link", name="Back to the page").click()
    page.get_by_role("button", name="Reactivate").wait_for()


def test_commands_act_on_a_server_from_another_folder(instance, tmp_path):
    admin, name = instance.user("admin"), unique("team/bøt")
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "CUSTOS_URL": instance.url}
    env["CUSTOS_TOKEN"] = instance.token(admin)

    def custos(*words, **changed):
        return subprocess.run(
            [*CUSTOS, *words], env=env | changed, cwd=tmp_path, capture_output=True, text=True
        )

    key = custos("agent", "add", name, "--policy", instance.publish(policy())).stdout.strip()
    assert call(instance, key).json()["decision"] == "allow"
    limited = custos("user", "token", admin, "--scope", f"agents/{name}", "--expires", "1h").stdout.strip()
    assert "is paused" in custos("agent", "pause", name, CUSTOS_TOKEN=limited).stderr
    assert call(instance, key).json()["decision"] == "deny"
    refused = custos("agent", "pause", "--all", CUSTOS_TOKEN=limited)
    assert refused.returncode == 2 and "limited to" in refused.stderr
    assert custos("agent", "list", CUSTOS_URL=f"http://127.0.0.1:{free_port()}").returncode == 1
    [added] = instance.records(action="agent.add", subject=name)
    assert added["by"] == added["detail"]["owner"] == admin and list(tmp_path.iterdir()) == []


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


def test_an_agents_page_says_that_not_owner_needs_an_owner(instance, open_page):
    admin, name = instance.user("admin"), unique("agent")
    instance.agent(policy() + "approval: {not_owner: true}\n", name)
    page = open_page(instance, admin, f"/agents/?q={name}")
    page.get_by_role("link", name=name).click()
    page.get_by_text("It has no owner").wait_for()
    page.get_by_label("Owner").select_option(admin)
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Saved.").wait_for()
    assert "It has no owner" not in page.content()
