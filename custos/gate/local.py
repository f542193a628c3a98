"""The gate without a server: the same lifecycle, on a ledger file and a state file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from custos.call import Actor
from custos.errors import InvalidInput, NotFound, Unavailable
from custos.evidence.local_ledger import FileLedger
from custos.gate.flows import Callback, Flow
from custos.gate.local_state import FileState
from custos.gate.result import Result
from custos.gate.transport import Answer, Request, Transport, encode, status_of
from custos.lifecycle import calls, holds, taint, verdicts
from custos.lifecycle.state import Step
from custos.policy import Policy, load_policy_file
from custos.protocol import requests
from custos.protocol.answers import CallStatus, ChangedTools


class LocalTransport(Transport):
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
        self._state = FileState(self._ledger, Actor(actor), self._policy)
        self._on_approve = on_approve

    def ask(self, request: Request) -> Answer:
        state, policy, op = self._state, self._policy, request.op
        try:
            if op == "outcome":
                outcome: requests.Outcome = requests.convert(request.body, requests.Outcome)
                return state.run(partial(calls.finish, state, request.id or "", outcome), lock=False)
            if op not in ("call", "check"):
                return self._take(op, request.id or "", request.body)
            asked = calls.submitted(encode(request.body), state.blind, written_here=True)
            done = verdicts.prejudge(state, policy, asked.call) if policy.engine != "native" else None
            if op == "check":
                return state.run(partial(calls.check, state, asked.call, done=done), lock=False)
            return state.run(partial(calls.decide, state, asked, done=done), lock=False)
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

    def _take(self, op: str, id: str, fields: dict[str, Any]) -> Any:
        """Take an operation other than a call, a check or an outcome."""
        state, policy = self._state, self._policy
        if op == "receipt":
            raise InvalidInput("receipts come from a server; a local gate's ledger is verified whole")
        body: Any = requests.convert(fields, requests.BODIES["answer" if op == "vote" else op])
        if op == "describe":  # Nobody is here to accept a change. Each call's record has its fingerprint.
            from custos.tools.screening import always_denied, holds_injection

            names = [tool["name"] for tool in body.tools]
            injected = [tool["name"] for tool in body.tools if holds_injection(tool)]
            return ChangedTools(injected, always_denied(policy, names, body.server, state.actor))
        if op == "status" and state.kept(id) is None:  # Don't search the ledger for it.
            raise NotFound("this gate holds no call with this id")
        steps: dict[str, Callable[[float], Step]] = {
            "status": lambda now: holds.status(state, id, now),
            "vote": lambda now: holds.vote(state, id, body.approved, now),
            "answer": lambda now: holds.answer(state, id, body.approved, now),
            "claim": lambda now: holds.claim(state, id, body.claimant, now),
            "cancel": lambda now: holds.cancel(state, id, now),
            "taint": lambda now: taint.report(state, id, body, now),
        }
        return state.run(steps[op], lock=True)

    def review(self, held: Result, wait: float | None) -> Flow[CallStatus]:
        """Put a held call to the callback, which is this gate's one reviewer."""
        status = yield Request("status", held.id, {})
        if status.status != "pending":
            return status
        if (shown := self._state.under_review(held.id)) is None:
            raise NotFound("this gate holds no such call")
        terms = shown.approval or self._policy.approval
        if self._on_approve is None and held.shared and terms.quorum == 1 and not terms.group:
            return status  # A gate that has a callback may resume it.
        if self._on_approve is None or terms.quorum > 1 or terms.group:
            yield Request("cancel", held.id, {})
            lack = "several reviewers" if terms.quorum > 1 else "a reviewer"
            lack += f" of the group {terms.group}" if terms.group else ""
            reason = f"it needs {lack} ({held.reason.rstrip('.')}), and this local gate has none to ask"
            return status_of(held, "cancelled", reason)
        # The callback sees a copy of what would run, so it can neither mistake nor change that.
        about = {
            name: getattr(held, name) for name in ("id", "decision", "status", "rule", "reason", "trace_id")
        }
        approved = (
            yield Callback(self._on_approve, Result(**about, tool=shown.tool, args=shown.args))
        ) is True
        return (yield Request("vote", held.id, {"approved": approved}))


def clear_session(session: str, ledger: str | os.PathLike[str] | None, *, actor: str, by: str) -> str:
    """Make a local gate's session clean, on its ledger, and return the taint that it had."""
    with FileLedger(Path(ledger) if ledger else None) as opened:
        state = FileState(opened, Actor(actor), None)
        try:
            return state.clear_session(session, by=by).level
        finally:
            state.close()
