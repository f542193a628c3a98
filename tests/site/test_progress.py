"""Long commands count on a terminal, and are silent in a pipe."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from custos.cli import progress
from tests.support.instance import Instance

#: The `custos` command, for which every run is a long one.
IMPATIENT = """
import sys
from custos.cli import main, progress
progress.QUIET_SECONDS = progress.REDRAW_SECONDS = 0
sys.exit(main.main())
"""
USE = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Instance(tmp_path_factory.mktemp("progress")) as running:
        event = {"type": "assistant", "message": {"role": "assistant", "content": [USE]}}
        (running.folder / "past.jsonl").write_text(json.dumps(event) + "\n")
        yield running


def run(server, line, stderr):
    server.user("auditor")  # So that there is a new record to archive.
    command = [sys.executable, "-P", "-c", IMPATIENT, *line.split()]
    streams = {"stdout": subprocess.DEVNULL, "stderr": stderr}
    return subprocess.Popen(command, env=server.env, cwd=server.folder, **streams)


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("verify", b"records read"),
        ("export out", b"records read"),
        ("backup - --unencrypted", b"bytes written"),
        ("check --transcripts past.jsonl", b"1 of 1 transcripts"),
        ("archive old --before 0s", b"records archived"),
    ],
    ids=["verify", "export", "backup", "check", "archive"],
)
def test_progress_is_shown_only_on_a_terminal(server, line, count):
    with run(server, line, subprocess.PIPE) as piped:
        said = piped.stderr.read()
    assert piped.returncode == 0 and count not in said and b"\r" not in said

    screen, terminal = pty.openpty()
    with run(server, line, terminal) as watched, open(screen, "rb", buffering=0) as reader:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := reader.read(4096):
                shown += chunk
    assert watched.returncode == 0 and count in shown
    assert shown.rpartition(count + b"\x1b[K\r")[2].startswith(b"\x1b[K"), "the line is cleared at the end"


def test_a_pass_says_how_many_there_are(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    with progress.progress_line(passes=2) as show:
        for done in 9, 5, 1:
            show(done)
    assert re.findall(r"pass (\d of \d)", capsys.readouterr().err) == ["1 of 2", "2 of 2", "3 of 3"]
