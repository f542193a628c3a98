"""What one batch reads and writes: a few statements at its start and end, however many operations it has."""

import time
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

import msgspec

from accounts import sessions
from custos.call import RATE_WINDOW_SECONDS, Taint
from custos.evidence.records import Event
from custos.evidence.signing import Signer
from custos_base.db import insert, marks, query
from decisions.callers import Caller
from ledger import token_key
from ledger.recording import record
from policies import inputs

_encode = msgspec.msgpack.Encoder().encode


class Kept(msgspec.Struct, array_like=True):
    """A first answer, less what can be derived again: the salt, rewritten arguments and the token."""

    answer: dict[str, Any]
    trace_id: str
    span_id: str
    at: float
    taint: Taint
    rewritten: bool
    #: A reviewer's words in the answer, encrypted.
    comment: bytes
    #: For a held call, the changes to its tool that were already on offer.
    offers: tuple[str, ...] = ()


_decode = msgspec.msgpack.Decoder(Kept).decode


class Decided(msgspec.Struct):
    """A row of `DecidedCall`. `pk` is None until the batch has written it."""

    pk: int | None
    content: str
    kept: Kept
    approval_id: int | None = None
    outcome: str = ""


class Books:
    def __init__(self, call_ids: dict[int, set[str]], session_keys: Collection[tuple[int, str]]) -> None:
        self.calls: dict[tuple[int, str], Decided] = {}
        for agent, ids in call_ids.items():
            for pk, call_id, content, kept, approval_id, outcome in query(
                "SELECT id, call_id, content, answer, approval_id, outcome FROM decisions_call "
                f"WHERE agent_id = %s AND call_id IN ({marks(len(ids))})",
                [agent, *ids],
            ):
                self.calls[agent, call_id] = Decided(pk, content, _decode(kept), approval_id, outcome)
        self.events: list[Event] = []
        self.inputs: list[inputs.KeptInput] = []
        self.definitions: dict[tuple[int, str, str], Any] = {}
        self._session_keys = session_keys
        self._levels: dict[tuple[int, str], Taint] | None = None
        self._finished: dict[int, str] = {}
        self._recent: dict[tuple[int, str], int] = {}
        self._hits: list[tuple[int, str, float]] = []

    @cached_property
    def token_signer(self) -> Signer:
        """Take it before releasing anything: after a rotation, this process may lack the key."""
        return token_key.signer()

    def taint(self, caller: Caller, session: str | None) -> Taint:
        if session is None:
            return "clean"
        if self._levels is None:
            self._levels = sessions.levels(self._session_keys)
        return self._levels.get((caller.pk, session), "clean")

    def raise_taint(self, caller: Caller, session: str, **report: Any) -> Taint:
        self.record_events()
        level = sessions.report(caller.agent, session, **report)
        if self._levels is not None:
            self._levels[caller.pk, session] = level
        return level

    def forget_taint(self) -> None:
        """For when something else in the transaction may have raised it."""
        self._levels = None

    def recent(self, caller: Caller, tool: str) -> int:
        if (caller.pk, tool) not in self._recent:
            sql = "SELECT count(*) FROM decisions_ratehit WHERE agent_id = %s AND tool = %s AND at > %s"
            self._recent[caller.pk, tool] = query(sql, [caller.pk, tool, time.time() - RATE_WINDOW_SECONDS])[
                0
            ][0]
        return self._recent[caller.pk, tool]

    def count(self, caller: Caller, tool: str) -> None:
        self._recent[caller.pk, tool] = self.recent(caller, tool) + 1
        self._hits.append((caller.pk, tool, time.time()))

    def finish(self, call: Decided, outcome: str) -> None:
        call.outcome = outcome
        if call.pk is not None:
            self._finished[call.pk] = outcome

    def record_events(self) -> None:
        """Call this before code that records by itself, so that the ledger keeps the order of things."""
        if self.events:
            record(*self.events)
            self.events = []

    def close(self) -> None:
        self.record_events()
        insert(
            "decisions_call",
            ("agent_id", "call_id", "content", "answer", "approval_id", "outcome"),
            [
                (agent, call_id, call.content, _encode(call.kept), call.approval_id, call.outcome)
                for (agent, call_id), call in self.calls.items()
                if call.pk is None
            ],
        )
        by_outcome = defaultdict(list)
        for pk, outcome in self._finished.items():
            by_outcome[outcome].append(pk)
        for outcome, pks in by_outcome.items():
            query(f"UPDATE decisions_call SET outcome = %s WHERE id IN ({marks(len(pks))})", [outcome, *pks])
        if self._hits:
            insert("decisions_ratehit", ("agent_id", "tool", "at"), self._hits)
        if self.inputs:
            inputs.keep(self.inputs)
