"""What one batch reads and writes: a few statements at its start and end, however many operations it has."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

from accounts import sessions
from custos.evidence.signing import Signer
from custos.lifecycle.state import CLEAN, KeptCall, Session
from custos.protocol.records import DecisionRecord
from custos_base import secret, stored_hashes
from custos_base.db import insert, marks, query
from decisions import kept_answers, pruned_ids
from ledger import token_key
from ledger.recording import record
from policies import counters, inputs


class BatchState:
    """Rows are keyed by their agent's pk and their own name. The whole batch happens at one time, `now`."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.calls: dict[tuple[int, str], KeptCall] = {}
        #: The version of the secret that new calls' salts derive from, and that of each earlier call.
        self.salt_version = secret.current().version
        self.salt_versions: dict[tuple[int, str], int] = {}
        self._named: dict[int, set[str]] = {}
        self._pruned: dict[tuple[int, str], bool] = {}
        self.sessions: dict[tuple[int, str], Session] = {}
        self.counters = counters.now(now)
        self.events: list[Any] = []
        self.inputs: list[inputs.KeptInput] = []
        self.definitions: dict[tuple[int, str, str], Any] = {}
        #: The new outcomes of calls that earlier batches wrote, by row.
        self.outcomes: dict[int, str] = {}
        #: Calls that earlier batches wrote, and whose claims have changed what is kept of them.
        self.revised: list[KeptCall] = []

    def load(self, call_ids: dict[int, set[str]], session_keys: Collection[tuple[int, str]]) -> None:
        self._named = call_ids
        for agent, ids in call_ids.items():
            for pk, call_id, content, first, approval_id, outcome in query(
                "SELECT id, call_id, content, answer, approval_id, outcome FROM decisions_call "
                f"WHERE agent_id = %s AND call_id IN ({marks(len(ids))})",
                [agent, *ids],
            ):
                self.calls[agent, call_id] = KeptCall(
                    call_id,
                    stored_hashes.reveal(content),
                    kept_answers.decode(first),
                    outcome,
                    pk,
                    approval_id,
                )
                self.salt_versions[agent, call_id] = stored_hashes.version_of(content)
        self.sessions = dict.fromkeys(session_keys, CLEAN) | sessions.read(session_keys)

    def was_pruned(self, agent: int, chosen_id: str) -> bool:
        """The first question about an agent reads the answer for all of its ids in the batch."""
        if (agent, chosen_id) not in self._pruned:
            pairs = [(agent, each) for each in {chosen_id, *self._named.get(agent, ())}]
            self._pruned |= dict.fromkeys(pairs, False) | dict.fromkeys(pruned_ids.among(pairs), True)
        return self._pruned[agent, chosen_id]

    @cached_property
    def token_signer(self) -> Signer:
        """After a rotation this process may lack the key, and then the step that asks for it is refused."""
        return token_key.signer()

    def record_events(self) -> None:
        """Call this before code that records by itself, so that the ledger keeps the order of things."""
        if self.events:
            for event in self.events if self.salt_version else ():
                if isinstance(event, DecisionRecord):
                    event.salt_version = self.salt_version
            record(*self.events)
            self.events = []

    def save(self) -> None:
        self.record_events()
        conceal = stored_hashes.conceal if self.salt_version else str
        insert(
            "decisions_call",
            ("agent_id", "call_id", "content", "answer", "approval_id", "outcome"),
            [
                (
                    agent,
                    call_id,
                    conceal(call.content),
                    kept_answers.encode(call.first),
                    call.hold_row,
                    call.outcome,
                )
                for (agent, call_id), call in self.calls.items()
                if call.row is None
            ],
        )
        by_outcome = defaultdict(list)
        for pk, outcome in self.outcomes.items():
            by_outcome[outcome].append(pk)
        for outcome, pks in by_outcome.items():
            query(f"UPDATE decisions_call SET outcome = %s WHERE id IN ({marks(len(pks))})", [outcome, *pks])
        for call in self.revised:
            query(
                "UPDATE decisions_call SET answer = %s WHERE id = %s",
                [kept_answers.encode(call.first), call.row],
            )
        self.counters.save()
        if self.inputs:
            inputs.keep(self.inputs)
