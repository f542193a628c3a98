"""One session's side of the protocol: ask, wait, claim and report."""

from __future__ import annotations

import copy
import functools
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from custos import tracing
from custos.call import Name, Taint
from custos.errors import Conflict, CustosError, InvalidInput, NotFound, Unchecked
from custos.evidence.records import new_id
from custos.forks import memory_lock
from custos.gate.flows import Flow, Step
from custos.gate.result import Fingerprints, Result, change_notice
from custos.gate.transport import Request, Transport, status_of, warn_of_lost_outcome
from custos.gate.values import copied, plain, released_args, result_hash
from custos.mcp.tool_definitions import fingerprint
from custos.protocol.answers import Answered, CallStatus, Checked, Decided, Released
from custos.protocol.requests import convert

if TYPE_CHECKING:
    from custos.trust.scanner import Findings
    from custos.trust.vouching import TextBudget, Voucher

FIRST_STATUS = {"allow": "allowed", "deny": "denied", "needs_approval": "pending"}
#: How long an interrupted caller waits for its card to be withdrawn.
CANCEL_SECONDS = 2.0
#: How often an approved call is claimed again while its agent is paused.
PAUSED_SECONDS = 1.0
#: Past this, the least recently used session forgets its vouching text. Its taint stays.
SESSIONS_KEPT = 4096


class Sessions:
    """The sessions of one gate, by their ids."""

    def __init__(self, transport: Transport, server: str | None) -> None:
        self.get = functools.lru_cache(SESSIONS_KEPT)(lambda id: Session(transport, id, server, shared))
        self.shared = shared = _Shared()

    def several(self) -> bool:
        return self.get.cache_info().currsize > 1


class _Shared:
    #: Whether any of a gate's sessions has read outside content.
    tainted = False
    budget: TextBudget | None = None


