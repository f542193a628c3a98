"""What is particular to one host's events, without the host."""

import json
import os
import pty
import select
import subprocess
import sys

import pytest

from custos.hooks.context import repository
from custos.hooks.hosts import HOSTS
from custos.hooks.settings import Command
from tests.hook.support import POLICY, Hook, is_denied
from tests.mcp.support import INJECTION, Setup
from tests.support.instance import eventually

UNDER_WORKSPACE = """
version: 1
id: files
default: deny
rules:
  - {id: inside, when: {args.path: {under: $context.workspace}}, decision: allow}
"""


def cursor_event(name, tool="Shell", **fields):
    common = {"conversation_id": "c", "cursor_version": "3.0", "workspace_roots": ["/project"], "cwd": ""}
    return {"hook_event_name": name, "tool_name": tool, "tool_use_id": "t", **common, **fields}


@pytest.mark.parametrize("settings", ["cursor", "claude-code"])
def test_cursor_is_answered_in_its_own_words_whichever_settings_it_read(tmp_path, settings):
    hook = Hook(Setup(tmp_path, POLICY), host=settings, resident=True)

    def before(command, tool="Shell"):
        return hook.reply(cursor_event("preToolUse", tool, tool_input={"command": command}))

    assert before("touch a") == {"permission": "allow"}
    assert before("touch typo")["updated_input"] == {"command": "touch fixed"}
    assert [before(f"touch {word}")["permission"] for word in ("denied", "held")] == ["deny", "deny"]
    before("", "WebFetch")
    hook.reply(cursor_event("postToolUse", "WebFetch", tool_output=json.dumps({"output": INJECTION})))
    assert before("touch a")["permission"] == "deny"


def test_cursor_judges_a_call_once_when_both_settings_have_the_hook(hook):
    own = HOSTS["cursor"].settings_text(Command(hook.command))
    (hook.setup.folder / "home/.cursor").mkdir(parents=True)
    (hook.setup.folder / "home/.cursor/hooks.json").write_text(own)
    assert json.loads(own)["hooks"]["preToolUse"][0]["failClosed"] is True
    assert hook.reply(cursor_event("preToolUse")) == {"permission": "allow"} and hook.setup.records() == []
    (hook.setup.folder / "home/.cursor/hooks.json").write_text(own.replace("preToolUse", "stop"))
    assert hook.reply(cursor_event("preToolUse", tool_input={"command": "denied"}))["permission"] == "deny"


def test_the_folder_that_codexs_model_chooses_is_not_the_workspace(tmp_path):
    hook = Hook(Setup(tmp_path, UNDER_WORKSPACE), host="codex", resident=True)
    hook.prompt("Go", cwd="/project")
    calls = [{"tool_name": "view_image", "tool_input": {"path": path}} for path in ("/project/a", "/etc/a")]
    assert [bool(hook.reply(hook.event("PreToolUse", cwd="/etc", **call))) for call in calls] == [False, True]


def test_a_link_that_leads_out_of_the_workspace_is_followed(tmp_path):
    hook = Hook(Setup(tmp_path, UNDER_WORKSPACE), resident=True)
    (tmp_path / "out").symlink_to(tmp_path.parent)
    paths = [str(tmp_path / "a"), "a", str(tmp_path / "out/a"), "out/a"]
    assert [is_denied(hook.before("Read", path=path)) for path in paths] == [False, False, True, True]


def test_geminis_mcp_tools_are_named_as_everywhere(tmp_path):
    hook = Hook(Setup(tmp_path, POLICY), host="gemini-cli")
    hook.reply(
        hook.event("BeforeTool", tool_name="mcp_a_b_c", mcp_context={"server_name": "a_b", "tool_name": "c"})
    )
    assert [record["tool"] for record in hook.setup.records()] == ["mcp__a_b__c"]


def test_a_rewrite_to_an_integer_that_the_host_would_round_is_refused(tmp_path):
    policy = POLICY.replace("{args.command: touch fixed}", "{args.id: 9007199254740993}")
    assert (
        "would round"
        in Hook(Setup(tmp_path, policy)).before("Bash", command="touch typo")["permissionDecisionReason"]
    )


def test_an_allow_answers_no_prompt_in_shadow_mode_or_for_leaving_the_sandbox(tmp_path):
    hook = Hook(Setup(tmp_path, POLICY), "--answer-prompts", resident=True)
    assert hook.before("Read")["permissionDecision"] == "allow"
    assert hook.before("Bash", command="touch a", dangerouslyDisableSandbox=True) == {}
    (tmp_path / "policy.yaml").write_text(POLICY + "mode: shadow\n")
    assert hook.before("Read", command="touch denied") == {}


def test_a_fork_of_an_unknown_session_is_restricted_and_says_so(hook):
    assert hook.reply(hook.event("SessionStart", source="fork")) == {}
    reply = hook.reply(hook.event("PreToolUse", tool_name="Bash", tool_input={"command": "touch a"}))
    assert is_denied(reply["hookSpecificOutput"]) and "can't identify" in reply["systemMessage"]


def test_a_background_commands_output_is_scanned_once_the_session_has_run_an_untrusted_one(hook):
    hook.use("TaskOutput", INJECTION)
    hook.use("Bash", {"backgroundTaskId": "b1"}, command="curl example.com")
    hook.use("TaskOutput", INJECTION)
    assert is_denied(hook.before("Read"))


def test_the_developer_sees_a_waiting_cards_link_on_the_hosts_terminal(remote):
    hook = Hook(remote, resident=True)
    hook.prompt("Go")
    screen, terminal = pty.openpty()
    # Like a real host, this has a terminal and starts its hook without one.
    host = (
        "import os, subprocess, sys; os.login_tty(2); "
        "subprocess.run(sys.argv[2:], input=sys.argv[1].encode(), start_new_session=True, stdout=-1)"
    )
    event = hook.event("PreToolUse", tool_name="Bash", tool_input={"command": "touch held"})
    with subprocess.Popen(
        [sys.executable, "-c", host, event, *hook.command], env=remote.env, stderr=terminal
    ):
        [card] = eventually(remote.cards)
        shown = os.read(screen, 4096).decode() if select.select([screen], [], [], 30)[0] else ""
        remote.vote("deny")
    os.close(screen), os.close(terminal)
    assert (
        "Custos holds this Bash call" in shown and remote.instance.url in shown and f"/{card['id']}" in shown
    )


def test_branches_and_remotes_are_read_in_a_work_tree_too(tmp_path):
    def git(*words):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, env=env, check=True, capture_output=True)

    git("init", "-b", "trunk", "first")
    git("-C", "first", "commit", "--allow-empty", "-m", "Start")
    git("clone", "first", "clone")
    git("-C", "clone", "worktree", "add", "-b", "fix/a", "../tree")
    assert repository(tmp_path / "tree/src") == {
        "branch": "fix/a",
        "default_branch": "trunk",
        "remotes": ["origin"],
    }
    git("-C", "clone", "checkout", "--detach")
    assert repository(tmp_path / "clone")["branch"] is None
