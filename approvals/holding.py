"""Making a held call's card. The agent API calls this inside its transaction, with the agent's row locked."""

from datetime import UTC, datetime

from django.db import connection
from django.utils import timezone

from accounts import sessions
from accounts.models import Agent
from approvals import grants, payloads
from approvals.models import ASKED_IN_CLIENT, Approval, PrunedDenial, decrypt_text
from approvals.signals import needs_attention
from approvals.transitions import TOPIC
from custos.lifecycle.state import NewHold
from custos.lifecycle.taint import session_key
from custos.policy import Policy
from custos_base import secret, stored_hashes
from custos_base.db import query
from custos_base.wakeups import wake

_PENDING = """SELECT COUNT(*), COALESCE(SUM(size), 0) FROM approvals_approval
    WHERE agent_id = %s AND status = 'pending' AND expires_at > %s"""
_REJECTION = """SELECT id, encrypted_comment FROM approvals_approval
    WHERE call_fingerprint = %s AND denial_stands
    UNION ALL SELECT 0, NULL FROM approvals_pruneddenial WHERE digest = %s LIMIT 1"""


def pending(agent_pk: int) -> tuple[int, int]:
    """Return how many of an agent's calls wait for review, and their bytes."""
    [(count, size)] = query(_PENDING, [agent_pk, connection.ops.adapt_datetimefield_value(timezone.now())])
    return count, size


def rejection(fingerprint: str) -> str | None:
    """Return the comment of a remembered rejection, or None if none stands."""
    for form in stored_hashes.forms(fingerprint):
        for pk, comment in query(_REJECTION, [form, PrunedDenial.digest_of(form)]):
            return decrypt_text(pk, comment)
    return None


def make_card(agent: Agent, new: NewHold, *, policy: Policy, key_id: int | None) -> Approval:
    """Store a held call and announce it. Nothing is recorded here: the call's decision is the record."""
    hold, call, verdict, terms, now = new.hold, new.call, new.verdict, new.terms, timezone.now()
    approval = Approval(
        agent=agent,
        call_id=hold.call_id,
        trace_id=hold.trace_id,
        key_id=key_id,
        session=hold.session,
        user=hold.user,
        server=call.server or "",
        tool=hold.tool,
        args_hash=hold.args_hash,
        size=new.size,
        policy=policy.id,
        policy_hash=policy.hash,
        rule=verdict.rule,
        reason=verdict.reason,
        risk=verdict.risk,
        taint=new.taint,
        assignee=ASKED_IN_CLIENT if hold.by == "client" else new.assignee,
        group=terms.group or "",
        quorum=terms.quorum,
        not_owner=terms.not_owner,
        created_at=now,
        expires_at=datetime.fromtimestamp(hold.expires_at, UTC),
        call_fingerprint=stored_hashes.conceal(new.fingerprint),
        salt_version=secret.current().version,
    )
    approval.escalate_by(terms, now)
    approval.save(force_insert=True)
    if hold.by == "client":  # The client has the arguments, and nobody else is to see them.
        return approval
    scopes, why_not = grants.on_offer(new)
    payloads.create(
        approval,
        call,
        verdict,
        policy=policy,
        sources=sessions.sources(agent, session_key(hold.session, hold.user)) if new.taint != "clean" else (),
        definition_diff=new.definition_diff,
        grant_scopes=scopes,
        no_grant_reason=why_not,
    )
    needs_attention.send(Approval, approval=approval, reason="held")
    wake(TOPIC, [approval.pk])
    return approval
