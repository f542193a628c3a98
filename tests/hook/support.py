import json
import subprocess

from tests.support.instance import CUSTOS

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
  - {id: "no", when: {tool: Bash, args.command: {contains: denied}}, decision: deny, reason: not that one}
  - {id: ask, when: {tool: Bash, args.command: {contains: held}}, decision: needs_approval}
  - {id: fix, when: {args.command: touch typo}, decision: transform, set: {args.command: touch fixed}}
  - {id: move, when: {tool: Delete}, decision: redirect, to: Trash}
"""


class Hook:
    """Runs `custos hook claude-code` as Claude Code would."""

    def __init__(self, setup, *options):
        self.setup, self.session = setup, "s1"
        self.command = [*CUSTOS, "hook", "claude-code", *setup.options, *options]

    def event(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.session, "cwd": str(self.setup.folder)}
        return json.dumps({**event, "tool_use_id": "toolu_1", **fields}).encode()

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

    def after(self, tool, output):
        return self.run(self.event("PostToolUse", tool_name=tool, tool_response=output))

    def use(self, tool, output, **args):
        assert self.before(tool, **args) == {}
        assert self.after(tool, output).returncode == 0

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