class Session:
    def __init__(self, transport: Transport, id: str, server: str | None, shared: _Shared) -> None:
        self.transport, self.server, self._shared = transport, server, shared
        self.id: str = convert(id, Name)
        self._voucher: Voucher | None = None

    def vouch_from(self, value: Any, args: Mapping[str, Any] | None = None) -> None:
        """With `args`, the value is the output of a call that had them."""
        if self._voucher is None:
            from custos.trust.vouching import TextBudget, Voucher

            with memory_lock:
                self._shared.budget = self._shared.budget or TextBudget()
                self._voucher = self._voucher or Voucher(self._shared.budget)
        self._voucher.add(self._voucher.without_echoes(value, args) if args else value)

    def _body(self, tool: str, args: Mapping[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        if "id" in options or "session" in options:
            raise InvalidInput("a gate draws each call's id itself; for another session use gate.session(id)")
        body = {"tool": tool, "args": plain(args), "session": self.id}
        if self.server:
            body["server"] = self.server
        if self._voucher and isinstance(args, Mapping):
            body["vouched"] = self._voucher.vouched(body["args"])
        if options:
            body.update(plain(options))
        return body

    def check(self, tool: str, args: Mapping[str, Any] | None, options: dict[str, Any]) -> Flow[Result]:
        args = {} if args is None else args
        answer: Checked = yield Request("check", None, self._body(tool, args, options))
        return _first_result("", tool, args, answer)

    def authorize(
        self, tool: str, args: Mapping[str, Any] | None, wait: float | None, options: dict[str, Any]
    ) -> Flow[Result]:
        args = {} if args is None else copied(args)  # The caller may change its own while this waits.
        body = self._body(tool, args, options)
        flow = self._authorize(tool, args, wait, body)
        return tracing.traced(flow, body) if tracing.in_a_trace() else flow

    def _authorize(
        self, tool: str, args: Mapping[str, Any], wait: float | None, body: dict[str, Any]
    ) -> Flow[Result]:
        call_id = body["id"] = new_id()
        try:
            answer: Decided = yield Request("call", None, body)
        except (CustosError, GeneratorExit):
            raise
        except BaseException:
            if not (yield from self._withdraw(call_id)):
                # That overtook the call. A repeat is answered once the call is decided, and adds no record.
                with suppress(CustosError):
                    yield Request("call", None, body, CANCEL_SECONDS)
                yield from self._withdraw(call_id)
            raise
        result = _first_result(call_id, tool, args, answer)
        result.trace_id, result.salt, result.token = answer.trace_id, answer.salt, answer.token or None
        if result.status == "pending":
            result.expires_at = time.time() + (answer.timeout or 0)
            result.ask, result.url = answer.ask is True, answer.url or ""
            if not result.ask:
                return (yield from self.resume(result, wait))
        return result

    def answer(self, call_id: str, approved: bool) -> Flow[Result]:
        result = Result(id=call_id, tool="", args={}, decision="needs_approval", status="rejected")
        try:
            answer: Answered = yield Request("answer", call_id, {"approved": approved})
        except Conflict as refusal:
            ended = refusal.code in ("expired", "cancelled", "rejected")
            result.status, result.reason = refusal.code if ended else "denied", str(refusal)
            return result
        result.tool, result.rule, result.trace_id = answer.tool, answer.rule, answer.trace_id
        result.status, result.scan, result.trusted = answer.status, answer.scan, answer.trusted
        result.redact = answer.redact or None
        result.released_at = time.time() if result.allowed else 0
        return result

    def resume(self, held: Result, wait: float | None) -> Flow[Result]:
        if held.status != "pending":
            return held
        held = copy.copy(held)  # Of two waiters on one call, only one may end up with a release.
        try:
            answer = yield from self._wait_and_claim(held, wait)
        except GeneratorExit:
            raise
        except BaseException:
            yield from self._withdraw(held.id)
            raise
        held.status, held.reason = answer.status, answer.reason or held.reason
        return held

    def _wait_and_claim(self, held: Result, wait: float | None) -> Flow[CallStatus]:
        give_up = None if wait is None else time.monotonic() + wait
        while (answer := (yield from self.transport.review(held, wait))).status in ("approved", "claimed"):
            answer = yield from self._claim(held)
            wait = None if give_up is None else max(0, give_up - time.monotonic())
            if answer.status != "pending" or wait == 0:
                break
            yield _sleep(min(PAUSED_SECONDS, wait or PAUSED_SECONDS))
        return answer

    def _claim(self, held: Result) -> Flow[CallStatus]:
        try:
            answer: Released = yield Request("claim", held.id, {"claimant": os.urandom(16).hex()})
        except Conflict as refusal:
            if refusal.code in ("expired", "cancelled"):  # It ended between the approval and this claim.
                return status_of(held, "expired" if refusal.code == "expired" else "cancelled", str(refusal))
            if refusal.code == "paused":  # The approval stands.
                return status_of(held, "pending", str(refusal))
            yield from self._withdraw(held.id)
            return status_of(held, "denied", str(refusal))
        held.edited, held.token, held.released_at = answer.edited, answer.token or None, time.time()
        held.scan, held.trusted = answer.scan, answer.trusted
        held.redact = answer.redact or None
        _take_changes(held, answer.tool, answer.args, answer.reason if answer.edited else "")
        return status_of(held, "claimed", answer.reason)

    def _withdraw(self, call_id: str) -> Flow[bool]:
        """Cancel a call's card, if it has one. False if the server has not heard of the call."""
        try:
            yield Request("cancel", call_id, {}, CANCEL_SECONDS)
        except CustosError as refusal:
            return not isinstance(refusal, NotFound)
        return True

    def cancel(self, held: Result) -> Flow[bool]:
        try:
            yield Request("cancel", held.id, {})
        except Conflict:
            return False
        held.status = "cancelled"
        return True

    def finish(
        self, permit: Result, output: Any, error: bool, leg: int, screen: bool
    ) -> Flow[Findings | None]:
        if not permit.released_at or not permit.id:
            raise InvalidInput("only a released call has an outcome")
        outcome = {
            "status": "error" if error else "ok",
            "result_hash": result_hash(output),
            "latency_ms": max(0, round((time.time() - permit.released_at) * 1000)),
        }
        if leg:
            outcome["leg"] = leg
        request = Request("outcome", permit.id, outcome)
        try:
            # An exception may end the process, so its outcome is recorded before it is raised.
            if error or not self.transport.posted(request):
                yield request
        except CustosError as failure:
            warn_of_lost_outcome(failure)
        return (yield from self.screen(permit, output, error)) if screen else None

    def screen(self, permit: Result, output: Any, error: bool) -> Flow[Findings | None]:
        self._shared.tainted |= permit.scan
        if permit.scan and output is not None:
            try:
                return (yield from self.inspect(output, f"output of {permit.tool}", already_tainted=True))
            except CustosError as failure:
                raise Unchecked(f"the tool ran, but its output could not be checked: {failure}") from None
        if permit.trusted and not error:
            self.vouch_from(output, plain(permit.args))
        return None

    def inspect(self, value: Any, source: str, already_tainted: bool = False) -> Flow[Findings]:
        from custos.trust.scanner import scan

        findings = scan(value)
        if findings.names:
            source += f" ({', '.join(findings.names)})"
        if findings.injection or findings.suspicious or not already_tainted:
            yield from self.taint(findings.level, source, findings.suspicious)
        return findings

    def taint(self, level: Taint, source: str, suspicious: int) -> Flow[Taint]:
        self._shared.tainted |= level != "clean" or suspicious > 0
        # A source is only a label, and no odd character in it may keep the taint from being reported.
        source = source[:2000].replace("\0", "").encode(errors="replace").decode()
        report = {"level": level, "source": source, "suspicious": min(suspicious, 10**6), "id": new_id()}
        return (yield Request("taint", self.id, report)).level

    def describe(self, tools: Iterable[Mapping[str, Any]]) -> Flow[Fingerprints]:
        definitions = plain(list(tools))
        answer = yield Request("describe", None, {"server": self.server, "tools": definitions})
        found = Fingerprints({tool["name"]: fingerprint(tool) for tool in definitions})
        found.changed, found.denied = answer.changed, answer.denied
        return found


def _first_result(call_id: str, tool: str, args: Mapping[str, Any], answer: Checked) -> Result:
    result = Result(
        id=call_id,
        tool=tool,
        args=dict(args),
        decision=answer.decision,
        status=FIRST_STATUS[answer.decision],
        rule=answer.rule,
        reason=answer.reason,
        policy_hash=answer.policy_hash,
        advised=answer.advised or "",
        scan=answer.scan is True,
        trusted=answer.trusted is True,
        redact=answer.redact or None,
        released_at=time.time() if answer.decision == "allow" else 0,
    )
    if answer.args is not UNSET:
        _take_changes(result, answer.tool or tool, answer.args)
    return result


def _sleep(seconds: float) -> Step:
    import asyncio

    return Step(functools.partial(time.sleep, seconds), functools.partial(asyncio.sleep, seconds))


def _take_changes(result: Result, tool: str, args: dict[str, Any], comment: str = "") -> None:
    asked = (result.tool, plain(result.args))
    result.notice = change_notice(asked, (tool, args), edited=result.edited, comment=comment)
    result.tool, result.args = tool, released_args(result.args, args)
