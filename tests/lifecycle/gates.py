"""The server and the local gate behind one face, on a clock that the test moves."""

import json
from datetime import UTC, datetime
from unittest import mock

import msgspec
from django.db import connection
from django.utils import timezone

from accounts.actions import add_agent, add_user
from approvals.actions import cast_vote
from approvals.models import Approval
from custos.errors import Conflict, RequestFailed
from custos.evidence.records import new_id
from custos.gate.local import LocalTransport
from custos.gate.transport import Request
from custos.policy import load_policy
from custos_base.db import query
from policies.actions import publish
from tests.agent_api.in_process import perform
from tests.approvals.office import events


class Clock:
    def __init__(self):
        self.now = 1_900_000_000.0
        self._patches = [
            mock.patch("time.time", lambda: self.now),
            mock.patch.object(timezone, "now", lambda: datetime.fromtimestamp(self.now, UTC)),
        ]

    def __enter__(self):
        for patch in self._patches:
            patch.start()
        return self

    def __exit__(self, *_):
        for patch in self._patches:
            patch.stop()


class _Gate:
    def ask(self, op, id=None, /, **body):
        """The answer as JSON, or the code and message of the refusal."""
        try:
            return msgspec.to_builtins(self._ask(op, id, body))
        except RequestFailed as refusal:
            return {"error": refusal.code, "message": str(refusal)}

    def call(self, tool, args=None, **fields):
        return self.ask("call", **{"tool": tool, "args": args or {}, "id": new_id(), **fields})


class Server(_Gate):
    def __init__(self, policy, name="bot"):
        publish(policy, by="root")
        self.reviewer = add_user(f"reviewer-{name}", roles=["reviewer"], by="root")
        self.agent, self._key = add_agent(name, policy=load_policy(policy).id, owner=self.reviewer, by="root")

    def _ask(self, op, id, body):
        return perform(self._key, op, id, body)

    def edit(self, call_id, args):
        cast_vote(self.card(call_id).pk, "approve", by=self.reviewer, args=args)

    def card(self, call_id):
        return Approval.objects.get(agent=self.agent, call_id=call_id)

    def publish(self, policy):
        publish(policy, by="root")

    def stored(self):
        """Every value in the database, with the policies' own texts left out."""
        tables = [name for name in connection.introspection.table_names() if "polic" not in name]
        rows = [row for name in tables for row in query(f"SELECT * FROM {name}")]
        return repr(
            [bytes(value) if isinstance(value, memoryview) else value for row in rows for value in row]
        )

    def vote(self, call_id, approved):
        for held in Approval.objects.filter(agent=self.agent, call_id=call_id):
            try:
                cast_vote(held.pk, "approve" if approved else "deny", by=self.reviewer)
            except Conflict:
                return

    def records(self):
        return [each for each in events() if each.get("actor", {}).get("id") == self.agent.name]

    def close(self):
        pass


class Local(_Gate):
    def __init__(self, policy, folder, name="bot"):
        self._path, self._name = folder / "ledger.jsonl", name
        self._link = LocalTransport(load_policy(policy), self._path, None, name, False)

    def publish(self, policy):
        """Start again, as another process would."""
        self.close()
        self._link = LocalTransport(load_policy(policy), self._path, None, self._name, False)

    def stored(self):
        return repr([path.read_bytes() for path in self._path.parent.glob("ledger.*")])

    def _ask(self, op, id, body):
        return self._link.ask(Request(op, id, body))

    def vote(self, call_id, approved):
        self.ask("vote", call_id, approved=approved)

    def records(self):
        return [each for each in map(json.loads, self._path.read_bytes().splitlines()) if "actor" in each]

    def close(self):
        self._link.close()
