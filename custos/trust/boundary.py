"""`TrustBoundary`: one session's content, taint and tool permissions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from custos.call import Call
from custos.errors import InvalidInput
from custos.evidence.records import new_id, timestamp
from custos.forks import memory_lock
from custos.gate.flows import Callback, Flow, Invoke, Work, adrive, drive, step
from custos.gate.values import plain
from custos.trust.callbacks import notify
from custos.trust.content import items, texts
from custos.trust.permissions import BoundaryVerdict, Permissions, Risk
from custos.trust.prompt import Prompt, render
from custos.trust.scanner import Findings, scan
from custos.trust.vouching import Voucher

if TYPE_CHECKING:
    from custos.gate import Gate, Result

Params = Mapping[str, Any] | None
_SOURCES_NAMED = 5


@dataclass
class GuardResult:
    """True when the tool may run with the parameters that were given."""

    ok: bool
    reason: str
    risk: int = Risk.NONE
    needs_approval: bool = False
    taint: str = "CLEAN"
    blocked_by: str = ""
    #: The gate's own answer, with `gate=`.
    call: Result | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.ok


class TrustBoundary:
    """Make one for each request or conversation. docs/trust.md describes it."""

    def __init__(
        self,
        *,
        on_block: Callable[[GuardResult], Any] | None = None,
        on_approve: Callable[[str, int], Any] | None = None,
        log: Callable[[dict[str, Any]], Any] | None = None,
        scan: bool = True,
        gate: Gate | None = None,
    ) -> None:
        self._on_block, self._on_approve, self._log, self._scans = on_block, on_approve, log, scan
        self._permissions = Permissions()
        gate = gate if gate is None or gate.session_named else gate.current()
        # A gate is often shared by all requests, and one user's taint must not lock the others out.
        self.gate = gate.session(new_id()) if gate and not gate.session_named else gate
        self._start_session()

    def _start_session(self) -> None:
        self._prompt, self._voucher = Prompt(), Voucher()
        self._sources: dict[str, None] = {}

    @property
    def taint(self) -> str:
        """`CLEAN`, `LOW`, `HIGH` or `CRITICAL`."""
        return self._permissions.taint.upper()

    def clear(self) -> Self:
        """Start a new session. Permissions stay."""
        with memory_lock:
            self._start_session()
            self.gate = self.gate and self.gate.session(new_id())
        self._permissions.start_session()
        return self._logged("session_cleared")

    # Content.

    def system(self, content: Any) -> Self:
        self._prompt.system.append(render(content))
        return self._logged("system_added")

    def user(self, content: Any) -> Self:
        """The user's own words. They may vouch for a call's targets."""
        self._prompt.user.append(render(content))
        self._voucher.add(content)
        return self._logged("user_added")

    def trusted(self, content: Any) -> Self:
        """Output that no outsider can write to, such as an address book. It may vouch, and does not taint."""
        self._prompt.trusted.append(render(content))
        self._voucher.add(content)
        return self._logged("trusted_added")

    def untrusted(self, content: Any, *, source: str = "external", max_items: int | None = None) -> Self:
        """Outside content. It taints the session, and an item that holds an injection is quarantined."""
        pieces = list(content) if isinstance(content, Iterator) else items(content)
        if not pieces:
            return self
        # Tainted first, so that an item which can't be read leaves no clean session behind.
        self._permissions.report("low")
        self._sources[source] = None
        found = [self._admit(item) for item in pieces]
        if max_items is not None:
            self._prompt.keep_newest(max_items)
        if self.gate:
            names = ", ".join(dict.fromkeys(name for findings in found for name in findings.names))
            suspicious = sum(findings.suspicious for findings in found)
            self._permissions.report(
                self.gate.taint(
                    self._permissions.taint, f"{source} ({names})" if names else source, suspicious
                )
            )
        for findings in found:
            event = "quarantined" if findings.injection else "untrusted_added"
            self._logged(event, source=source, reasons=list(findings.names))
        return self

    def _admit(self, item: Any) -> Findings:
        text = render(item)
        findings = scan(item) if self._scans else Findings()
        if not findings.injection and self._prompt.token in text:
            findings = Findings(True, findings.suspicious, ("forged_delimiter", *findings.names))
        if findings.names:
            self._permissions.report(findings.level, findings.suspicious)
        if findings.injection:
            self._prompt.quarantined += 1
        else:
            self._prompt.external.append(text)
        return findings

    def build(
        self, system_prompt: str | None = None, user_message: str | None = None, *, compact: bool = False
    ) -> str:
        """The prompt so far, fenced and without what was quarantined. `user_message` may vouch."""
        if user_message:
            self._voucher.add(user_message)
        return self._prompt.build(system_prompt, user_message, compact)

    # Permissions.

    def allow(
        self,
        tool: str,
        *,
        max_risk: int | str = Risk.LOW,
        max_calls_per_min: int = 0,
        targets: str | Iterable[str] = (),
    ) -> Self:
        """Declare a tool. `targets` names the parameters that say whom or what it acts on."""
        self._permissions.allow(tool, max_risk, max_calls_per_min, targets)
        return self

    def block(self, tool: str) -> Self:
        self._permissions.block(tool)
        return self

    def require_approval(self, above: int | str = Risk.HIGH) -> Self:
        """Calls at or above this risk need approval."""
        self._permissions.require_approval(above)
        return self

    # Guarding.

    def guard(
        self, tool: str, *, risk: int | str | None = None, params: Params = None, wait: float | None = None
    ) -> GuardResult:
        """Ask before a tool runs. With a gate, a held call waits for a reviewer: at most `wait` seconds."""
        return drive(self._guarding(tool, risk, params, wait))

    async def aguard(
        self, tool: str, *, risk: int | str | None = None, params: Params = None, wait: float | None = None
    ) -> GuardResult:
        return await adrive(self._guarding(tool, risk, params, wait))

    def _guarding(
        self, tool: str, risk: int | str | None, params: Params, wait: float | None
    ) -> Flow[GuardResult]:
        call = self._call(tool, params)
        own, answer = self._permissions.judge(call, risk), None
        if own.decision == "needs_approval" and (on_approve := self._on_approve):
            before = texts(params)
            approved = yield Callback(partial(on_approve, tool), own.risk)
            own = self._answered(call, own, approved) if texts(params) == before else _changed(own)
        if self.gate:
            answer = yield step(self.gate.authorize, tool, params, wait=wait, **_options(call, own))
            if answer.allowed and plain(params or {}) != call.args:
                own = _changed(own)
        result = self._result(call, own, answer)
        for callback, argument in self._notices(tool, result):
            yield Work(partial(notify, callback, argument), Invoke(partial(callback, argument)).atake)
        return result

    def _call(self, tool: str, params: Params) -> Call:
        if not isinstance(tool, str) or not tool:
            raise InvalidInput("a tool is named by a string")
        if params is None:
            return Call(tool)
        if not isinstance(params, Mapping):
            raise InvalidInput("params must be a mapping of names to values")
        if self.gate:
            params = plain(params)
        # Vouching changes nothing in a clean session, but a gate may know that it is tainted.
        vouched = self._voucher.vouched(params) if self.gate or self._permissions.taint == "low" else []
        return Call(tool, dict(params), vouched=vouched)

    def _answered(self, call: Call, own: BoundaryVerdict, answer: object) -> BoundaryVerdict:
        if answer is not True:
            return BoundaryVerdict("deny", "the reviewer did not approve", own.risk, "human_denied")
        # An injection may have arrived while the reviewer was deciding.
        now = self._permissions.judge(call, own.risk, count=False)
        return now if now.decision == "deny" else BoundaryVerdict("allow", "approved", own.risk)

    def _result(self, call: Call, own: BoundaryVerdict, answer: Result | None) -> GuardResult:
        decision, reason, risk, blocked_by = own
        if answer is not None and decision != "deny":
            decision, reason, _, blocked_by = _gates_judgement(call, own, answer)
        if blocked_by == "taint" or (decision == "needs_approval" and self._permissions.taint != "clean"):
            reason += (
                f"; sources: {', '.join(list(self._sources)[-_SOURCES_NAMED:])}" if self._sources else ""
            )
        return GuardResult(
            decision == "allow", reason, risk, decision == "needs_approval", self.taint, blocked_by, answer
        )

    def _notices(self, tool: str, result: GuardResult) -> Iterator[tuple[Callable[[Any], Any], Any]]:
        if self._log:
            event = "allowed" if result.ok else "needs_approval" if result.needs_approval else "blocked"
            details = {"risk": int(result.risk), "reason": result.reason, "blocked_by": result.blocked_by}
            yield self._log, self._entry(event, tool=tool, **details)
        if self._on_block and result.blocked_by:
            yield self._on_block, result

    def _entry(self, event: str, **details: Any) -> dict[str, Any]:
        return {"ts": timestamp(), "event": event, "taint": self.taint, **details}

    def _logged(self, event: str, **details: Any) -> Self:
        if self._log:
            notify(self._log, self._entry(event, **details))
        return self


def _changed(own: BoundaryVerdict) -> BoundaryVerdict:
    """The caller runs the tool with its own `params`, which are no longer those that were judged."""
    return BoundaryVerdict("deny", "the parameters changed while the call waited", own.risk, "rewritten")


def _options(call: Call, own: BoundaryVerdict) -> dict[str, Any]:
    restrict = (
        {} if own.decision == "allow" else {"restrict": {"decision": own.decision, "reason": own.reason}}
    )
    return {"risk": call.risk, "vouched": call.vouched, **restrict}


def _gates_judgement(call: Call, own: BoundaryVerdict, answer: Result) -> BoundaryVerdict:
    if answer.status == "pending":
        return BoundaryVerdict("needs_approval", answer.reason, own.risk)
    if not answer.allowed:
        return BoundaryVerdict(
            "deny", answer.refusal, own.risk, "human_denied" if answer.status == "rejected" else "gate"
        )
    if answer.tool != call.tool or plain(answer.args) != call.args:
        # A caller who checks only `ok` would run the call as it was asked, which is not what was released.
        reason = "another call was released in this one's place: run `call.tool` with `call.args`"
        return BoundaryVerdict("deny", reason, own.risk, "rewritten")
    return BoundaryVerdict("allow", answer.reason, own.risk)
