"""OpenCode has plugins and no hook commands, so opencode.js runs the hook. Its events use our own names."""

import json
from pathlib import Path

import msgspec

from custos.hooks.events import Event, Reply
from custos.hooks.hosts.base import Env, Host, Json
from custos.hooks.settings import Command


class OpenCode(Host):
    name, title, program = "opencode", "OpenCode", "opencode"
    folder, file, owns_file = ".config/opencode", "plugins/custos.js", True
    kinds = {"before": "before", "after": "after", "prompt": "prompt", "fork": "fork"}
    echoing_tools = r"write|(multi)?edit|(apply_)?patch|task|todo\w+|question|skill"
    saved_output_paths = r"/tool-output\b"

    def fields(self, given: Json, env: Env) -> Json:
        return super().fields(given, env) | {name: given.get(name) for name in ("workspace", "failed")}

    def write(self, event: Event, reply: Reply) -> Json:
        return msgspec.structs.asdict(reply)

    def progress(self, text: str) -> Json:
        return {"progress": text}

    def settings_text(self, command: Command) -> str:
        plugin = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
        return plugin.replace('["COMMAND"]', json.dumps(list(command.words)))

    def settings_folder(self, env: Env) -> Path:
        return (
            Path(env["XDG_CONFIG_HOME"], "opencode")
            if env.get("XDG_CONFIG_HOME")
            else super().settings_folder(env)
        )
