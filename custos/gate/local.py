"""The gate without a server: the same engine and records, on a ledger file."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from custos import reporting
from custos.call import Actor, Call, Taint
from custos.errors import Conflict, InvalidInput, NotFound, Unavailable
from custos.evidence.local_ledger import FileLedger
from custos.evidence.records import Event, call_event, event
from custos.gate.link import Answer, Callback, Flow, Link, Request, encode
from custos.gate.local_state import LocalState
from custos.gate.result import Result
from custos.gate.values import plain
from custos.policy import Policy, Verdict, decide, load_policy_file
from custos.protocol import requests
from custos.protocol.canonical import canonical, derive_salt, salted

#: The reviewer that the ledger names for the callback's votes.
REVIEWER = "(on_approve)"
#: Past this many unfinished calls, their outcomes are checked against the ledger, like another process's.
RUNNING_KEPT = 4096


@dataclass
class _Held:
    call: Call
    verdict: Verdict
    decision: Event


class LocalLink(Link):
    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy,
        ledger: str | os.PathLike[str] | None,
        on_approve: Callable[[Result], Any] | None,
        actor: str,
        attest: bool,
    ) -> None:
        self._policy = policy if isinstance(policy, Policy) else load_policy_file(policy)
        self._ledger = FileLedger(Path(ledger) if ledger else None)
        self._ledger.keep_policy(self._policy.snapshot())
        if attest:
            self._ledger.watch()
        self._state = LocalState(self._ledger.path.with_suffix(".state"), actor)
        self._on_approve = on_approve
        self._actor = Actor(actor)
        self._held: dict[str, _Held] = {}
        self._approved: dict[str, _Held] = {}
        self._running: dict[str, bool] = {}

    def ask(self, request: Request) -> Answer:
        try:
            return getattr(self, f"_{request.op}")(request)
        except OSError as error:
            raise Unavailable(f"the ledger can't be written: {error}") from error

    async def aask(self, request: Request) -> Answer:
        import asyncio

        from custos.gate.threads import DECIDING, in_thread

        # A thread can't be stopped, so a cancelled caller waits for it and then withdraws what it held.
        work = in_thread(DECIDING, self.ask, request)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])
            work.exception()
            raise

    def posted(self, request: Request) -> bool:
        self.ask(request)  # An outcome waits for no flush, so it needs no thread either.
        return True

    def close(self) -> None:
        self._state.close()
        self._ledger.close()

    def _salt(self, subject: str) -> bytes:
        return derive_salt(self._ledger.secret, self._actor.id, subject)

    def _judge(self, call: Call, *, count: bool, limits: bool = True) -> tuple[Verdict, Taint]:
        policy, actor = self._policy, self._actor
        asked = policy.ask(call, actor)
        taint = self._state.level(call.session)
        verdict = decide(policy, call, actor=actor, taint=taint, asked=asked)
        if verdict.counted and limits:
            with self._state.alone():
                verdict = decide(
                    policy, call, actor=actor, taint=taint, asked=asked, recent=self._state.recent
                )
                if count and verdict.decision != "deny":
                    self._state.count(verdict.tool)
        return verdict, taint

    def _check(self, request: Request) -> Answer:
        verdict, _ = self._judge(requests.parse_call(encode(request.body))[0], count=False)
        return reporting.check_answer(verdict, self._policy)

    def _call(self, request: Request) -> Answer:
        call, args = requests.parse_call(encode(request.body))
        call_id = request.body["id"]
        verdict, taint = self._judge(call, count=True)
        salt = self._salt(call_id)
        decision = reporting.decision_event(
            call, args, verdict, policy=self._policy, actor=self._actor, taint=taint, salt=salt, point="sdk"
        )
        answer = reporting.verdict_answer(verdict, self._policy) | reporting.rewrite(verdict)
        answer.update(trace_id=decision["trace_id"], salt=salt.hex())
        if verdict.decision == "allow":
            return answer | self._release(_Held(call, verdict, decision), decision, taint)
        self._ledger.append([decision])
        if verdict.decision == "needs_approval":
            self._held[call_id] = _Held(call, verdict, decision)
        return answer

    def _release(self, held: _Held, record: Event, taint: Taint) -> Answer:
        """Put a release on disk, with the taint that running the tool brings."""
        call, verdict, decision = held.call, held.verdict, held.decision
        events = [record]
        if verdict.taints and taint == "clean" and call.session:
            events += self._raise(call.session, requests.TaintReport("low", f"output of {verdict.tool}"))[1]
        self._ledger.append(events)
        if len(self._running) >= RUNNING_KEPT:
            self._running.clear()
        self._running[decision["call_id"]] = True
        if not call.token or verdict.advised:
            return {}
        ids = {"trace_id": decision["trace_id"], "span_id": decision["span_id"]}
        signer = self._ledger.token_signer
        return {"token": reporting.release_token(signer, tool=verdict.tool, args=verdict.args, **ids)}

    def review(self, held: Result, wait: float | None) -> Flow[Answer]:
        waiting = self._held.get(held.id)
        if waiting is None:
            raise NotFound("this gate holds no such call")
        terms = waiting.verdict.approval
        if self._on_approve is None or (terms and terms.quorum > 1):
            yield Request("cancel", held.id, {})
            lack = "several reviewers" if self._on_approve else "a reviewer"
            reason = f"it needs {lack} ({held.reason.rstrip('.')}), and this local gate has none to ask"
            return {"status": "cancelled", "reason": reason}
        # The callback sees a copy of what would run, so it can neither mistake nor change that.
        shown = Result(
            **{
                name: getattr(held, name)
                for name in ("id", "decision", "status", "rule", "reason", "trace_id")
            },
            tool=waiting.verdict.tool,
            args=plain(waiting.verdict.args),
        )
        approved = (yield Callback(self._on_approve, shown)) is True
        status = "expired" if time.time() > held.expires_at else "approved" if approved else "rejected"
        return (yield Request("vote", held.id, {"status": status}))

    def _step(self, held: _Held, action: str, status: str, **fields: Any) -> Event:
        call_id = held.decision["call_id"]
        return call_event(
            "approval",
            actor_id=self._actor.id,
            call_id=call_id,
            trace_id=held.decision["trace_id"],
            action=action,
            status=status,
            tool=held.verdict.tool,
            args_hash=salted(self._salt(call_id), canonical(held.verdict.args)),
            **fields,
        )

    def _take(self, call_id: str | None, *places: dict[str, _Held]) -> _Held:
        for place in places:
            if held := place.pop(call_id or "", None):
                return held
        raise Conflict("the call is already settled")

    def _vote(self, request: Request) -> Answer:
        held, status = self._take(request.id, self._held), request.body["status"]
        if status == "expired":
            self._ledger.append([self._step(held, "expire", status)])
        else:
            vote = "approve" if status == "approved" else "deny"
            self._ledger.append([self._step(held, "vote", status, reviewer=REVIEWER, vote=vote, quorum=1)])
        if status == "approved":
            self._approved[held.decision["call_id"]] = held
        return {"status": status}

    def _claim(self, request: Request) -> Answer:
        held = self._take(request.id, self._approved)
        now, taint = self._judge(held.call, count=False, limits=False)
        if now.decision == "deny":
            self._ledger.append([self._step(held, "cancel", "cancelled")])
            raise Conflict(f"the call would now be denied: {now.reason}")
        released = {"tool": held.verdict.tool, "args": held.verdict.args, **reporting.output_handling(now)}
        return released | self._release(held, self._step(held, "claim", "claimed"), taint)

    def _cancel(self, request: Request) -> Answer:
        self._ledger.append(
            [self._step(self._take(request.id, self._held, self._approved), "cancel", "cancelled")]
        )
        return {}

    def _outcome(self, request: Request) -> Answer:
        call_id, reported = request.id or "", requests.Outcome(**request.body)
        if not self._running.pop(call_id, False) and self._is_repeat(call_id, reported):
            return {}
        outcome = reporting.outcome_event(
            reported,
            actor_id=self._actor.id,
            call_id=call_id,
            trace_id=request.trace_id,
            salt=self._salt(call_id),
        )
        # The tool has run, so nothing waits for this to be flushed. The next decision's flush takes it along.
        self._ledger.append([outcome], flush=False)
        return {}

    def _is_repeat(self, call_id: str, reported: requests.Outcome) -> bool:
        """As on a server, an outcome may be reported again: a second record would read as a second run."""
        last = self._ledger.last_step(call_id)
        if last.get("type") != "outcome":
            return False
        if reported.leg == last.get("leg", 0) and reported.status != last["status"]:
            raise Conflict("another outcome is already recorded for this call")
        return reported.leg <= last.get("leg", 0)

    def _raise(self, session: str, report: requests.TaintReport) -> tuple[Taint, list[Event]]:
        level, changed = self._state.report(session, report.level, report.suspicious)
        source_hash = salted(self._salt(f"\0{session}"), report.source.encode())
        taint = event(
            "taint", actor={"id": self._actor.id}, session=session, level=level, source_hash=source_hash
        )
        return level, [taint] if changed else []

    def _taint(self, request: Request) -> Answer:
        level, events = self._raise(request.id or "", requests.convert(request.body, requests.TaintReport))
        if events:
            self._ledger.append(events)
        return {"level": level}

    def _describe(self, request: Request) -> Answer:
        """Nobody is here to accept a changed definition. Its fingerprint is recorded with each call."""
        requests.convert(request.body, requests.Definitions)
        return {}

    def _receipt(self, request: Request) -> Answer:
        raise InvalidInput("receipts come from a server; a local gate's ledger is verified whole")
