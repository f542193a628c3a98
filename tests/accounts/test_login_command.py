"""`custos login` from end to end: a real server, a sign-on provider, Chromium, the hook and the proxy."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from custos import Gate
from custos.errors import InvalidInput
from custos.stored_login import server_and_key
from tests.accounts.providers import SECRET, Provider
from tests.accounts.test_running import call, check_hook, check_proxy
from tests.hook.conftest import no_helper_is_left  # noqa: F401
from tests.support.instance import CUSTOS, Instance, unique

KIM = "kim@example.com"
POLICY = """\
version: 1
id: dev
default: deny
rules: [{id: proven, when: {user.verified: true, user.groups: devs}, decision: allow}]
"""


@contextmanager
def terminal(instance, *words):
    env = {"HOME": str(instance.folder), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*CUSTOS, *words], env=env, cwd=instance.folder, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def shown_by(process):
    return re.fullmatch(r"Open (\S+) and enter the code (\S+)\n", process.stdout.readline()).groups()


def confirm(page, code):
    page.get_by_label("Code").fill(code)
    page.get_by_role("button", name="Confirm").click()


@pytest.fixture
def with_sign_on(tmp_path):
    with Provider() as provider:
        provider.as_keycloak(KIM)
        env = {"ISSUER": provider.url, "CLIENT_ID": "custos", "CLIENT_SECRET": SECRET}
        with Instance(
            tmp_path, env={f"CUSTOS_OIDC_{name}": value for name, value in env.items()}
        ) as instance:
            yield instance
        provider.shutdown()


def test_a_developer_signs_in_gates_calls_and_signs_out(with_sign_on, open_page):
    instance, admin = with_sign_on, with_sign_on.user("admin")
    stored = instance.folder / ".custos-client" / "login.json"
    instance.publish(POLICY)
    with terminal(instance, "login", instance.url + "/") as login:
        address, code = shown_by(login)
        page = open_page(instance, path=address)
        page.get_by_role("button", name="Continue with").click()
        confirm(page, code)
        page.get_by_text("is in no group").wait_for()
        assert "is in no group" in login.stdout.read() and login.wait() == 2 and not stored.exists()

    token = instance.token(admin)
    instance.api(token, "PATCH", f"users/{KIM}", {"groups": ["devs"]}).raise_for_status()
    groups = open_page(instance, admin, "/users/groups/")
    groups.get_by_label("Policy for the personal keys of devs").select_option("dev")
    groups.get_by_role("button", name="Save").click()
    groups.get_by_text("Saved.").wait_for()

    keys = []
    for words in [instance.url], []:
        with terminal(instance, "login", *words) as login:
            address, code = shown_by(login)
            page.goto(address)
            confirm(page, code)
            assert f"Signed in as {KIM}, under the policy dev" in login.stdout.read() and login.wait() == 0
        keys.append(json.loads(stored.read_text())["key"])
    assert stored.stat().st_mode & 0o777 == 0o600
    assert [call(instance, key).status_code for key in keys] == [401, 200]

    assert check_hook(instance, "custos install") == "Read"
    proxy = {"command": sys.executable, "args": [*CUSTOS[1:], "proxy", "--user=x", "--", ""], "env": {}}
    assert check_proxy(instance, proxy) == "echo"
    assert {record["user"] for record in instance.records(decision="allow")} == {KIM}

    assert instance.api(token, "PATCH", "groups/devs", {"policy": "other"}).json()["policy"] == "other"
    assert call(instance, keys[1]).json()["decision"] == "deny"
    with terminal(instance, "logout") as logout:
        assert "revoked" in logout.stdout.read() and logout.wait() == 0
    assert call(instance, keys[1]).status_code == 401 and not stored.exists()


def test_a_personal_key_goes_only_to_the_server_that_issued_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path))
    ours, other = "http://127.0.0.1:1", {"CUSTOS_URL": "http://127.0.0.1:12"}
    (tmp_path / "login.json").write_text(json.dumps({"url": ours, "key": "personal"}))
    for env in {}, {"CUSTOS_URL": ours + "/"}:
        assert server_and_key(env, tmp_path) == (ours, "personal")
    with pytest.raises(InvalidInput, match="your personal key is for"):
        server_and_key(other, tmp_path)
    (tmp_path / "agent.key").write_text("installed")
    assert server_and_key(other, tmp_path)[1] == "installed"
    assert server_and_key({"CUSTOS_KEY": "given"}, tmp_path) == (None, "given")
    (tmp_path / "login.json").write_text("{")
    with pytest.raises(InvalidInput, match="damaged"):
        server_and_key({}, tmp_path)


def test_the_sdk_takes_a_personal_key_only_when_no_other_is_named(instance, tmp_path, monkeypatch):
    policy = f"version: 1\nid: {unique('open')}\ndefault: allow\nrules: []\n"
    personal, given = instance.agent(policy), instance.agent("unpublished")
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path))
    for name in "CUSTOS_URL", "CUSTOS_KEY":
        monkeypatch.delenv(name, raising=False)

    def decision(*arguments):
        with Gate.connect(*arguments) as gate:
            return gate.check("read", {}).decision

    (tmp_path / "agent.key").write_text(personal)  # The coding agents' key names no server.
    with pytest.raises(InvalidInput, match="no agent key: set CUSTOS_KEY, or run `custos login URL`"):
        decision(instance.url)
    (tmp_path / "login.json").write_text(json.dumps({"url": instance.url, "key": personal}))
    assert [decision(), decision(instance.url), decision(instance.url, given)] == ["allow", "allow", "deny"]
    with pytest.raises(InvalidInput, match="your personal key is for"):
        decision(instance.url + "/other")
    with pytest.raises(InvalidInput, match="is empty"):
        decision(instance.url, "")
    monkeypatch.setenv("CUSTOS_KEY", "")
    with pytest.raises(InvalidInput, match="is empty"):
        decision()
    monkeypatch.setenv("CUSTOS_KEY", given)
    assert decision(instance.url) == "deny"
