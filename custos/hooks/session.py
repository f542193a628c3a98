"""Turns the events of one host session into steps of a gate. Every host shares this."""

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import urlencode

import msgspec

from custos.call import TAINTS, Taint
from custos.errors import NotFound
from custos.gate import Gate, Result
from custos.home import client_home, home_path
from custos.hooks import forks, masking, vouching
from custos.hooks.context import call_context, call_user, server_url
from custos.hooks.events import Event, Reply
from custos.hooks.hosts import Host
from custos.hooks.notes import Notes
from custos.hooks.settings import Options
from custos.hooks.terminal import printable
from custos.protocol.answers import Redaction
from custos.protocol.canonical import canonical

#: How often a hook that waits for a reviewer looks whether its host still does.
LOOK_SECONDS = 2.0
#: How much of a file of saved output is scanned.
SAVED_BYTES = 64 * 2**20
#: The levels of taint that only a finding brings, and of which the developer is told.
_RESTRICTED = ("high", "critical")
_FINDINGS = {
    "override": "text that tells the model to drop its instructions",
    "role_tag": "text that poses as a system or user message",
    "forged_delimiter": "a forged end of the tool's output",
    "hidden_text": "hidden characters",
}


class Report(msgspec.Struct):
    """What the gate is still to be told of a tool that ran."""

    tool: str
    output: Any
    failed: bool
    #: The release, or the ask that the developer said yes to. None if Custos knew nothing of the call.
    permit: Result | None
    #: The start of the call's arguments, to tell the developer where a finding came from.
    shown: str = ""
    #: The output is untrusted, whatever the policy says of the tool.
    is_saved_output: bool = False


class Session:
    """One conversation of a host. Its state is in its notes, since any process may get its next event."""

    def __init__(
        self,
        id: str,
        host: Host,
        options: Options,
        env: Mapping[str, str],
        use_gate: Callable[[], AbstractContextManager[Gate]],
    ) -> None:
        self._id, self._host, self._options, self._env, self._use_gate = id, host, options, env, use_gate
        self._notes = Notes(id)

    def note_prompt(self, event: Event) -> None:
        if event.prompt:
            vouching.note_prompt(self._notes, event.prompt)
            if event.workspace:
                self._notes.put("workspace", event.workspace)
        forks.note_ids(self._notes, event)
        forks.note_copied(self._notes, self._host.copied_ids(event, self._env))
        self._notes.forget_old_sessions()

    def note_fork(self, event: Event) -> None:
        forks.note_fork(self._notes)

    def before(self, event: Event, tell: Callable[[str], None], seconds_left: Callable[[], float]) -> Reply:
        """Judge a call. `tell` shows the developer a line at once."""
        with self._use_gate() as shared:
            gate = shared.session(self._id, user=call_user(self._options))
            self._inherit_taint(gate, event)
            self._report_owed(gate, self._notes)
            workspace = event.workspace or self._notes.get("workspace")
            context = call_context(event, workspace, self._options, self._env)
            vouched = vouching.vouched(self._notes, event.args)
            permit = gate.authorize(
                event.tool, event.args, wait=0, context=context, vouched=vouched, can_ask=event.can_ask
            )
            if permit.status == "pending" and not permit.ask:
                permit = _wait_for_reviewer(gate, permit, tell, seconds_left)
            reply = self._reply(gate, event, permit)
        reply.for_developer = self._warnings()
        return reply

    def _reply(self, gate: Gate, event: Event, permit: Result) -> Reply:
        is_ask = permit.status == "pending" and permit.ask
        if permit.status == "pending" and not is_ask:
            gate.cancel(permit)
            return _deny("No reviewer decided in time, so Custos withdrew this call.")
        if not permit.allowed and not is_ask:
            return Reply(decision="deny", reason=permit.refusal)
        args = None if canonical(permit.args) == canonical(event.args) else permit.args
        if obstacle := _obstacle(event, permit):
            gate.cancel(permit) if is_ask else gate.finish(permit, error=True, screen=False)
            return _deny(obstacle)
        if permit.redact != self._redaction():
            self._notes.put("redact", permit.redact)
        if event.is_tool:
            kept = msgspec.structs.replace(permit, args={}, token=None, reason="", explanation=[])
            self._notes.append(self._call_note(event, permit.args), kept)
        if is_ask:
            return Reply(decision="ask", reason=_question(permit), args=args)
        is_vetted = self._options.answer_prompts and not permit.advised
        return Reply(decision="allow" if is_vetted else "pass", args=args)

    def masked(self, output: Any) -> Any:
        """Return output as the model may read it. This needs neither the gate nor a note of the call."""
        redaction = self._redaction()
        return masking.masked(output, redaction) if redaction else output

    def _redaction(self) -> Redaction | None:
        return msgspec.convert(self._notes.get("redact"), Redaction | None)

    def after(self, event: Event) -> Reply:
        """Record a tool's outcome, and scan its output or let it vouch."""
        kept = self._notes.pop(self._call_note(event, event.args))
        permit = msgspec.convert(kept, Result | None)
        report = Report(
            event.tool,
            event.output,
            event.failed,
            permit,
            str(event.args)[:200],
        )
        report.is_saved_output = self._reads_saved_output(event)
        if permit and not permit.scan and not (report.is_saved_output and permit.trusted):
            with self._use_gate() as gate:
                gate.session(self._id).finish(permit, event.output, error=event.failed, screen=False)
            if permit.trusted and not event.failed and not re.fullmatch(self._host.echoing_tools, event.tool):
                vouching.note_output(self._notes, event.output, event.args)
        else:
            if event.saved_output:
                report.output = [event.output, _saved_text(event.saved_output)]
            # The model reads the output whatever becomes of this process. Until it is reported, the note
            # makes the session's next call report it first.
            self._notes.append("owed", report)
            with self._use_gate() as gate:
                self._report_owed(gate.session(self._id), self._notes)
        return Reply(for_model="" if permit is None else permit.notice, for_developer=self._warnings())

    def _call_note(self, event: Event, args: dict[str, Any]) -> str:
        return self._notes.name("call", f"{event.tool} {event.call or canonical(args).decode()}")

    def _reads_saved_output(self, event: Event) -> bool:
        """Tell whether a call may return another call's untrusted output, which the host had put aside."""
        words = f"{event.cwd} {event.args}"
        if self._host.saved_output_paths and re.search(self._host.saved_output_paths, words):
            is_this_sessions = self._id in words
        elif re.fullmatch(self._host.saved_output_tools, event.tool):
            is_this_sessions = True
        else:
            return False
        return not is_this_sessions or bool(self._notes.get("read-untrusted"))

    def _report_owed(self, gate: Gate, notes: Notes) -> None:
        with notes.alone():
            for name in notes.names("owed"):
                if owed := notes.get(name):
                    self._report(gate, notes, msgspec.convert(owed, Report))
                else:
                    gate.taint("critical", "output that was lost before it was scanned")
                notes.remove(name)

    def _report(self, gate: Gate, notes: Notes, report: Report) -> None:
        permit, source = report.permit, f"output of {report.tool}"
        if permit is not None and not permit.allowed:
            permit = _answer_yes(gate, permit)
        if permit is None:
            source += ", which Custos did not release"
        if permit is None or permit.scan or (report.is_saved_output and permit.trusted):
            notes.put("read-untrusted", True)
            # This is always reported, so it raises while Custos is down, and the note keeps the outcome too.
            findings = gate.untrusted(report.output or "", source=source)
            if findings.names and gate.taint("clean") in _RESTRICTED:
                found = " and ".join(_FINDINGS.get(name, name) for name in findings.names)
                self._warn(f"Custos found {found} in the output of {report.tool} {report.shown}.")
        if permit:
            gate.finish(permit, report.output, error=report.failed, screen=False)

    def _inherit_taint(self, gate: Gate, event: Event) -> None:
        """Give a fork, before its first call, the taint of the sessions whose conversation it holds."""
        if not forks.is_new_fork(self._notes):
            return
        levels: list[Taint] = []
        for parent in forks.parents(self._notes, event, self._host):
            self._report_owed(gate.session(parent), Notes(parent))
            levels.append(gate.session(parent).taint("clean"))
        level: Taint = max(levels, key=TAINTS.index) if levels else "high"
        if level != "clean":
            self._notes.put("read-untrusted", True)
            gate.taint(level, "the session that this one was forked from")
        if level in _RESTRICTED:
            parent = "in which the scanner found something" if levels else "that Custos can't identify"
            self._warn(f"This session is a fork of one {parent}.")
        forks.settle(self._notes)

    def _warn(self, finding: str) -> None:
        """Keep a message for the developer, until a reply can carry it."""
        if self._options.policy:
            words = ["custos", "session", "clear", self._options.host, self._id]
            words += ["--ledger", self._options.ledger] if self._options.ledger else []
            home = "" if home_path() == client_home({}) else f"CUSTOS_HOME={shlex.quote(str(home_path()))} "
            way = f"run this in another terminal: {home}{shlex.join(words)}"
        else:
            way = f"reset the session at {server_url(self._env)}/sessions/?{urlencode({'session': self._id})}"
        self._notes.append("warning", f"{finding} The session is restricted. If that is harmless, {way}")

    def _warnings(self) -> str:
        warnings = [self._notes.take(name) for name in self._notes.names("warning")]
        return printable("\n".join(filter(None, warnings)))


