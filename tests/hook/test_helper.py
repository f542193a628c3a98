"""The resident helper and its client."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

import custos
from custos.hooks import helper
from tests.hook.support import POLICY, Hook, is_denied
from tests.mcp.support import INJECTION
from tests.support.instance import eventually


def started(hook):
    """Have the hook start its helper, and return the helper's process id."""
    hook.prompt("Go")
    [lock] = hook.setup.folder.rglob("*.sock.lock")
    return int(lock.read_text())


def test_one_private_helper_starts_by_itself_and_serves_calls_side_by_side(hook):
    pid = started(hook)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda word: hook.before("Read", command=f"touch {word}"), ["a", "denied"] * 4)
    assert list(map(is_denied, answers)) == [False, True] * 4
    assert started(hook) == pid and len(hook.setup.records()) == 8
    assert (hook.setup.folder / "client-home/helpers").stat().st_mode & 0o777 == 0o700
    if sys.platform == "linux":  # Only a helper that has judged a call has the ledger open.
        assert "ledger.jsonl" in {path.resolve().name for path in Path(f"/proc/{pid}/fd").iterdir()}


def test_a_changed_policy_or_import_applies_to_the_next_call(hook):
    policy, base = hook.setup.folder / "policy.yaml", hook.setup.folder / "base.yaml"
    started(hook)
    assert hook.before("Read", command="touch a") == {}
    base.write_text(POLICY.replace("contains: denied", "contains: touch"))
    policy.write_text('{version: 1, id: top, default: allow, rules: [{"@import": base.yaml}]}')
    assert is_denied(hook.before("Read", command="touch a"))
    base.write_text(POLICY.replace("contains: denied", "contains: other"))
    assert hook.before("Read", command="touch a") == {}
    base.write_text("rules: [")
    assert hook.run(hook.event("PreToolUse", tool_name="Read")).returncode == 2


def test_a_removed_ledger_is_not_written_to(hook):
    started(hook)
    hook.before("Read")
    for path in (hook.setup.folder / "client-home").glob("ledger.*"):
        path.unlink()
    done = hook.run(hook.event("PreToolUse", tool_name="Glob"))
    assert done.returncode == 2 or [record["tool"] for record in hook.setup.records()] == ["Glob"]


def test_each_call_uses_its_own_key(remote):
    hook = Hook(remote, resident=True)
    started(hook)
    assert hook.before("Read") == {}
    for key in ("wrong", ""):
        remote.env["CUSTOS_KEY"] = key
        assert hook.run(hook.event("PreToolUse", tool_name="Read")).returncode == 2


def test_a_helper_that_dies_blocks_its_call_and_is_replaced(remote):
    hook = Hook(remote, resident=True)
    pid = started(hook)
    with hook.start("Bash", command="touch held") as waiting:
        eventually(remote.cards)
        os.kill(pid, signal.SIGKILL)
        assert (waiting.wait(), waiting.stdout.read()) == (2, b"") and b"no reply" in waiting.stderr.read()
    assert is_denied(hook.before("Bash", command="touch denied"))
    assert started(hook) != pid


def test_output_is_scanned_though_the_helper_dies_as_it_arrives(hook):
    pid = started(hook)
    hook.before("WebFetch")
    event = hook.event("PostToolUse", tool_name="WebFetch", tool_response=" " * 2**20 + INJECTION)
    with subprocess.Popen(hook.command, env=hook.setup.env, stdin=PIPE, stdout=PIPE) as process:
        process.stdin.write(event)  # This overfills the pipe, so it returns only after the helper's greeting.
        os.kill(pid, signal.SIGKILL)
        assert b"Custos found" in process.communicate()[0] and process.returncode == 0
    assert is_denied(hook.before("Bash", command="ls"))


def test_the_command_of_older_settings_uses_the_helper(hook):
    hook.command = [sys.executable, "-P", "-m", "custos", "hook", "claude-code", *hook.setup.options]
    started(hook)
    hook.command.insert(1, "-Ximporttime")
    done = hook.run(hook.event("PreToolUse", tool_name="Bash", tool_input={"command": "touch denied"}))
    assert b"not that one" in done.stdout and b"custos.gate" not in done.stderr
    hook.command += ["--wait", "soon"]
    done = hook.run(hook.event("PreToolUse", tool_name="Read"))
    assert done.returncode == 2 and b"argument --wait" in done.stderr


@pytest.mark.parametrize("cause", ["idleness", "new code"])
def test_a_helper_ends(tmp_path, monkeypatch, cause):
    code = shutil.copy(custos.__file__, tmp_path)
    monkeypatch.setattr(custos, "__file__", code)
    monkeypatch.setattr(helper.gc, "freeze", lambda: None)
    monkeypatch.chdir(tmp_path)
    listener = socket.create_server("helper.sock", family=socket.AF_UNIX)
    lock = os.open("lock", os.O_CREAT)

    def greeting():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("helper.sock")
            return connection.recv(1)

    with ThreadPoolExecutor() as pool:
        serving = pool.submit(helper.serve, listener, lock, 0.1 if cause == "idleness" else 60)
        if cause == "new code":
            assert greeting() == b"R"
            os.unlink(code)
            Path(code).write_text("")
            assert greeting() == b""
        serving.result(30)
    assert not (tmp_path / "helper.sock").exists()
