"""One session's side of the protocol: ask, wait, claim and report."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import UNSET
from msgspec.structs import replace

from custos import tracing
from custos.call import Name, Taint
from custos.errors import Conflict, CustosError, InvalidInput, RequestFailed, Unchecked
from custos.evidence.records import new_id
from custos.forks import memory_lock
from custos.gate import held_calls
from custos.gate.flows import Flow
from custos.gate.result import Fingerprints, Result
from custos.gate.transport import Request, Transport, warn_of_lost_outcome
from custos.gate.values import copied, plain, result_hash
from custos.mcp.tool_definitions import fingerprint
from custos.protocol.answers import Answered, Checked, Decided
from custos.protocol.requests import convert

if TYPE_CHECKING:
    from custos.trust.scanner import Findings
    from custos.trust.vouching import TextBudget, Voucher

FIRST_STATUS = {"allow": "allowed", "deny": "denied", "needs_approval": "pending"}
#: Past this, the least recently used session forgets its vouching text. Its taint stays.
SESSIONS_KEPT = 4096


class Sessions:
    """The sessions of one gate, by their ids."""

    def __init__(self, transport: Transport, server: str | None) -> None:
        self.get = functools.lru_cache(SESSIONS_KEPT)(lambda id: GateSession(transport, id, server, shared))
        self.shared = shared = _Shared()

    def several(self) -> bool:
        return self.get.cache_info().currsize > 1


class _Shared:
    def __init__(self) -> None:
        #: Whether any of a gate's sessions has read outside content.
        self.tainted = False
        self.budget: TextBudget | None = None
        #: Outcomes for which the server or the ledger was unavailable, by call and leg.
        self.undelivered: dict[tuple[str, int], Request] = {}


class GateSession:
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
        if "session" in options:
            raise InvalidInput("for another session use gate.session(id)")
        body = {"tool": tool, "args": plain(args), "session": self.id}
        if self.server:
            body["server"] = self.server
        if self._voucher and isinstance(args, Mapping):
            body["vouched"] = self._voucher.vouched(body["args"])
        if options:
            body.update(plain(options))
            _numbers_as_ids(body)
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
        if shared := body.get("id") is not None:
            body["claimant"] = held_calls.new_claimant()
        else:
            body["id"] = new_id()
        call_id = body["id"]
        if self._shared.undelivered:
            yield from self._deliver_outcomes()
        try:
            answer: Decided = yield Request("call", None, body)
        except Conflict as refusal:
            if refusal.code != "claimed":
                raise
            duplicate = yield from held_calls.look_up(call_id)
            return replace(duplicate, tool=tool, args=dict(args), status="duplicate", reason=str(refusal))
        except (CustosError, GeneratorExit):
            raise
        except BaseException:
            if not shared and not (yield from held_calls.withdraw(call_id)):
                # That overtook the call. A repeat is answered once the call is decided, and adds no record.
                with suppress(CustosError):
                    yield Request("call", None, body, held_calls.CANCEL_SECONDS)
                yield from held_calls.withdraw(call_id)
            raise
        result = _first_result(call_id, tool, args, answer)
        result.trace_id, result.salt, result.token = answer.trace_id, answer.salt, answer.token or None
        # Whoever is told of a shared hold may not be the one who first asked for it.
        result.shared, result.session = shared, "" if shared and not result.allowed else self.id
        if result.status == "pending":
            result.expires_at = time.time() + (answer.timeout or 0)
            result.ask, result.url = answer.ask is True, answer.url or ""
            result.explanation = answer.explanation or []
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

    def resume(self, held: Result | str, wait: float | None) -> Flow[Result]:
        held = held if isinstance(held, Result) else (yield from held_calls.look_up(str(held)))
        yield from self._deliver_outcomes()
        return (yield from held_calls.wait_for(self.transport, held, wait))

    def cancel(self, held: Result | str) -> Flow[bool]:
        try:
            yield Request("cancel", held.id if isinstance(held, Result) else str(held), {})
        except Conflict:
            return False
        if isinstance(held, Result):
            held.status = "cancelled"
        return True

    def _deliver_outcomes(self) -> Flow[None]:
        """Send the outcomes that could not be delivered before, as the next verdict may depend on them."""
        for key, request in list(self._shared.undelivered.items()):
            with suppress(RequestFailed):
                yield request
            self._shared.undelivered.pop(key, None)

    def finish(
        self, permit: Result, output: Any, error: bool, leg: int, screen: bool, paused: bool = False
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
        if paused:
            outcome["paused"] = True
        request = Request("outcome", permit.id, outcome)
        try:
            # An exception may end the process, so its outcome is recorded before it is raised.
            if error or not self.transport.posted(request):
                yield request
        except CustosError as failure:
            warn_of_lost_outcome(failure)
            if not isinstance(failure, RequestFailed):
                self._shared.undelivered[permit.id, leg] = request
        if screen and (permit.scan or permit.trusted):
            return (yield from self.screen(permit, output, error))
        return None

    def screen(self, permit: Result, output: Any, error: bool) -> Flow[Findings | None]:
        self._shared.tainted |= permit.scan
        tainted = permit.session == self.id  # The release tainted only the session that asked.
        if permit.scan and (output is not None or not tainted):
            try:
                findings = yield from self.inspect(output, f"output of {permit.tool}", tainted)
            except CustosError as failure:
                raise Unchecked(f"the tool ran, but its output could not be checked: {failure}") from None
            permit.session = self.id
            return findings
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
        limit=answer.limit or "",
        retry_after=None if answer.retry_after is UNSET else answer.retry_after,
        scan=answer.scan is True,
        trusted=answer.trusted is True,
        redact=answer.redact or None,
        released_at=time.time() if answer.decision == "allow" else 0,
    )
    if answer.args is not UNSET:
        held_calls.take_changes(result, answer.tool or tool, answer.args)
    return result


def _numbers_as_ids(body: dict[str, Any]) -> None:
    """Send a call's or a user's id as text if it was given as a number, as a database's keys are."""
    user = body.get("user")
    for holder, name in ((body, "id"), (body, "user"), (user if isinstance(user, dict) else {}, "id")):
        if type(holder.get(name)) is int:
            holder[name] = str(holder[name])
