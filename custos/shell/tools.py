"""The effects of coding agents' tools and of the MCP filesystem server's, under their own names."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from custos.shell.effects import UNKNOWN_TOOL, Effect
from custos.shell.findings import EffectList
from custos.shell.places import Places
from custos.shell.values import ANY, DEEP, has_marker, tool_globs, word_set

Args = Mapping[str, Any]

SHELL_TOOLS = word_set(
    "Bash bash Shell shell shell_command exec_command local_shell run_shell_command Monitor"
)
_PATH_KEYS = (
    *("file_path", "filePath", "path", "paths", "notebook_path", "absolute_path", "dir_path"),
    *("target_file", "target_directory"),
)
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "dir_path", "directory")


def effects_of(
    tool: str,
    args: Args,
    context: Mapping[str, Any] | None = None,
    programs: Mapping[str, str] | None = None,
) -> tuple[Effect, ...]:
    """Returns what a call does. It is pure, and a tool that it does not know has one `unknown` effect."""
    return tuple(analyse(tool, args, context, programs).effects)


def analyse(
    tool: str, args: Args, context: Mapping[str, Any] | None, programs: Mapping[str, str] | None
) -> EffectList:
    findings = EffectList(Places(context or {}), programs or {})
    findings.program = tool
    if tool in _TOOLS:
        _TOOLS[tool](findings, args)
    elif tool not in _WITHOUT_EFFECTS and not tool.startswith("tracker_"):
        findings.add("unknown", place="outside", detail=UNKNOWN_TOOL)
    return findings


def _texts(args: Args, keys: Iterable[str]) -> list[str]:
    """Returns the strings under these keys. A value of another type may mean anything."""
    values = [args[key] for key in keys if args.get(key) not in (None, "")]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [
        item if isinstance(item, str) and not has_marker(item) and "\0" not in item else ANY for item in items
    ]


def _path(findings: EffectList, text: str) -> str:
    """Returns a path as tools read it: they trim it, and take `~` and `file://`."""
    text = text.strip()
    if text.lower().startswith("file:"):
        from urllib.parse import unquote

        found = re.fullmatch(r"file:(?://(?:localhost)?)?(/[^?#]*)", text, re.IGNORECASE)
        text = unquote(found[1]) if found else ANY
    if text == "~" or text.startswith("~/"):
        return findings.places.home + text[1:]
    is_foreign = re.match(r"~|\$|[A-Za-z][\w+.-]*:[/\\]", text) or "\\" in text or len(text) > 4096
    return ANY if is_foreign or not text else text


def _paths(findings: EffectList, args: Args, keys: Iterable[str] = _PATH_KEYS) -> list[str]:
    return [_path(findings, text) for text in _texts(args, keys)]


def _files(access: str, default: str = ANY) -> Callable[[EffectList, Args], None]:
    def note(findings: EffectList, args: Args) -> None:
        for path in _paths(findings, args) or [default]:
            findings.file(access, findings.places.cwd, path, whole_folder=access == "delete")

    return note


def _move(findings: EffectList, args: Args) -> None:
    for access, key in (("read", "source"), ("delete", "source"), ("write", "destination")):
        for path in _paths(findings, args, [key]) or [ANY]:
            findings.file(access, findings.places.cwd, path)


def _globs(findings: EffectList, args: Args, keys: Iterable[str]) -> list[str]:
    """Returns each pattern under each of the call's folders."""
    patterns = [glob for text in _texts(args, keys) for glob in tool_globs(text)]
    patterns = [
        ANY if re.search(r"[(|]\s*(?:/|~|\.\.)", glob) else _path(findings, glob) for glob in patterns
    ]
    roots = _paths(findings, args) or ["."]
    return [
        glob if glob.startswith("/") else f"{root}/{glob}" for root in roots for glob in patterns
    ] or roots


def _glob(findings: EffectList, args: Args) -> None:
    for pattern in _globs(findings, args, ("pattern", "glob_pattern")):
        findings.file("list", findings.places.cwd, pattern)


def _read_many(findings: EffectList, args: Args) -> None:
    for pattern in _globs(findings, {"pattern": _texts(args, ("include", "paths"))}, ["pattern"]):
        findings.search(findings.places.cwd, pattern)


def _grep(findings: EffectList, args: Args) -> None:
    globs = _texts(args, ("glob", "include", "include_pattern"))
    # Claude Code splits its globs at spaces, and at commas outside braces.
    globs = [item for text in globs for item in re.split(r"\s+" if "{" in text else r"[\s,]+", text)]
    names = [name for glob in globs if glob and glob[0] != "!" for name in tool_globs(glob)]
    shows_lines = (
        args.get("output_mode") not in ("files_with_matches", "count") and args.get("names_only") is not True
    )
    for path in _paths(findings, args) or ["."]:
        if shows_lines:
            patterns = _texts(args, ["pattern"])
            findings.search(
                findings.places.cwd, path, patterns, names, skips_ignored=not args.get("no_ignore")
            )
        else:
            findings.file("read", findings.places.cwd, path)
            for name in names:
                if findings.places.label("/" + name, "", "read"):
                    findings.file("read", findings.places.cwd, f"{path}/{DEEP}/{name}")


