"""Codex's hooks, which follow Claude Code's. Codex takes `ask` for a failure, and runs only trusted hooks."""

import hashlib
import json
import re
import tomllib
from pathlib import Path

from custos.errors import InvalidInput
from custos.hooks import jsonc
from custos.hooks.events import Event, Reply
from custos.hooks.hosts.base import Env, Json
from custos.hooks.hosts.claude_code import ClaudeCode
from custos.hooks.masking import as_text
from custos.hooks.settings import runs_the_hook


class Codex(ClaudeCode):
    name, title, program = "codex", "Codex", "codex"
    folder, folder_variable, file = ".codex", "CODEX_HOME", "hooks.json"
    kinds = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "UserPromptSubmit": "prompt",
        "SessionStart": "other",
    }
    echoing_tools = r"apply_patch|update_plan|\w*_agents?|collaboration\w+|send_input|request_user_input"
    saved_output_paths = saved_output_tools = ""

    def fields(self, given: Json, env: Env) -> Json:
        # A command's `cwd` is the model's choice, so only a prompt's says where the project is.
        workspace = given.get("cwd") if given["hook_event_name"] == "UserPromptSubmit" else None
        return super().fields(given, env) | {"workspace": workspace, "can_ask": False}

    def write(self, event: Event, reply: Reply) -> Json:
        if reply.output is None:
            return super().write(event, reply)
        # The reason for a block is the only thing that Codex puts in the output's place.
        told = super().write(event, Reply(for_model=reply.for_model, for_developer=reply.for_developer))
        return told | {"decision": "block", "reason": as_text(reply.output)}

    def decision(self, event: Event, reply: Reply) -> str | None:
        """Codex takes `allow` with new arguments only, and still applies its own approvals."""
        if reply.decision == "deny":
            return "deny"
        return None if reply.args is None else "allow"

    def settings_files(self, env: Env) -> list[Path]:
        return [self.settings_path(env), self.settings_folder(env) / "config.toml"]

    def other_files(self, path: Path, before: str, after: str) -> dict[Path, str]:
        """Trust the hook's entries in config.toml. `codex exec` skips untrusted ones without a word."""
        config = path.with_name("config.toml")
        text = jsonc.read_text(config)
        old, new = _trust(path, before), _trust(path, after)
        if old == new and all(digest in text for digest in new.values()):
            return {}
        for key in reversed(old | new):
            table = rf"\[hooks\.state\.{re.escape(key)}\]\r?\n(?:\w+ *=.*\n?)*"
            text = re.sub(rf"\n{table}\Z|(?<![^\n])\n{table}|(?m:^){table}", "", text)
        text += "".join(f'\n[hooks.state.{key}]\ntrusted_hash = "{digest}"\n' for key, digest in new.items())
        try:
            tomllib.loads(text.removeprefix("\ufeff"))
        except tomllib.TOMLDecodeError as problem:
            raise InvalidInput(f"the hook can't be marked as trusted in {config}: {problem}") from None
        return {config: text}


def _trust(path: Path, text: str) -> dict[str, str]:
    """Return the hash by which Codex trusts each of our entries in a hooks.json, by its quoted key."""
    trust = {}
    for event, groups in jsonc.loads(text or "{}").get("hooks", {}).items():
        label = re.sub(r"\B[A-Z]", r"_\g<0>", event).lower()
        for index, group in enumerate(groups):
            for place, hook in enumerate(group.get("hooks", [])):
                if runs_the_hook(hook.get("command", "")):
                    identity = {"event_name": label, "hooks": [{**hook, "async": False}]}
                    data = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
                    key = json.dumps(
                        f"{path.parent.resolve() / path.name}:{label}:{index}:{place}", ensure_ascii=False
                    )
                    trust[key] = f"sha256:{hashlib.sha256(data.encode()).hexdigest()}"
    return trust
