"""A stored policy that asks a real OPA: at edits, at claims and in previews."""

import httpx
import pytest
from django.db import connection

from approvals.actions import cast_vote
from approvals.models import Approval
from custos.errors import Forbidden
from custos.policy.opa import Opa
from policies.actions import publish, set_input_log
from tests.policies.conftest import Caller
from tests.policies.test_preview import moves
from tests.support.opa import running_opa

REGO = """package custos
default decision := false
decision := {"decision": "needs_approval", "rule": "pay"} if input.args.amount < %d
"""


@pytest.fixture(scope="module")
def opa():
    with running_opa() as url:
        yield url


def hold_below(opa, limit):
    httpx.put(f"{opa}/v1/policies/custos", content=REGO % limit, trust_env=False).raise_for_status()


@pytest.fixture
def text(opa):
    hold_below(opa, 100)
    return f"id: office\nopa: {{url: '{opa}/v1/data/custos/decision', timeout: 20s}}\n"


@pytest.mark.django_db(transaction=True)
def test_opa_judges_edits_and_claims_afresh_and_outside_any_transaction(opa, text, reviewer, monkeypatch):
    in_transaction, ask = [], Opa.__call__

    def watched(self, facts):
        in_transaction.append(connection.in_atomic_block)
        return ask(self, facts)

    monkeypatch.setattr(Opa, "__call__", watched)
    publish(text, by="test")
    call = Caller("office", "payer")
    call.many([{"tool": "pay", "args": {"amount": 50}, "id": name} for name in ("edited", "plain")])
    edited, plain = Approval.objects.order_by("pk")
    with pytest.raises(Forbidden, match="denied by"):
        cast_vote(edited.pk, "approve", by=reviewer, args={"amount": 500})
    cast_vote(edited.pk, "approve", by=reviewer, args={"amount": 5})
    cast_vote(plain.pk, "approve", by=reviewer)
    hold_below(opa, 10)
    assert call.request("claim", "edited", {})["args"] == {"amount": 5}
    assert "now refused" in call.request("claim", "plain", {})["error"]["message"]
    assert in_transaction == [False] * 6


def test_nothing_is_released_while_opa_gives_no_answer(opa, text, reviewer):
    publish(text, by="test")
    call = Caller("office", "payer")
    call("pay", {"amount": 5}, id="c")
    cast_vote(Approval.objects.get().pk, "approve", by=reviewer)
    httpx.delete(f"{opa}/v1/policies/custos", trust_env=False).raise_for_status()
    assert "undefined" in call.request("claim", "c", {})["error"]["message"]


def test_a_preview_asks_opa_about_kept_inputs_even_when_the_text_is_unchanged(opa, text, db):
    publish(text, by="test")
    call = Caller("office", "payer")
    call("unkept", {"amount": 50})
    set_input_log("office", 1, by="test")
    call.many([{"tool": "pay", "args": {"amount": amount}} for amount in (5, 50)])
    hold_below(opa, 10)
    assert moves(text) == {("unkept", "needs_approval", "unknown"): 1, ("pay", "needs_approval", "deny"): 1}
