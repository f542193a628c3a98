"""Ready-to-paste configuration for each way of connecting an agent."""

import json
import shlex
from typing import NamedTuple

from django.conf import settings

from custos.home import CLIENT_HOME

PLACEHOLDER = "YOUR_KEY"


class Snippet(NamedTuple):
    id: str
    title: str
    hint: str
    text: str


def snippets(key: str = "") -> list[Snippet]:
    url, key = settings.CUSTOS_PUBLIC_URL, key or PLACEHOLDER
    environment = {"CUSTOS_URL": url, "CUSTOS_KEY": key, "CUSTOS_HOME": CLIENT_HOME}
    return [
        Snippet(
            "sdk", "Python", "The function runs only if the call is allowed or approved.", _sdk(url, key)
        ),
        Snippet("curl", "curl", "Run the tool only if the answer’s decision is allow.", _curl(url, key)),
        Snippet(
            "proxy",
            "MCP proxy",
            "For your MCP client’s settings. Put the server’s own command after the two dashes.",
            _proxy(environment),
        ),
        Snippet(
            "hook",
            "Coding agents",
            "Gates Claude Code, Codex, Gemini CLI, Copilot CLI, OpenCode and Cursor on that machine.",
            f"CUSTOS_URL={shlex.quote(url)} CUSTOS_KEY={key} custos install",
        ),
    ]


def _sdk(url: str, key: str) -> str:
    return f"""\
from custos import Gate

def read_file(path):
    return f"(the text of {{path}})"

gate = Gate.connect(
    {json.dumps(url)},
    {json.dumps(key)},
)
args = {{"path": "/workspace/README.md"}}
# Without wait=0, a held call waits for a person.
r = gate.authorize("read_file", args, wait=0)
print(r.decision, r.reason)
if r:
    gate.finish(r, read_file(**r.args))"""


def _curl(url: str, key: str) -> str:
    return f"""\
curl {shlex.quote(f"{url}/api/v1/calls")} \\
  -H 'Authorization: Bearer {key}' \\
  -H 'Content-Type: application/json' \\
  -d '{{"tool": "read_file", "args": {{"path": "/workspace/README.md"}}}}'"""


def _proxy(environment: dict[str, str]) -> str:
    server = {"command": "custos", "args": ["proxy", "--", "YOUR_MCP_SERVER"], "env": environment}
    return json.dumps({"mcpServers": {"my-server": server}}, indent=2)
