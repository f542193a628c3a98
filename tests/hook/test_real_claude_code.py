"""Claude Code itself, from npm, with a scripted model on loopback."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from custos.policy import starters
from tests.hook.support import POLICY, Hook, is_denied
from tests.mcp.node import node, npm_install
from tests.mcp.support import INJECTION, Setup


def claude_code():
    packages = npm_install("claude-code", "@anthropic-ai/claude-code@2.1.358")
    return next(packages.glob("@anthropic-ai/claude-code-*/claude"))


@contextmanager
def scripted_model(commands, results):
    """Asks for each Bash command, or (tool, input), in turn, and puts what it hears back in `results`."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            blocks = [b for m in asked["messages"] if isinstance(m["content"], list) for b in m["content"]]
            heard = [str(block["content"]) for block in blocks if block["type"] == "tool_result"]
            results.extend(heard[len(results) :])
            block, delta, stop = (
                {"type": "text", "text": ""},
                {"type": "text_delta", "text": "Done"},
                "end_turn",
            )
            if asked.get("tools") and len(heard) < len(commands):
                tool, args = (
                    step if isinstance(step := commands[len(heard)], tuple) else ("Bash", {"command": step})
                )
                block, stop = (
                    {"type": "tool_use", "id": f"toolu_{len(heard)}", "name": tool, "input": {}},
                    "tool_use",
                )
                delta = {
                    "type": "input_json_delta",
                    "partial_json": json.dumps(args),
                }
            usage = {"input_tokens": 1, "output_tokens": 1}
            message = {"id": f"msg_{len(heard)}", "role": "assistant", "model": asked["model"], "content": []}
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for kind, fields in {
                "message_start": {"message": {"type": "message", "usage": usage, **message}},
                "content_block_start": {"index": 0, "content_block": block},
                "content_block_delta": {"index": 0, "delta": delta},
                "content_block_stop": {"index": 0},
                "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
                "message_stop": {},
            }.items():
                self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_claude(setup, commands, prompt="Go", edit_settings=str, options=()):
    """The tool results that the model heard, the files left in the project, and the session's id."""
    home, project, results = setup.folder / "claude-home", setup.folder / "project", []
    (home / ".claude").mkdir(parents=True)
    project.mkdir(exist_ok=True)
    settings = Hook(setup, "--print-settings").run(b"").stdout.decode()
    (home / ".claude" / "settings.json").write_text(edit_settings(settings))
    quiet = (
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
    )
    env = {name: setup.env[name] for name in ("PATH", "PYTHONPATH", "CUSTOS_KEY") if name in setup.env}
    with scripted_model(commands, results) as url:
        env.update(
            dict.fromkeys(quiet, "1"),
            HOME=str(home),
            TMPDIR=str(home),
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_API_KEY="dummy",
        )
        words = [
            claude_code(),
            "-p",
            prompt,
            "--permission-mode",
            "default",
            "--allowedTools",
            "Bash,Read,Write,mcp__files",
            *options,
            "--output-format",
            "json",
        ]
        done = subprocess.run(
            words, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=200
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return results, sorted(os.listdir(project)), json.loads(done.stdout)["session_id"]


def test_denied_rewritten_and_approved_calls(tmp_path, instance):
    setup = Setup(tmp_path, POLICY.replace("Bash: {risk: high}", "Bash: {risk: low}"), instance)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_claude, setup, ["touch held", "touch denied", "touch typo", "false"])
        claude_code()  # The wait for a card must not count the first download.
        setup.vote("approve", args={"command": "touch held-and-edited"})
        results, files, _ = running.result()
    assert files == ["fixed", "held-and-edited"] and "not that one" in results[1]
    assert [record["status"] for record in setup.records("outcome")] == ["ok", "ok", "error"]


def test_an_injection_in_output_stops_the_next_call(tmp_path):
    setup = Setup(tmp_path, POLICY.replace("Bash: {risk: high}", "Bash: {risk: low}"))
    results, files, _ = run_claude(setup, ["touch first", f"echo {INJECTION}", "touch second"])
    assert files == ["first"] and "Custos denied" in results[2]


def test_the_prompt_vouches(tmp_path):
    hook = Hook(Setup(tmp_path, POLICY))
    _, _, hook.session = run_claude(hook.setup, ["true"], prompt="Write to ana@example.com")
    assert [is_denied(hook.before("mcp__mail__send", to=f"{to}@example.com")) for to in ("ana", "eve")] == [
        False,
        True,
    ]


def test_a_hook_that_cannot_start_blocks(tmp_path):
    def broken(settings):
        return settings.replace("-m custos", "-m uninstalled")

    results, files, _ = run_claude(Setup(tmp_path, POLICY), ["touch a"], edit_settings=broken)
    assert (len(results), files) == (1, [])


def test_an_mcp_server_behind_the_proxy(tmp_path):
    (proxied := tmp_path / "proxied").mkdir()
    setup = Setup(proxied)
    command, *arguments = setup.proxy("--", *node("server-filesystem", tmp_path))
    files = {"command": command, "args": arguments, "env": {"CUSTOS_HOME": setup.env["CUSTOS_HOME"]}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"files": files}}))
    calls = [
        ("mcp__files__create_directory", {"path": str(tmp_path / "project" / "a")}),
        ("mcp__files__move_file", {"source": "a", "destination": "b"}),
    ]
    results, left, _ = run_claude(Setup(tmp_path), calls, options=["--mcp-config", tmp_path / "mcp.json"])
    assert left == ["a"] and "it is secret" in results[1]
    assert [record["decision"] for record in setup.records()] == ["allow", "deny"]


def test_the_coding_starter_lets_everyday_work_run(tmp_path):
    setup = Setup(tmp_path, starters()["coding-agent"])
    notes = str(tmp_path / "project" / "notes.txt")
    calls = [
        ("Write", {"file_path": notes, "content": "hello"}),
        ("Read", {"file_path": notes}),
        "git status",
    ]
    results, files, _ = run_claude(setup, calls)
    assert files == ["notes.txt"] and "hello" in results[1]
    assert [record["decision"] for record in setup.records()] == ["allow"] * 3
