"""Cursor's hooks. Cursor runs the tool on `ask`, so nobody is asked there."""

from custos.hooks.events import Event, Reply
from custos.hooks.hosts.base import Env, Host, Json, as_object, present
from custos.hooks.settings import Command


class Cursor(Host):
    name, title, program = "cursor", "Cursor", "cursor-agent"
    folder, file = ".cursor", "hooks.json"
    kinds = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "beforeSubmitPrompt": "prompt",
        "sessionStart": "other",
    }
    echoing_tools = r"Write|StrReplace|Edit\w*|Task|Todo\w+"
    saved_output_paths = r"/agent-tools\b|/terminals/"

    def fields(self, given: Json, env: Env) -> Json:
        roots = given.get("workspace_roots")
        workspace = roots[0] if isinstance(roots, list) and roots else None
        return super().fields(given, env) | {
            "session": given.get("conversation_id"),
            "args": as_object(given.get("tool_input")),
            "output": given.get("tool_output", given.get("error_message")),
            "failed": given["hook_event_name"] == "postToolUseFailure",
            "cwd": given.get("cwd") or workspace,
            "workspace": workspace,
        }

    def can_replace_output(self, event: Event) -> bool:
        is_object = isinstance(event.output, dict) or str(event.output).startswith("{")
        return event.tool.startswith("MCP:") and is_object and not event.failed

    def write(self, event: Event, reply: Reply) -> Json:
        if event.kind == "prompt":
            return {"continue": True}
        if event.kind != "before":
            output = None if reply.output is None else as_object(reply.output)
            return present({"additional_context": reply.for_model or None, "updated_mcp_tool_output": output})
        if reply.decision == "deny":
            return {"permission": "deny", "user_message": reply.reason, "agent_message": reply.reason}
        # Under `failClosed`, to print nothing is to fail.
        return present({"permission": "allow", "updated_input": reply.args})

    def settings(self, command: Command) -> Json:
        hook = {"command": command.line, "timeout": command.timeout}
        hooks = {
            name: [{**hook, "failClosed": True} if kind == "before" else hook]
            for name, kind in self.kinds.items()
            if kind != "other"
        }
        return {"version": 1, "hooks": hooks}