def _shell(findings: EffectList, args: Args) -> None:
    from custos.shell.lines import follow_line  # a hook for a file tool need not load the parser

    command = args.get("command", args.get("cmd"))
    if isinstance(command, list) and command and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    if not isinstance(command, str):
        findings.unknown("the command is not text")
        return
    if args.get("dangerouslyDisableSandbox") or args.get("sandbox_permissions") == "require_escalated":
        findings.add("change_machine", detail="it asks to leave the host's sandbox")
    if args.get("env") or args.get("shell") not in (
        None,
        "bash",
        "sh",
        "zsh",
        "/bin/bash",
        "/bin/sh",
        "/bin/zsh",
    ):
        findings.unknown("the call chooses its own shell or environment")
    shell_ends = findings.program == "Bash"  # other hosts' tools may keep one shell for many calls
    for folder in _paths(findings, args, _FOLDER_KEYS) or ["."]:
        cwd = next(reversed(findings.resolve(findings.places.cwd, folder)), ANY)
        follow_line(findings, command, cwd, shell_ends=shell_ends)


def _patch(findings: EffectList, args: Args) -> None:
    from custos.shell.programs.text import patch_files

    files = [
        file
        for text in _texts(args, ("command", "input", "patch", "patchText"))
        for file in patch_files(text)
    ]
    for access, path in files or [("write", ANY)]:
        findings.file(access, findings.places.cwd, _path(findings, path))


def _fetch(findings: EffectList, args: Args) -> None:
    urls = _texts(args, ["url"])
    if findings.program == "web_fetch":  # Gemini CLI fetches each URL in the prompt
        urls += [word for text in _texts(args, ["prompt"]) for word in text.split() if "://" in word]
    for url in urls or [ANY]:
        findings.request("fetch", url)


def _resource(findings: EffectList, args: Args) -> None:
    for uri in _texts(args, ["uri"]) or [ANY]:
        if uri.lower().startswith("file:"):
            findings.file("read", findings.places.cwd, _path(findings, uri))
        else:
            findings.add("unknown", place="outside", detail="the resource is not a file")


def _web_search(findings: EffectList, args: Args) -> None:
    findings.add("fetch", place="search")


def _leave_worktree(findings: EffectList, args: Args) -> None:
    if args.get("discard_changes"):  # without it, the host refuses to remove a work tree that holds work
        findings.add("discard", detail="it deletes a work tree and the changes in it")


def _subagent(findings: EffectList, args: Args) -> None:
    if args.get("isolation") not in (None, "", "worktree"):
        findings.add("run_other", place="outside", detail="the subagent runs where its calls are not judged")


_TOOLS: dict[str, Callable[[EffectList, Args], None]] = {
    name: note
    for names, note in {
        " ".join(SHELL_TOOLS): _shell,
        "Read read view read_file view_image NotebookRead View ReadNotebook": _files("read"),
        "LSP lsp": _files("read", "."),
        "read_text_file read_media_file read_multiple_files": _files("read"),
        "Write Edit MultiEdit NotebookEdit StrReplace write edit multiedit create replace": _files("write"),
        "write_file edit_file create_directory Replace NotebookEditCell": _files("write"),
        "Delete": _files("delete"),
        "LS list list_dir list_directory list_directory_with_sizes directory_tree": _files("list", "."),
        "get_file_info search_files": _files("list"),
        "move_file": _move,
        "Glob glob GlobTool": _glob,
        "read_many_files": _read_many,
        "Grep GrepTool grep rg grep_search grep_files search_file_content": _grep,
        "apply_patch patch": _patch,
        "WebFetch WebFetchTool webfetch web_fetch": _fetch,
        "WebSearch websearch web_search google_web_search": _web_search,
        "Agent Task task dispatch_agent": _subagent,
        "ExitWorktree": _leave_worktree,
        "resources/read": _resource,
    }.items()
    for name in names.split()
}
# Planning, questions, skills, and handling subagents and background shells, whose own calls are judged.
_WITHOUT_EFFECTS = word_set(
    "TodoWrite TodoRead TaskCreate TaskUpdate TaskGet TaskList TaskOutput TaskStop AskUserQuestion "
    "EnterPlanMode ExitPlanMode EnterWorktree ToolSearch Skill SlashCommand BashOutput KillShell KillBash "
    "TeamCreate TeamDelete SendMessage StructuredOutput mcp__ide__getDiagnostics AgentOutputTool "
    "BashOutputTool MCPSearch ListMcpResourcesTool ListAgents CronList CronDelete ScheduleWakeup Sleep "
    "AgentOutput WaitForMcpServers ReportFindings "
    "update_plan spawn_agent send_input wait_agent close_agent list_agent_models tool_search "
    "request_user_input update_topic write_todos enter_plan_mode exit_plan_mode ask_user activate_skill "
    "invoke_agent complete_task get_internal_docs list_background_processes read_background_output "
    "read_bash stop_bash list_bash skill read_agent list_agents write_agent update_todo report_intent "
    "fetch_copilot_cli_documentation todowrite todoread question list_allowed_directories"
)
# Codex joins its subagent tools' namespace to their names.
_WITHOUT_EFFECTS |= {
    f"collaboration{name}"
    for name in word_set(
        "spawn_agent wait_agent close_agent list_agents send_message send_input followup_task interrupt_agent"
    )
}
