"""A standing cast, a small policy, and real calls decided in this process."""

import json

import pytest
from msgspec import to_builtins

from accounts.actions import add_agent, add_user
from accounts.credentials import digest
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.operations import Operation
from policies import store
from policies.actions import publish
from tests.accounts.conftest import admin, as_admin, auditor, reviewer  # noqa: F401
from tests.accounts.steps import signed_in
from tests.accounts.two_web_processes import balanced, open_page, second_web  # noqa: F401

OFFICE = """\
# Agreed with finance.
version: 1
id: office
rules:
  # Reading is harmless.
  - id: reading
    when: {tool: read_*}
    decision: allow

  - id: large-payments
    when: {tool: pay, args.amount: {gt: 1000}}
    decision: needs_approval

  - id: payments   # up to the limit
    when: {tool: pay}
    decision: allow
"""


class Caller:
    """An agent whose calls go through the agent API's own batch."""

    def __init__(self, policy, name):
        self.agent, self._key = add_agent(name, policy=policy, by="test")

    def __call__(self, tool, args=None, **fields):
        return self.many([{"tool": tool, "args": args or {}, **fields}])[0]

    def request(self, kind, call_id, body):
        return self.many([body], kind, call_id)[0]

    def many(self, bodies, kind="call", call_id=None):
        key = digest(self._key)
        operations = [Operation(kind, call_id, json.dumps(b).encode(), key=key, deliver=id) for b in bodies]
        for operation in operations:
            operation.parse()
        settle(operations, BackPressure())
        for operation in operations:
            if operation.detour:
                operation.detour()
                settle([operation], BackPressure())
        return [to_builtins(operation.answer) for operation in operations]


def send(client, page, text, name="office", base=None, **fields):
    """Post a policy's text as a browser does, with CRLF."""
    base = store.current_hash(name) if base is None else base
    return client.post(
        f"/policies/{page}/{name}/", {"source": text.replace("\n", "\r\n"), "base": base, **fields}
    )


@pytest.fixture
def office(db):
    return publish(OFFICE, by="test")[0]


@pytest.fixture
def call(office):
    return Caller("office", "mailer")


@pytest.fixture
def as_other_admin(db):
    return signed_in(add_user("bo", roles=["admin"], by="test"))
