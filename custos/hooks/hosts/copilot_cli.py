"""GitHub Copilot CLI's hooks."""

import re

from custos.errors import InvalidInput
from custos.hooks.events import Event, Kind, Reply
from custos.hooks.hosts.base import Env, Host, Json, as_object, present, transcript_lines
from custos.hooks.settings import Command


class CopilotCli(Host):
    name, title, program = "copilot-cli", "Copilot CLI", "copilot"
    folder, folder_variable, file, owns_file = ".copilot", "COPILOT_HOME", "hooks/custos.json", True
    kinds = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "userPromptSubmitted": "prompt",
    }
    echoing_tools = (
        r"create|edit|apply_patch|task|\w+_agents?|ask_user|update_todo|report_intent|\w*sql|skill"
    )
    saved_output_paths = "copilot-tool-output"
    saved_output_tools = "read_bash"

    def kind(self, given: Json) -> Kind:
        """Its events carry no name, so their fields tell them apart."""
        if "toolName" in given:
            return "after" if "toolResult" in given or "error" in given else "before"
        if "prompt" in given:
            return "prompt"
        raise InvalidInput(f"expected one of {self.title}'s hook events")

    def fields(self, given: Json, env: Env) -> Json:
        return {
            "session": given.get("sessionId"),
            "tool": given.get("toolName"),
            "args": as_object(given.get("toolArgs")),
            "output": given.get("toolResult", given.get("error")),
            "failed": "error" in given,
            "parent": given.get("parentAgentId"),
            "prompt": None if given.get("parentAgentId") else given.get("prompt"),
            "cwd": given.get("cwd"),
            "workspace": env.get("COPILOT_PROJECT_DIR") or given.get("cwd"),
            "can_ask": True,
        }

    def copied_ids(self, event: Event, env: Env) -> set[str]:
        """A fork's log says `Forked from "NAME" (ID) as "NAME" (ID).`"""
        log = self.settings_folder(env) / "session-state" / event.session / "events.jsonl"
        messages = (
            record["data"].get("message", "") for record in transcript_lines(log, b'"infoType":"fork"')
        )
        origins = "".join(message for message in messages if message.startswith("Forked from"))
        return set(re.findall(r"\(([0-9a-f-]{36})\) as ", origins))

    def write(self, event: Event, reply: Reply) -> Json:
        return present(
            {
                "permissionDecision": None if reply.decision == "pass" else reply.decision,
                "permissionDecisionReason": reply.reason or None,
                "modifiedArgs": reply.args,
                "modifiedResult": reply.output,
                "additionalContext": reply.for_model or None,
            }
        )

    def progress(self, text: str) -> Json:
        return {"type": "progress", "message": text}

    def failure(self, text: str) -> Json:
        return {"permissionDecision": "deny", "permissionDecisionReason": text}

    def settings(self, command: Command) -> Json:
        hook = {"type": "command", "bash": command.line, "timeoutSec": command.timeout}
        return {"version": 1, "hooks": {name: [hook] for name in self.kinds}}
