"""The coding agents that the hook serves, by the name that the command takes."""

from custos.hooks.hosts.base import Host
from custos.hooks.hosts.claude_code import ClaudeCode
from custos.hooks.hosts.codex import Codex
from custos.hooks.hosts.copilot_cli import CopilotCli
from custos.hooks.hosts.cursor import Cursor
from custos.hooks.hosts.gemini_cli import GeminiCli
from custos.hooks.hosts.opencode import OpenCode

HOSTS: dict[str, Host] = {
    host.name: host for host in (ClaudeCode(), Codex(), GeminiCli(), CopilotCli(), OpenCode(), Cursor())
}
