"""Claude Code's hook events, each turned into steps of a gate."""

import os
import re
import time
from collections.abc import Callable
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.gate import Gate, Result
from custos.hooks.notes import Notes
from custos.mcp.output import read_output
from custos.protocol import strictjson

Output = dict[str, Any] | None

#: Prompts from a person. The others are wake-ups and notifications, which a model or a tool wrote.
_PEOPLE = ("user", "sdk")
#: Their output is what a model wrote, so it must not vouch for the model's next call.
_ECHOING = re.compile(r"Write|(Multi|Notebook)?Edit|Agent|Task\w*|Todo\w+|AskUserQuestion|ExitPlanMode|Skill")
_VOUCHING = ("prompt", "trusted")


class Event(msgspec.Struct):
    hook_event_name: str
    session_id: str
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    tool_use_id: str = ""
    tool_response: Any = None
    error: Any = None
    cwd: str | None = None
    permission_mode: str | None = None
    agent_id: str | None = None
    prompt: str = ""
    source: str | None = None


def read_event(data: bytes) -> Event:
    value = read_output(data)
    if isinstance(value, dict) and value.get("hook_event_name") == "PreToolUse":
        # Output may be any text. What is about to run must read one way only.
        value = strictjson.loads(data, max_depth=strictjson.MAX_DEPTH + 1)
    try:
        return msgspec.convert(value, Event)
    except msgspec.ValidationError as problem:
        raise InvalidInput(f"expected one of Claude Code's hook events as JSON on stdin: {problem}") from None


def handle(event: Event, open_gate: Callable[[str], Gate], wait_until: float) -> Output:
    """What to print for `event`. A reviewer has until `wait_until` on the monotonic clock."""
    if event.hook_event_name == "UserPromptSubmit":
        _note_prompt(event, Notes(event.session_id))
    elif event.hook_event_name == "PreToolUse":
        with open_gate(event.session_id) as gate:
            return _before(event, gate, Notes(event.session_id), wait_until)
    elif event.hook_event_name in ("PostToolUse", "PostToolUseFailure"):
        _after(event, open_gate, Notes(event.session_id))
    return None


def _note_prompt(event: Event, notes: Notes) -> None:
    # Versions that name no source wrap their own prompts in a tag.
    is_person = event.source in _PEOPLE if event.source else not event.prompt.lstrip().startswith("<")
    if is_person and not event.agent_id:
        notes.append("prompt", event.prompt)
        notes.trim("prompt")
    notes.forget_old_sessions()


def _before(event: Event, gate: Gate, notes: Notes, wait_until: float) -> Output:
    _report_owed(gate, notes)
    for kind in _VOUCHING:
        for _, words in notes.series(kind):
            gate.user(words)
    workspace = os.environ.get("CLAUDE_PROJECT_DIR") or event.cwd
    context = {"workspace": workspace, "cwd": event.cwd, "permission_mode": event.permission_mode}
    wait = max(0.0, wait_until - time.monotonic())
    permit = gate.authorize(event.tool_name, event.tool_input, wait=wait, context=context)
    if permit.status == "pending":
        gate.cancel(permit)
        return _deny("No reviewer decided in time, so Custos withdrew this call. The tool did not run.")
    if not permit.allowed:
        return _deny(permit.refusal)
    if permit.tool != event.tool_name:
        gate.finish(permit, error=True)
        return _deny(
            f"The policy redirects this call to {permit.tool}; call that instead. The tool did not run."
        )
    notes.put("call", _call_name(event), msgspec.structs.replace(permit, args={}, token=None, reason=""))
    # No "allow": that would skip Claude Code's own permission prompts, and Custos only adds to them.
    is_same = msgspec.json.encode(permit.args) == msgspec.json.encode(event.tool_input)
    return None if is_same else _answer(updatedInput=permit.args)


def _after(event: Event, open_gate: Callable[[str], Gate], notes: Notes) -> None:
    failed = event.hook_event_name == "PostToolUseFailure"
    output = event.error if failed else event.tool_response
    permit = notes.take("call", _call_name(event))
    owed = {"permit": permit, "tool": event.tool_name, "output": output, "failed": failed}
    # The model reads the output whatever becomes of this process. Until it is reported, the note makes
    # the session's next call report it first.
    is_untrusted = not permit or permit["scan"]
    if is_untrusted:
        notes.append("owed", owed)
    with open_gate(event.session_id) as gate:
        if is_untrusted:
            _report_owed(gate, notes)
        else:
            _report(gate, owed)
    if permit and permit["trusted"] and not failed and not _ECHOING.fullmatch(event.tool_name):
        from custos.trust.vouching import Voucher

        notes.append("trusted", Voucher().without_echoes(output, event.tool_input))
        notes.trim("trusted")


def _report_owed(gate: Gate, notes: Notes) -> None:
    with notes.alone():
        for path, owed in notes.series("owed"):
            if owed:
                _report(gate, owed)
            else:
                gate.taint("critical", "output that was lost before it was scanned")
            path.unlink()


def _report(gate: Gate, owed: dict[str, Any]) -> None:
    if owed["permit"]:
        permit = msgspec.convert(owed["permit"], Result)
        # This is always reported, so it raises while Custos is down, and the note keeps the outcome too.
        if permit.scan and owed["output"] is not None:
            gate.untrusted(owed["output"], source=f"output of {permit.tool}")
        gate.finish(msgspec.structs.replace(permit, scan=False), owed["output"], error=owed["failed"])
    else:
        gate.untrusted(owed["output"], source=f"output of {owed['tool']}, which Custos did not release")


def _call_name(event: Event) -> str:
    return f"{event.agent_id} {event.tool_use_id} {event.tool_name}"


def _deny(reason: str) -> Output:
    return _answer(permissionDecision="deny", permissionDecisionReason=reason)


def _answer(**fields: Any) -> Output:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
