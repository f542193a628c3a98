import json

import pytest

from custos.cli.check import main
from custos.errors import InvalidInput
from custos.policy.examples import starters
from tests.shell.helpers import CONTEXT


def test_check_says_what_a_line_does_and_which_part_was_the_reason(tmp_path, capsys):
    (tmp_path / "p.yaml").write_text(starters()["coding-agent"])
    call = {"tool": "Bash", "args": {"command": "npm test && cat prod.env"}, "context": CONTEXT}
    arguments = ["--policy", str(tmp_path / "p.yaml"), "--tool-calls", json.dumps(call)]
    main([*arguments, "--json"])
    [entry] = json.loads(capsys.readouterr().out)
    assert entry["explanation"] == [
        "The reason: `cat prod.env` reads /home/me/app/prod.env, which may hold secrets",
        "`npm test` runs the project's code (npm test)",
    ]
    assert "prod.env" not in entry["reason"]
    main(arguments)
    assert entry["explanation"][0] in capsys.readouterr().out


def claude_code(id, command, branch="work"):
    block = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}
    return {"cwd": "/app", "gitBranch": branch, "message": {"content": [{"type": "text"}, block]}}


def test_check_counts_what_a_policy_says_to_past_calls(tmp_path, capsys):
    first = [claude_code("1", "ls"), claude_code("2", "git push"), claude_code("3", "git push", "main")]
    patch = {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Add File: a"}
    transcripts = {
        "first.jsonl": [*first, {"message": {"content": "hello"}}, []],
        "app/resumed.jsonl": [*first, claude_code("4", "rm -rf /")],
        "rollout.jsonl": [
            {"type": "session_meta", "payload": {"cwd": "/app", "git": {"branch": "main"}}},
            {
                "payload": {
                    "type": "function_call",
                    "name": "exec_command",
                    "arguments": '{"cmd": "git push"}',
                }
            },
            {"payload": patch},
        ],
    }
    (tmp_path / "app").mkdir()
    for name, entries in transcripts.items():
        (tmp_path / name).write_text("\ufeff" + "".join(json.dumps(e) + "\r\n" for e in entries) + '{"half')
    main(["--transcripts", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == [
        "6 calls: 2 held (33.3%), 1 denied (16.7%)",
        "5 shell lines: 2 held (40.0%), 1 denied (20.0%)",
    ]
    assert lines[4].split()[:2] == ["2", "releases:"] and lines[5].strip() == "git 2"


def test_a_folder_without_transcripts_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="holds no tool calls"):
        main(["--transcripts", str(tmp_path)])
    with pytest.raises(InvalidInput, match="does not exist"):
        main(["--transcripts", str(tmp_path / "missing")])
