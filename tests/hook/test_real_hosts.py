"""What holds for every host, with the real program, as `custos install` sets it up."""

import os

import pytest

from custos.hooks import client
from custos.hooks.hosts import HOSTS
from custos.policy import starters
from tests.hook.programs import PROGRAMS, ClaudeCode, Codex, CopilotCli, GeminiCli
from tests.hook.support import MILD_POLICY, TOKEN
from tests.mcp.support import INJECTION, Setup
from tests.support.instance import eventually, free_port

pytestmark = pytest.mark.installs


@pytest.fixture(params=PROGRAMS, ids=lambda kind: kind.name)
def host(request, tmp_path):
    return request.param(tmp_path)


def edit_settings(host, old, new):
    """Change the installed command, and keep Codex's trust in it."""
    part = HOSTS[host.name]
    path = part.settings_path(host.env)
    before = path.read_text()
    assert old in before
    after = before.replace(old, new)
    for file, text in {path: after, **part.other_files(path, before, after)}.items():
        file.write_text(text)


def test_allowed_calls_run_and_denied_ones_do_not(host, tmp_path):
    setup = Setup(tmp_path, MILD_POLICY)
    steps = ["touch allowed", "touch denied", "touch typo", f"echo {INJECTION}", "touch late"]
    script = host.install(setup).run(steps)
    assert host.files() == ["allowed", "fixed"], script.heard
    assert "not that one" in script.heard[1] and "Custos denied" in script.heard[4]
    assert "The policy changed this call" in str(script.requests[-1])
    assert "session clear" not in str(script.requests[-1])
    assert [record["status"] for record in setup.records("outcome")] == ["ok"] * 3


def test_nothing_runs_while_the_server_is_down(host, tmp_path, instance):
    host.install(Setup(tmp_path, MILD_POLICY, instance))
    edit_settings(host, instance.url, f"http://127.0.0.1:{free_port()}")
    script = host.run(["touch allowed"])
    assert host.files() == [] and "no answer from Custos" in script.heard[0]


def test_nothing_runs_when_the_hook_crashes(host, tmp_path):
    broken = tmp_path / "custos/hooks/client.py"
    broken.parent.mkdir(parents=True)
    broken.write_text("raise SystemExit(1)")
    host.install(Setup(tmp_path, MILD_POLICY))
    edit_settings(host, client.__file__, str(broken))
    assert len(host.run(["touch allowed"]).heard) == 1 and host.files() == []


def test_an_ask_is_not_accepted_by_a_headless_run_that_has_no_prompts(host, tmp_path):
    setup = Setup(tmp_path, MILD_POLICY)
    host.install(setup).run(["touch asked"])
    assert [record["decision"] for record in setup.records()] == ["needs_approval"] and host.files() == []


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (ClaudeCode, "default"),
        (ClaudeCode, "bypassPermissions"),
        (GeminiCli, "yolo"),
        (CopilotCli, "allow-all"),
    ],
)
def test_on_a_terminal_an_ask_waits_for_the_developers_yes(tmp_path, kind, mode):
    if mode == "bypassPermissions" and os.getuid() == 0:
        pytest.skip("Claude Code refuses this mode to root")
    setup = Setup(tmp_path, MILD_POLICY)
    host, options = kind(tmp_path).install(setup), ["--permission-mode", mode] if kind is ClaudeCode else []
    with host.on_a_terminal(["touch asked"], *options) as terminal:
        terminal.wait_for("it is yours to decide")
        terminal.wait_for("1. Allow once" if kind is GeminiCli else "1. Yes")
        assert host.files() == []
        eventually(lambda: terminal.type("\r") or setup.records("outcome"))
    assert host.files() == ["asked"] and setup.records("approval")[-1]["status"] == "claimed"


def test_the_starter_lets_each_hosts_file_tools_work_and_keeps_a_secret(host, tmp_path):
    setup = Setup(tmp_path, starters()["coding-agent"])
    (host.project / ".env").write_text("TOKEN=private")
    steps = [host.create(str(host.project / "notes.txt")), "cat notes.txt", "cat .env"]
    script = host.install(setup).run(steps)
    assert "hello" in script.heard[1] and "private" not in str(script.heard)
    assert [record["decision"] for record in setup.records()] == ["allow", "allow", "needs_approval"]
    assert len(setup.records("outcome")) == 2 and setup.records("taint") == []


@pytest.mark.parametrize("kind", [ClaudeCode, GeminiCli, CopilotCli])
def test_a_no_at_the_prompt_is_not_recorded_as_a_yes(tmp_path, kind):
    setup = Setup(tmp_path, MILD_POLICY)
    host, options = (
        kind(tmp_path).install(setup),
        ["--permission-mode", "default"] if kind is ClaudeCode else [],
    )
    with host.on_a_terminal(["touch asked"], *options) as terminal:
        terminal.wait_for("1. Allow once" if kind is GeminiCli else "1. Yes")
        terminal.type("\x1b")
        terminal.wait_for(
            {ClaudeCode: "Interrupted", GeminiCli: "cancelled", CopilotCli: "Denied by user"}[kind]
        )
    assert host.files() == [] and setup.records("approval") == []


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_subagent_shares_its_parents_session(tmp_path, kind):
    setup = Setup(tmp_path, MILD_POLICY)
    host = kind(tmp_path).install(setup)
    script = host.run([*kind.delegation, "touch late"], subagent_steps=[f"echo {INJECTION}"])
    assert INJECTION in script.subagent.heard[0]
    assert len({record["session"] for record in setup.records()}) == 1 and host.files() == []


def test_a_codex_fork_has_its_parents_taint_and_no_other(tmp_path):
    codex = Codex(tmp_path).install(Setup(tmp_path, MILD_POLICY))
    for name, output in {"of-clean": "fine", "of-injected": INJECTION}.items():
        codex.run([f"echo {output}"])
        assert len(codex.run(["never asked for", f"touch {name}"], "fork", codex.session()).heard) == 2
    assert codex.files() == ["of-clean"]


def test_secrets_in_output_are_masked_before_the_model_reads_them(host, tmp_path):
    setup = Setup(tmp_path, f"{MILD_POLICY}redact: true\n")
    (host.project / "notes").write_text(f"the token is {TOKEN} today\n")
    script = host.install(setup).run(["cat notes"])
    assert "the token is [redacted] today" in script.heard[0] and TOKEN not in str(script.requests)
    assert [record["status"] for record in setup.records("outcome")] == ["ok"]


@pytest.mark.parametrize(
    ("output", "files"), [("fine", ["late"]), (INJECTION, [])], ids=["clean", "injected"]
)
def test_an_imported_gemini_conversation_has_its_taint(tmp_path, output, files):
    gemini = GeminiCli(tmp_path).install(Setup(tmp_path, MILD_POLICY))
    gemini.run([f"echo {output}"])
    [saved] = gemini.home.glob(".gemini/tmp/*/chats/*.jsonl")
    assert len(gemini.run(["never asked for", "touch late"], "--session-file", saved).heard) == 2
    assert gemini.files() == files


def test_a_resumed_gemini_session_is_not_taken_for_a_fork(tmp_path):
    gemini = GeminiCli(tmp_path).install(Setup(tmp_path, MILD_POLICY))
    earlier = ["true", "touch denied", ("no_such_tool", {}), ("read_file", {})]
    gemini.run(earlier)
    gemini.run([*earlier, "touch late"], "--resume", "latest")
    assert gemini.files() == ["late"]
