"""Asking the developer, and telling them of a scanner hit."""

import json
import os
import pty
import pwd
import shlex
import subprocess

import pytest

from custos.policy import starters
from custos.shell.effects import REASON
from tests.hook.support import POLICY, Hook, is_denied
from tests.mcp.support import INJECTION, Setup
from tests.support.instance import CUSTOS, unique


def test_the_ask_is_recorded_before_the_prompt_and_the_yes_after_the_tool(either):
    answer = either.before("Bash", command="touch asked")
    assert answer["permissionDecision"] == "ask" and "yours to decide" in answer["permissionDecisionReason"]
    assert [record["decision"] for record in either.setup.records()] == ["needs_approval"]
    assert either.setup.records("outcome") == []
    assert either.after("Bash", INJECTION).returncode == 0
    assert [record["status"] for record in either.setup.records("approval")][-2:] == ["approved", "claimed"]
    assert [record["status"] for record in either.setup.records("outcome")] == ["ok"]
    assert is_denied(either.before("Read"))


def test_one_yes_lasts_until_the_session_reads_something_new(tmp_path):
    hook = Hook(
        Setup(tmp_path, POLICY.replace("{by: user}", "{by: user, lasts: until_new_content}")), resident=True
    )
    assert hook.before("Task", command="asked")["permissionDecision"] == "ask"
    assert hook.before("Task", command="asked, and declined")["permissionDecision"] == "ask"
    hook.after("Task", "")
    hook.use("Task", "", command="asked again")
    hook.use("WebFetch", "A page")
    assert hook.before("Task", command="asked")["permissionDecision"] == "ask"


@pytest.mark.parametrize(
    ("host", "fields", "env"),
    [
        ("claude-code", {}, {"CLAUDE_CODE_SESSION_ATTENDED": "0"}),
        ("claude-code", {"permission_mode": "aModeOfTomorrow"}, {}),
        ("claude-code", {"hook_event_name": "PreSkillShellCommand"}, {}),
        ("codex", {}, {}),
    ],
)
def test_where_nobody_is_asked_the_call_is_blocked(tmp_path, host, fields, env):
    hook = Hook(Setup(tmp_path, POLICY), host=host)
    hook.setup.env.update(env)
    event = hook.event("PreToolUse", tool_name="Bash", tool_input={"command": "touch asked"}, **fields)
    assert is_denied(hook.reply(event)["hookSpecificOutput"])


def warning_after_a_hit(hook):
    hook.before("WebFetch", url="https://example.com/\x1b[2J")
    reply = json.loads(hook.after("WebFetch", INJECTION, url="https://example.com/\x1b[2J").stdout)
    assert list(reply) == ["systemMessage"] and "\x1b" not in reply["systemMessage"]
    return reply["systemMessage"]


def test_with_a_server_the_warning_links_to_the_session(remote):
    assert warning_after_a_hit(Hook(remote)).endswith(f"{remote.instance.url}/sessions/?session=s1")


def test_only_a_person_at_a_terminal_clears_a_session(hook):
    warning = warning_after_a_hit(hook)
    assert "drop its instructions" in warning and "WebFetch" in warning and "example.com" in warning
    home, _, *words = shlex.split(warning.rpartition("terminal: ")[2])
    env = {"PATH": os.environ["PATH"], "CUSTOS_HOME": home.removeprefix("CUSTOS_HOME=")}

    def at_a_terminal(typed, **more):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        done = subprocess.run([*CUSTOS, *words], env=env | more, stdin=terminal, stdout=terminal)
        os.close(keyboard), os.close(terminal)
        return done.returncode

    assert subprocess.run([*CUSTOS, *words], env=env, input=b"clear\n").returncode == 2
    assert (at_a_terminal(b"clear\n", CODEX_THREAD_ID="t"), at_a_terminal(b"y\n")) == (2, 1)
    assert is_denied(hook.before("Read"))
    assert at_a_terminal(b"clear\n") == 0
    assert hook.before("Bash", command="touch a") == {}


def test_a_local_call_is_made_for_the_login_name_unless_a_user_is_named(tmp_path):
    setup = Setup(tmp_path, POLICY)
    Hook(setup).before("Read")
    Hook(setup, "--user", "ana@example.com").before("Read")
    assert [record["user"] for record in setup.records()] == [pwd.getpwuid(os.getuid())[0], "ana@example.com"]


@pytest.mark.parametrize("is_named", [False, True])
def test_where_the_host_cannot_ask_the_card_goes_to_the_user_or_else_the_owner(remote, is_named):
    instance = remote.instance
    owner, user = instance.user("reviewer"), instance.user("reviewer")
    remote.env["CUSTOS_KEY"] = instance.agent(POLICY, name := unique("agent"), owner=owner)
    with Hook(remote, "--wait=40", *["--user", user] * is_named, host="codex").start(
        "Bash", command="asked"
    ) as waiting:
        assert instance.vote(
            "approve", {}, instance.token(user if is_named else owner), agent=name
        ).is_success
        assert (waiting.wait(), waiting.stdout.read()) == (0, b"")


def test_the_prompt_says_which_part_of_the_line_was_the_reason(tmp_path):
    hook = Hook(Setup(tmp_path, starters()["coding-agent"]))
    _, reason, *others = hook.before("Bash", command="ls && git reset --hard")[
        "permissionDecisionReason"
    ].split("\n")
    assert reason.startswith(f"{REASON}`git reset --hard`") and "`ls`" in str(others)
