"""Gemini CLI's hooks."""

from pathlib import Path
from typing import Any

from custos.hooks.events import Event, Reply
from custos.hooks.hosts.base import Env, Host, Json, present, transcript_lines
from custos.hooks.masking import as_text
from custos.hooks.settings import Command

#: Gemini CLI runs the tool after a hook that exits with 1, or that fails without a word.
_OR_BLOCK = " || { echo 'Custos blocked this call.' >&2; exit 2; }"
_END_TAG = "\n</untrusted_context>"


class GeminiCli(Host):
    name, title, program = "gemini-cli", "Gemini CLI", "gemini"
    folder, file = ".gemini", "settings.json"
    has_system_messages = True
    kinds = {"BeforeTool": "before", "AfterTool": "after", "BeforeAgent": "prompt"}
    echoing_tools = (
        r"write_\w+|replace|\w+_agent|ask_user|update_topic|tracker_\w+|\w+_plan_mode|activate_skill"
    )
    saved_output_paths = r"/tool-outputs\b|/background-processes\b"
    saved_output_tools = "read_background_output"

    def fields(self, given: Json, env: Env) -> Json:
        response, mcp = given.get("tool_response"), given.get("mcp_context")
        fields = super().fields(given, env) | {
            "output": _unwrapped(response),
            "failed": isinstance(response, dict) and bool(response.get("error")),
            "workspace": env.get("GEMINI_PROJECT_DIR") or given.get("cwd"),
            "can_ask": True,
        }
        if isinstance(mcp, dict):
            fields["tool"] = f"mcp__{mcp.get('server_name')}__{mcp.get('tool_name')}"
        return fields

    def copied_ids(self, event: Event, env: Env) -> set[str]:
        """`/resume resume TAG` and `--session-file` bring in the results of calls that others made."""
        records = transcript_lines(event.transcript, b'"functionResponse"')
        contents = (record["content"] for record in records if isinstance(record.get("content"), list))
        results = {part.get("functionResponse", {}).get("id") for content in contents for part in content}
        return results - {None} - self.own_ids(event.transcript)

    def own_ids(self, transcript: str | None) -> set[str]:
        calls: set[str] = set()
        is_imported = False
        for record in transcript_lines(transcript, b'"toolCalls"', b'"import-', b'"sessionId"'):
            if str(record.get("id")).startswith("import-"):
                is_imported = True
            elif "sessionId" in record.get("$set", {}):  # The session goes on by itself from here.
                is_imported = False
            elif not is_imported:
                calls.update(call["id"] for call in record.get("toolCalls", []))
        return calls

    def can_replace_output(self, event: Event) -> bool:
        return True

    def write(self, event: Event, reply: Reply) -> Json:
        if reply.output is not None:  # Only the reason for a denial takes the output's place.
            text = f"The tool ran. {reply.for_model}\n\n{_for_the_model(reply.output)}"
            reply = Reply(decision="deny", reason=text, for_developer=reply.for_developer)
        question = reply.reason if reply.decision == "ask" else ""
        specific = present({"tool_input": reply.args, "additionalContext": reply.for_model or None})
        return present(
            {
                "decision": reply.decision if reply.decision in ("ask", "deny") else None,
                "reason": reply.reason or None,
                "systemMessage": f"{question}\n{reply.for_developer}".strip() or None,
                "hookSpecificOutput": {"hookEventName": event.name, **specific} if specific else None,
            }
        )

    def settings(self, command: Command) -> Json:
        def entry(line: str) -> Json:
            hook = {"name": "Custos", "type": "command", "command": line, "timeout": command.timeout * 1000}
            return {"hooks": [hook]}

        lines = {name: command.line + _OR_BLOCK * (kind == "before") for name, kind in self.kinds.items()}
        return {"hooks": {name: [entry(line)] for name, line in lines.items()}}

    def settings_folder(self, env: Env) -> Path:
        return (
            Path(env["GEMINI_CLI_HOME"], self.folder)
            if env.get("GEMINI_CLI_HOME")
            else super().settings_folder(env)
        )


def _for_the_model(output: Any) -> str:
    text = as_text(output.get("llmContent", output) if isinstance(output, dict) else output)
    return text + _END_TAG * ("<untrusted_context" in text)


def _unwrapped(output: Any) -> Any:
    """Take off the tag with which Gemini CLI ends output, which the scanner would take for a forged one."""
    if isinstance(output, dict):
        return {name: _unwrapped(value) for name, value in output.items()}
    if isinstance(output, list):
        return list(map(_unwrapped, output))
    if isinstance(output, str) and "<untrusted_context" in output:
        return output.replace(_END_TAG, "")  # It has escaped any that the output held.
    return output