def _wait_for_reviewer(
    gate: Gate, held: Result, tell: Callable[[str], None], seconds_left: Callable[[], float]
) -> Result:
    try:
        if seconds_left():
            tell(f"Custos holds this {held.tool} call for a reviewer ({held.reason.rstrip('.')}): {held.url}")
        while held.status == "pending" and (left := seconds_left()):
            held = gate.resume(held, wait=min(left, LOOK_SECONDS))
    except BaseException:
        gate.cancel(held)
        raise
    return held


def _answer_yes(gate: Gate, ask: Result) -> Result | None:
    """Report that the developer said yes, which the tool's having run shows. None if the ask has ended."""
    try:
        permit = gate.answer(ask.id, True)
    except NotFound:
        return None
    return permit if permit.allowed else None


def _obstacle(event: Event, permit: Result) -> str:
    """Say why the host can't run the call as it was released, if it can't."""
    if permit.tool != event.tool:
        return f"The policy redirects this call to {permit.tool}; call that instead."
    if canonical(permit.args) == canonical(event.args):
        return ""
    if not event.is_tool:
        return f"{permit.notice} A skill's command can't be changed; run the new one as a tool."
    if _has_long_integer(permit.args):
        return "The changed call holds an integer that the host would round."
    return ""


def _has_long_integer(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_long_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > 2**53


def _question(ask: Result) -> str:
    return printable("\n".join([f"Custos asks you first: {ask.reason.rstrip('.')}.", *ask.explanation]))


def _saved_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(SAVED_BYTES)
    except OSError:  # Then the model can't read it either.
        return ""


def _deny(reason: str) -> Reply:
    return Reply(decision="deny", reason=f"{reason} The tool did not run.")
