import fcntl
import json
import subprocess
import sys

from custos.hooks import client
from tests.support.instance import CUSTOS

CLIENT = [sys.executable, "-I", "-S", client.__file__]
TOKEN = "ghp_" + "a1" * 18
POLICY = """
version: 1
id: hook
default: allow
tools:
  WebFetch: {risk: low}
  mcp__web__*: {risk: low}
  mcp__crm__find: {risk: low, output: trusted}
  mcp__mail__send: {risk: high, targets: [to], output: trusted}
  Bash: {risk: high}
  "*": {risk: low, output: trusted}
rules:
  - {id: "no", when: {args.command: {contains: denied}}, decision: deny, reason: not that one}
  - {id: ask, when: {args.command: {contains: held}}, decision: needs_approval}
  - {id: fix, when: {args.command: touch typo}, decision: transform, set: {args.command: touch fixed}}
  - id: mine
    when: {args.command: {contains: asked}}
    decision: needs_approval
    approval: {by: user}
    reason: it is yours to decide
  - {id: move, when: {tool: Delete}, decision: redirect, to: Trash}
"""


#: Shell output is untrusted, and only a finding stops the next command.
MILD_POLICY = POLICY.replace(
    "  Bash: {risk: high}", "  Bash: &shell {risk: low}\n  bash: *shell\n  run_shell_command: *shell"
)


class Hook:
    """Runs the hook without a helper, or with `resident` the printed command, as Claude Code would."""

    def __init__(self, setup, *options, host="claude-code", resident=False):
        self.setup, self.session = setup, "s1"
        self.command = [
            *(CLIENT if resident else [*CUSTOS, "hook", "--no-helper"]),
            host,
            *setup.options,
            *options,
        ]
        for name in [name for name in setup.env if name.startswith("CLAUDE")]:
            del setup.env[name]
        setup.env["HOME"] = str(setup.folder / "home")

    def event(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.session, "cwd": str(self.setup.folder)}
        return json.dumps(
            {**event, "tool_use_id": "toolu_1", "permission_mode": "default", **fields}
        ).encode()

    def run(self, data):
        return subprocess.run(self.command, env=self.setup.env, input=data, capture_output=True)

    def start(self, tool, **args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(self.command, env=self.setup.env, **pipes)
        process.stdin.write(self.event("PreToolUse", tool_name=tool, tool_input=args))
        process.stdin.close()
        return process

    def before(self, tool, **args):
        """What the hook answers. Empty when it leaves the call alone."""
        return answer_of(self.start(tool, **args))

    def after(self, tool, output, **args):
        return self.run(self.event("PostToolUse", tool_name=tool, tool_input=args, tool_response=output))

    def reply(self, event):
        """The last JSON line that the hook prints for an event of any host."""
        done = self.run(event if isinstance(event, bytes) else json.dumps(event).encode())
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1]) if done.stdout else {}

    def use(self, tool, output, **args):
        assert self.before(tool, **args) == {}
        assert self.after(tool, output, **args).returncode == 0

    def prompt(self, text, **fields):
        done = self.run(self.event("UserPromptSubmit", prompt=text, **fields))
        assert (done.returncode, done.stdout) == (0, b"")


def answer_of(process):
    with process:
        output = process.stdout.read()
        assert process.wait() == 0, process.stderr.read()
    return json.loads(output)["hookSpecificOutput"] if output else {}


def is_denied(answer):
    return answer.get("permissionDecision") == "deny"


def stop_helpers(folder):
    """End the helpers of each CUSTOS_HOME in `folder` by removing their sockets, and wait for that."""
    for path in folder.rglob("*.sock.lock"):
        path.with_suffix("").unlink(missing_ok=True)
        with open(path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
