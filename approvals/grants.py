"""Approve and remember: giving, using and ending grants."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from django.utils import timezone
from msgspec import Meta, Struct

from accounts import sessions
from accounts.models import AgentKey, User
from approvals import payloads, rollback_check, voters
from approvals.models import Approval, Grant, State, encrypt_text
from approvals.preview import as_json
from custos.call import TAINTS, Taint
from custos.errors import Conflict, InvalidInput, NotFound
from custos.evidence.records import admin_event, timestamp
from custos.lifecycle import fingerprints
from custos.lifecycle.state import NewHold
from custos.lifecycle.taint import session_key
from custos.policy import Policy
from custos.protocol.canonical import canonical
from custos.text import one_line
from custos_base import encryption, stored_hashes
from custos_base.db import write
from ledger.recording import record
from policies import store

MAX_SUMMARY = 2000
SYSTEM = "(custos)"


class GrantRequest(Struct, forbid_unknown_fields=True):
    """The grant that a reviewer asks for. A limit left out is the rule's own."""

    scope: Literal["arguments", "targets"] = "arguments"
    seconds: Annotated[float, Meta(gt=0)] | None = None
    uses: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None


def on_offer(new: NewHold) -> tuple[tuple[str, ...], str]:
    """Return the scopes that a grant for a held call could have, or else why it can have none."""
    if new.definition_diff:
        return (), "its tool's definition has changed"
    if new.verdict.limit:
        return (), "it is over a limit, which no grant can lift"
    if new.terms.remember is None:
        return (), "the caller asked for a person" if new.call.restrict else "its rule does not allow that"
    if not new.terms.permits_grants:
        return (), "it needs several people's approval"
    if new.verdict.taints and new.taint == "clean":
        return (), "running it taints its session, which would end the grant at once"
    return tuple(fingerprints.grant_scopes(new.verdict)), ""


def give(approval: Approval, wanted: GrantRequest, *, by: User) -> Grant:
    """Part of the vote that approves the call, and in its transaction."""
    offer = payloads.preview(approval)
    if wanted.scope not in offer.grant_scopes:
        raise InvalidInput(f"this call can't be remembered by its {wanted.scope}", code="grant_not_permitted")
    seconds, uses = wanted.seconds or offer.grant_seconds, wanted.uses or offer.grant_uses
    if seconds > offer.grant_seconds or (offer.grant_uses and uses and uses > offer.grant_uses):
        most = f"{offer.grant_seconds:g} seconds" + (
            f" and {offer.grant_uses} uses" if offer.grant_uses else ""
        )
        raise InvalidInput(f"the rule permits a grant of at most {most}", code="grant_not_permitted")
    held, verdict = payloads.held(approval), payloads.verdict(approval)
    verdict.args = held.args
    values = fingerprints.grant_scopes(verdict)[wanted.scope]
    policy = store.by_hash(approval.policy_hash)
    bound = fingerprints.bound_context(policy, held.call)
    lines = [as_json(values, indent=0)]
    lines += [f"{one_line(path)}: {as_json(value, indent=0)}" for path, value in bound.items()]
    summary = "\n".join(line[:MAX_SUMMARY] + "…" * (len(line) > MAX_SUMMARY) for line in lines)
    fingerprint = fingerprints.of_grant(
        encryption.blind, approval.agent_id, policy, held.call, verdict, wanted.scope, values
    )
    grant = Grant(
        approval=approval,
        scope=wanted.scope,
        call_fingerprint=stored_hashes.conceal(fingerprint),
        encrypted_summary=encrypt_text(approval.pk, summary),
        given_by=by.username,
        expires_at=timezone.now() + timedelta(seconds=seconds),
        max_uses=uses,
    )
    if ending := endings([grant]).get(approval.pk):
        raise Conflict(f"this call can no longer be remembered: {ending}", code="grant_not_permitted")
    grant.save()
    _record(
        grant,
        "grant.create",
        by.username,
        scope=grant.scope,
        values_hash=approval.hash_of(canonical(values)),
        expires=timestamp(grant.expires_at.timestamp()),
        max_uses=uses,
        policy_hash=approval.policy_hash,
    )
    return grant


