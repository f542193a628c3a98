"""Claude Code's hooks."""

from custos.hooks.events import Event, Kind, Reply
from custos.hooks.hosts.base import Env, Host, Json, present
from custos.hooks.settings import Command

#: Prompts from a person. The others are wake-ups and notifications, which a model or a tool wrote.
_PEOPLE = ("user", "sdk")
#: The modes in which an `ask` reaches a person. A mode that is not known may accept it by itself.
_ASKING_MODES = ("default", "acceptEdits", "plan", "auto", "bypassPermissions")
#: Their prompt is the tool's purpose, so an allow never answers it.
_DIALOGS = ("AskUserQuestion", "ExitPlanMode")
_NO_TOOL_FOLLOWS = ("Notification", "Stop", "SubagentStart", "SubagentStop", "SessionEnd", "PreCompact")


class ClaudeCode(Host):
    name, title, program = "claude-code", "Claude Code", "claude"
    folder, folder_variable, file = ".claude", "CLAUDE_CONFIG_DIR", "settings.json"
    has_system_messages = True
    kinds = {
        "PreToolUse": "before",
        "PreSkillShellCommand": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "SessionStart": "other",
        **dict.fromkeys(_NO_TOOL_FOLLOWS, "other"),
    }
    echoing_tools = r"Write|(Multi|Notebook)?Edit|Agent|Task\w*|Todo\w+|AskUserQuestion|ExitPlanMode|Skill"
    saved_output_paths = r"/tool-results\b|/tasks/[^/\s]*\.output\b"
    saved_output_tools = "BashOutput|TaskOutput"

    def kind(self, given: Json) -> Kind:
        is_fork = (given.get("hook_event_name"), given.get("source")) == ("SessionStart", "fork")
        return "fork" if is_fork else super().kind(given)

    def fields(self, given: Json, env: Env) -> Json:
        name, response = given["hook_event_name"], given.get("tool_response")
        failed, is_tool = name == "PostToolUseFailure", name != "PreSkillShellCommand"
        is_attended = env.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        return super().fields(given, env) | {
            # Copilot CLI reads a project's Claude Code settings too, and says `tool_result`.
            "output": given.get("error") if failed else given.get("tool_result", response),
            "failed": failed,
            "saved_output": response.get("persistedOutputPath") if isinstance(response, dict) else None,
            "prompt": given.get("prompt") if _is_from_a_person(given) else None,
            "prompt_id": given.get("prompt_id"),
            "workspace": env.get("CLAUDE_PROJECT_DIR") or given.get("cwd"),
            "can_ask": is_tool and is_attended and given.get("permission_mode") in _ASKING_MODES,
            "is_tool": is_tool,
        }

    def write(self, event: Event, reply: Reply) -> Json:
        specific = present(
            {
                "permissionDecision": self.decision(event, reply),
                "permissionDecisionReason": reply.reason or None,
                "updatedInput": reply.args,
                "updatedToolOutput": reply.output,
                "additionalContext": reply.for_model or None,
            }
        )
        return present(
            {
                "hookSpecificOutput": {"hookEventName": event.name, **specific} if specific else None,
                "systemMessage": reply.for_developer or None,
            }
        )

    def decision(self, event: Event, reply: Reply) -> str | None:
        leaves_sandbox = event.args.get("dangerouslyDisableSandbox")
        keeps_prompt = event.tool in _DIALOGS or event.permission_mode == "plan" or leaves_sandbox
        return (
            None
            if reply.decision == "pass" or (reply.decision == "allow" and keeps_prompt)
            else reply.decision
        )

    def settings(self, command: Command) -> Json:
        hook = {"type": "command", "command": command.line, "timeout": command.timeout}
        # By default, the host runs the tool when its hook is missing, crashes or times out.
        blocking = {**hook, "onFailure": "block"}
        if command.url:
            blocking["statusMessage"] = f"Asking Custos (held calls wait at {command.url})"
        return {
            "hooks": {
                name: [{"hooks": [blocking if kind == "before" else hook]}]
                for name, kind in self.kinds.items()
                if name not in _NO_TOOL_FOLLOWS
            }
        }


def _is_from_a_person(given: Json) -> bool:
    if given.get("agent_id"):
        return False
    # Versions that name no source wrap their own prompts in a tag.
    source = given.get("source")
    return source in _PEOPLE if source else not str(given.get("prompt")).lstrip().startswith("<")
