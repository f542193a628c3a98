"""`custos install` and `custos uninstall`, in a scratch HOME."""

import io
import json
import subprocess
import sys
import tomllib

import pytest

from custos.cli import install, uninstall
from custos.errors import InvalidInput, Unauthorized
from custos.hooks import jsonc
from custos.hooks.hosts import HOSTS
from tests.hook.support import POLICY

THEIRS = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint"}]}'
SETTINGS = [
    "",
    "{}",
    "{ }\n",
    '{"model":"x"}',
    '\ufeff{\r\n\t"env": {"A": "é // no comment", "B": 1.10} // why\r\n}\r\n',
    '// top\n{\n    /* block */\n    "a": [1, 2,],\n}\n// end',
    "{\n  // only a comment\n}\n",
    '{"hooks": {}}',
    '{\n  "hooks": {\n    "PreToolUse": [],\n    "Stop": [ ]\n  }\n}\n',
    '{\n  "hooks": {\n    "PreToolUse": [\n      ' + THEIRS + ' // mine\n    ]\n  },\n  "z": null\n}\n',
]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("CUSTOS_HOME", "CUSTOS_URL", "CUSTOS_KEY", "XDG_CONFIG_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(name, "")
    for host in HOSTS.values():
        monkeypatch.delenv(host.folder_variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def files_of(home):
    files = (path for path in home.rglob("*") if path.is_file() and ".custos-client" not in path.parts)
    return {path: path.read_bytes() for path in files}


def run_installed_hook(home, **args):
    [entry] = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash", "tool_input": args}
    env = {"PATH": "/usr/bin:/bin", "HOME": str(home)}
    return subprocess.run(
        entry["command"], shell=True, env=env, input=json.dumps(event), capture_output=True, text=True
    )


@pytest.mark.parametrize("text", SETTINGS)
def test_installing_keeps_every_byte_and_uninstalling_restores_the_file(home, text):
    path = write(home / ".claude/settings.json", text)
    assert install.main(["--yes"]) == 0
    installed = path.read_bytes().decode()
    rest = iter(installed)
    assert all(character in rest for character in text)
    assert jsonc.loads(installed)["hooks"]["PreToolUse"][-1]["hooks"][0]["onFailure"] == "block"
    assert install.main(["--yes"]) == 0 and path.read_bytes().decode() == installed
    assert uninstall.main(["--yes"]) == 0 and path.read_bytes().decode() == text


def test_only_the_hosts_that_are_found_are_changed(home, capsys):
    (home / ".gemini").mkdir()
    write(home / "codex", "").chmod(0o755)
    install.main(["--yes"])
    assert "Custos gates Codex, Gemini CLI." in capsys.readouterr().out
    assert not (home / ".claude").exists()


def test_uninstalling_removes_the_files_that_installing_made(home):
    install.main([*HOSTS, "--yes"])
    assert len(files_of(home)) == len(HOSTS) + 1
    uninstall.main(["--yes"])
    assert files_of(home) == {} and (home / ".custos-client/policy.yaml").exists()


def test_what_the_user_changed_since_installing_stays(home):
    install.main(["claude-code", "--yes"])
    path = home / ".claude/settings.json"
    settings = json.loads(path.read_text())
    settings["hooks"]["PreToolUse"].append(json.loads(THEIRS))
    path.write_text(json.dumps({**settings, "model": "x"}))
    uninstall.main(["--yes"])
    assert json.loads(path.read_text()) == {"hooks": {"PreToolUse": [json.loads(THEIRS)]}, "model": "x"}


def test_the_released_settings_are_replaced(home):
    old = {"matcher": "*", "hooks": [{"type": "command", "command": "python -P -m custos hook claude-code"}]}
    path = write(home / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [old]}}))
    install.main(["--yes"])
    [group] = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert "client.py" in group["hooks"][0]["command"]


@pytest.mark.parametrize(
    "text", ['model = "x" # mine', '# mine\r\n[hooks.state."theirs"]\r\ntrusted_hash = "a"\r\n']
)
def test_codex_trusts_the_hook_until_it_is_removed(home, text):
    config = write(home / ".codex/config.toml", text)
    install.main(["--yes"])
    install.main(["--yes", "--wait", "60"])
    assert sum("hooks.json" in key for key in tomllib.loads(config.read_text())["hooks"]["state"]) == 4
    uninstall.main(["--yes"])
    assert files_of(home) == {config: text.encode()}


def test_a_linked_file_stays_linked_and_keeps_its_mode(home):
    (real := write(home / "dotfiles/claude.json", "{}")).chmod(0o644)
    (home / ".claude").mkdir()
    (link := home / ".claude/settings.json").symlink_to(real)
    install.main(["--yes"])
    assert link.is_symlink() and "client.py" in real.read_text() and real.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1',
        '{"a": 1 "b": 2}',
        "[]",
        '{"hooks": []}',
        '{"hooks": {"PreToolUse": {}}}',
        '{"disableAllHooks": true}',
    ],
)
def test_settings_that_cannot_take_the_hook_are_named_and_nothing_changes(home, text):
    path = write(home / ".claude/settings.json", text)
    with pytest.raises(InvalidInput, match="settings.json can't be changed"):
        install.main(["cursor", "claude-code", "--yes"])
    assert files_of(home) == {path: text.encode()} and not (home / ".custos-client").exists()


def test_the_change_is_shown_and_not_made_without_a_yes(home, capsys, monkeypatch):
    path = write(home / ".claude/settings.json", '{\n  "env": {"TOKEN": "private"},\n  "a": 1\n}')
    before = files_of(home)
    assert install.main(["--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert f"+++ {path}" in shown and "PreToolUse" in shown and "private" not in shown
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    with pytest.raises(InvalidInput, match="add --yes"):
        install.main([])
    assert files_of(home) == before and not (home / ".custos-client").exists()


def test_without_a_server_the_starter_decides_and_an_edited_copy_stays(home):
    install.main(["claude-code", "--yes"])
    assert '"deny"' in run_installed_hook(home, command="rm -rf ~").stdout
    assert '"decision"' in (home / ".custos-client/ledger.jsonl").read_text()
    write(home / ".custos-client/policy.yaml", POLICY)
    install.main(["claude-code", "--yes"])
    assert "not that one" in run_installed_hook(home, command="touch denied").stdout


def test_with_a_server_the_key_is_checked_and_kept_out_of_the_settings(home, instance, monkeypatch):
    monkeypatch.setenv("CUSTOS_URL", instance.url)
    monkeypatch.setenv("CUSTOS_KEY", "wrong")
    with pytest.raises(Unauthorized):
        install.main(["claude-code", "--yes"])
    assert files_of(home) == {}
    monkeypatch.setenv("CUSTOS_KEY", key := instance.agent(POLICY))
    install.main(["claude-code", "--yes"])
    assert key not in (home / ".claude/settings.json").read_text()
    assert "not that one" in run_installed_hook(home, command="touch denied").stdout
    monkeypatch.delenv("CUSTOS_URL"), monkeypatch.delenv("CUSTOS_KEY")
    with pytest.raises(InvalidInput, match="uses a server"):
        install.main(["--yes"])
    uninstall.main(["--yes"])
    assert not (home / ".custos-client/agent.key").exists()