def live() -> QuerySet[Grant]:
    return Grant.objects.filter(ended_at=None).select_related("approval__agent")


def covering(candidates: list[str], *, policy: Policy | None, taint: Taint) -> int | None:
    """Return a grant that covers a call with one of these fingerprints, locked until it is spent."""
    stored = [form for each in candidates for form in stored_hashes.forms(each)]
    rows = live().filter(call_fingerprint__in=stored).order_by("pk")
    found = list(rows.select_for_update(of=["self"]))
    if not found or policy is None or rollback_check.suspected():
        return None
    over = endings(found)
    for grant in found:
        if grant.approval_id in over:
            end(grant, over[grant.approval_id])
        elif grant.approval.policy_hash == policy.hash and not _above(taint, grant.approval.taint):
            return grant.pk
    return None


def spend(grant_id: int) -> None:
    grant = live().get(pk=grant_id)
    grant.uses += 1
    grant.save(update_fields=["uses"])
    if grant.uses == grant.max_uses:
        end(grant, "it was used up")


def endings(grants: list[Grant]) -> dict[int, str]:
    """Why each of these grants is over, by approval id. Those that still hold are left out."""
    if not grants:
        return {}
    approvals = [grant.approval for grant in grants]
    hashes = store.current_hashes({each.agent.policy for each in approvals})
    keys = {each.pk: (each.agent_id, session_key(each.session, each.user)) for each in approvals}
    levels = sessions.levels(set(keys.values()))
    revoked = AgentKey.objects.filter(
        pk__in=[each.key_id or 0 for each in approvals], revoked_at__isnull=False
    )
    revoked_keys = set(revoked.values_list("pk", flat=True))
    active = User.objects.filter(username__in={grant.given_by for grant in grants}, is_active=True)
    givers = {user.username: voters.groups_of(user) for user in active}
    over = {}
    for grant, approval in zip(grants, approvals, strict=True):
        if grant.expires_at <= timezone.now():
            over[approval.pk] = "its time ran out"
        elif hashes.get(approval.agent.policy) != approval.policy_hash:
            over[approval.pk] = "the policy changed"
        elif _above(levels.get(keys[approval.pk], "clean"), approval.taint):
            over[approval.pk] = "the session's taint rose"
        elif approval.status == State.DENIED:
            over[approval.pk] = "its call was refused"
        elif approval.key_id in revoked_keys:
            over[approval.pk] = "the agent's key was revoked"
        elif voters.audience_of(approval).isdisjoint(givers.get(grant.given_by, ())):
            over[approval.pk] = f"{grant.given_by} may no longer approve such calls"
    return over


def end(grant: Grant, ending: str, *, action: str = "grant.end", by: str = SYSTEM) -> bool:
    """False if a revocation, a use or another worker's sweep ended it first."""
    changes = {"ended_at": timezone.now(), "ending": ending, "encrypted_summary": None}
    if not Grant.objects.filter(pk=grant.pk, ended_at=None).update(**changes):
        return False
    _record(grant, action, by, reason=ending)
    return True


def visible_to(user: User) -> QuerySet[Grant]:
    """Admins see every grant, so that they can revoke it; only its reviewers see what it covers."""
    rows = Grant.objects.select_related("approval__agent")
    return rows if user.is_admin else rows.filter(voters.shown_to(voters.groups_of(user), "approval__"))


def revoke(grant_id: int, *, by: User) -> None:
    with write():
        grant = visible_to(by).filter(pk=min(grant_id, voters.MAX_ID)).first()
        if grant is None:
            raise NotFound("there is no such grant")
        if not end(grant, f"{by.username} revoked it", action="grant.revoke", by=by.username):
            raise Conflict("this grant has already ended")


def _above(level: str, limit: str) -> bool:
    return TAINTS.index(level) > TAINTS.index(limit)


def _record(grant: Grant, action: str, by: str, **detail: Any) -> None:
    approval = grant.approval
    about = {
        "grant": grant.pk,
        "agent": approval.agent.name,
        "call_id": approval.call_id,
        "tool": approval.tool,
    }
    record(admin_event(action, by=by, subject=f"grant {grant.pk}", **about, **detail))
