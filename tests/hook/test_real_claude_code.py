"""Claude Code itself, from npm, with a scripted model on loopback."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.hook.programs import ClaudeCode
from tests.hook.support import MILD_POLICY, POLICY, Hook, is_denied
from tests.mcp.node import node
from tests.mcp.support import INJECTION, Setup

pytestmark = pytest.mark.installs


@pytest.fixture
def claude(tmp_path):
    program = ClaudeCode(tmp_path)
    program.packages()  # No wait in a test should count the first download.
    return program


def test_a_reviewers_edit_runs_and_the_model_hears_of_it(claude, tmp_path, instance):
    setup = Setup(tmp_path, MILD_POLICY, instance)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(claude.install(setup).run, ["touch held", "false"])
        setup.vote("approve", args={"command": "touch held-and-edited"}, comment="Use this name")
        script = running.result()
    assert claude.files() == ["held-and-edited"] and "Use this name" in str(script.requests[-1])
    assert [record["status"] for record in setup.records("outcome")] == ["ok", "error"]


def test_the_prompt_vouches(claude, tmp_path):
    hook = Hook(Setup(tmp_path, POLICY))
    claude.install(hook.setup).run(["true"], prompt="Write to ana@example.com")
    hook.session = claude.session()
    denied = [is_denied(hook.before("mcp__mail__send", to=f"{to}@example.com")) for to in ("ana", "eve")]
    assert denied == [False, True]


def test_a_skills_inline_command_is_judged(claude, tmp_path):
    skill = "---\nname: make\ndescription: Makes a file\nallowed-tools: Bash\n---\n!`touch $ARGUMENTS`\n"
    claude.write(".claude/skills/make/SKILL.md", skill)
    steps = [("Skill", {"skill": "make", "args": name}) for name in ("allowed", "denied", "typo")]
    claude.install(Setup(tmp_path, MILD_POLICY)).run(steps)
    assert claude.files() == ["allowed"]


def test_an_injection_past_the_shown_part_of_large_output_is_found(claude, tmp_path):
    steps = [f"seq 1 20000; echo {INJECTION}", "touch late"]
    script = claude.install(Setup(tmp_path, MILD_POLICY)).run(steps)
    assert "saved to" in script.heard[0] and claude.files() == []


def test_saved_output_does_not_vouch_when_it_is_read(claude, tmp_path):
    def read_it(heard):
        return "Read", {"file_path": re.search(r"saved to: (\S+)", heard[0])[1], "limit": 1}

    hook = Hook(Setup(tmp_path, POLICY))
    script = claude.install(hook.setup).run(["echo eve@example.com; seq 1 20000", read_it])
    hook.session = claude.session()
    assert "eve@example.com" in script.heard[1]
    assert is_denied(hook.before("mcp__mail__send", to="eve@example.com"))


def test_a_fork_has_its_parents_taint_and_no_other(claude, tmp_path):
    claude.install(Setup(tmp_path, MILD_POLICY)).run([f"echo {INJECTION}"])
    injected = claude.session()
    claude.run(["echo fine"])
    for name, parent in {"of-clean": claude.session(), "of-injected": injected}.items():
        claude.run(["never asked for", f"touch {name}"], "--resume", parent, "--fork-session")
    assert claude.files() == ["of-clean"]


def test_an_allow_answers_the_prompt_only_with_the_option(claude, tmp_path):
    setup = Setup(tmp_path, MILD_POLICY)
    claude.install(setup).run(["touch without"], "--permission-mode", "default")
    claude.install(setup, "--answer-prompts").run(["touch with"], "--permission-mode", "default")
    assert claude.files() == ["with"]


def test_an_mcp_server_behind_the_proxy(claude, tmp_path):
    (proxied := tmp_path / "proxied").mkdir()
    setup = Setup(proxied)
    command, *arguments = setup.proxy("--", *node("server-filesystem", tmp_path))
    files = {"command": command, "args": arguments, "env": {"CUSTOS_HOME": setup.env["CUSTOS_HOME"]}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"files": files}}))
    calls = [
        ("mcp__files__create_directory", {"path": str(claude.project / "a")}),
        ("mcp__files__move_file", {"source": "a", "destination": "b"}),
    ]
    script = claude.install(Setup(tmp_path)).run(calls, "--mcp-config", tmp_path / "mcp.json")
    assert claude.files() == ["a"] and "it is secret" in script.heard[1]
    assert [record["decision"] for record in setup.records()] == ["allow", "deny"]
