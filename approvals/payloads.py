"""Storing and reading the encrypted parts of a held call."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import msgspec
from django.db.models import F
from msgspec import Struct
from msgspec.structs import replace

from approvals import shown
from approvals.models import OPEN, Approval, ApprovalQuerySet, Payload
from approvals.preview import (
    CONTEXT_BUDGET,
    MAX_ARGUMENTS,
    MAX_EFFECTS,
    MIN_FIELD,
    Preview,
    Shown,
    clipped_definition,
    fields_of,
)
from custos.call import Actor, Call, Taint
from custos.errors import Conflict
from custos.policy import Policy, Verdict
from custos.policy.shell_reasons import explain_call
from custos_base import encryption

T = TypeVar("T")


class Damaged(Conflict):
    code = "damaged"

    def __init__(self) -> None:
        super().__init__("what is stored of this call is damaged, so it can't be shown, approved or run")


class Held(Struct):
    """The call as the agent made it, or as a reviewer edited it."""

    call: Call
    rewritten_args: dict[str, Any] | None = None

    @property
    def args(self) -> dict[str, Any]:
        """What the card shows, and what would run."""
        return self.call.args if self.rewritten_args is None else self.rewritten_args


class UnparsedCall(Struct):
    """A call's arguments and context as JSON text, which takes no more memory than it does on disk."""

    args: msgspec.Raw = msgspec.Raw(b"{}")
    context: msgspec.Raw = msgspec.Raw(b"null")


class _UnparsedHeld(Struct):
    call: UnparsedCall
    rewritten_args: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def shown(self) -> UnparsedCall:
        rewritten = self.rewritten_args != msgspec.Raw(b"null")
        return replace(self.call, args=self.rewritten_args) if rewritten else self.call


def _encrypt(approval_id: int, part: str, value: Struct) -> bytes:
    return encryption.encrypt(msgspec.json.encode(value), context=f"approval {approval_id} {part}")


def _decrypt(approval_id: int, part: str, encrypted: bytes | memoryview | None, kind: type[T]) -> T:
    try:
        data = encryption.decrypt(encrypted or b"", context=f"approval {approval_id} {part}")
        return msgspec.json.decode(data, type=kind)
    except (encryption.Damaged, msgspec.DecodeError):
        raise Damaged from None


def _read(approval: Approval, part: str, kind: type[T]) -> T:
    """The part as it is for `approval.args_hash`: an edit since that row was read makes this fail."""
    rows = Approval.objects.filter(pk=approval.pk, args_hash=approval.args_hash)
    for status, encrypted in rows.values_list("status", f"payload__{part}"):
        if encrypted is not None or status in OPEN:
            return _decrypt(approval.pk, part, encrypted, kind)
    raise Conflict("this call has been settled or edited, and these arguments are erased", code="erased")


def effects_in_words(approval: Approval, call: Call, policy: Policy) -> list[str]:
    """Say what a shell line or a coding tool would do, with the reason for the hold first."""
    lines = explain_call(policy, call, cast(Taint, approval.taint), Actor(approval.agent.name))
    first = [line[:MIN_FIELD] + "…" * (len(line) > MIN_FIELD) for line in lines[:MAX_EFFECTS]]
    return first + [f"… and {len(lines) - len(first):,} more"] * (len(lines) > len(first))


def rule_allows(policy: Policy, verdict: Verdict) -> bool:
    """Say whether the rule that a verdict names would by itself let the call run."""
    rule = policy.rules_by_id.get(verdict.rule)
    return rule is not None and rule.decision == "allow"


def create(
    approval: Approval,
    call: Call,
    verdict: Verdict,
    *,
    policy: Policy,
    sources: Sequence[str] = (),
    definition_diff: str = "",
    grant_scopes: Sequence[str] = (),
    no_grant_reason: str = "",
) -> None:
    """Make and store all that the card of a newly saved `approval` needs.

    `sources` names what tainted the session. `no_grant_reason` ends the sentence "This call can't be
    remembered: …", and is shown when there are no `grant_scopes`.
    """
    card = Preview(
        fields_of(verdict.args),
        more=max(0, len(verdict.args) - MAX_ARGUMENTS),
        lasts=bool(verdict.approval and verdict.approval.lasts == "until_new_content"),
        rule_allows=rule_allows(policy, verdict),
        has_limits=bool(policy.limits),
        effects=effects_in_words(approval, replace(call, tool=verdict.tool, args=verdict.args), policy),
        asked_tool=call.tool if verdict.rewritten else "",
        unvouched=verdict.unvouched if approval.taint != "clean" else (),
        sources=list(sources),
        definition_diff=clipped_definition(definition_diff),
        targets=verdict.targets,
        no_grant_reason=no_grant_reason,
    )
    if grant_scopes and verdict.approval and (limits := verdict.approval.remember):
        card.grant_scopes = tuple(grant_scopes)
        card.grant_seconds, card.grant_uses = limits.max_seconds, limits.max_uses
    store(approval, Held(call, verdict.args if verdict.rewritten else None), verdict, card, new=True)


def store(approval: Approval, held: Held, verdict: Verdict, preview: Preview, *, new: bool) -> None:
    context = held.call.context or {}
    preview.context = fields_of(context, CONTEXT_BUDGET)
    preview.more_context = max(0, len(context) - MAX_ARGUMENTS)
    # An edit that the policy would allow outright has no terms, and the card's earlier ones stay.
    if paths := verdict.approval.show if verdict.approval else preview.shown.paths:
        preview.shown = shown.values_of(paths, held.call, held.args)
    else:
        preview.shown = Shown()
    Payload(
        pk=approval.pk,
        preview=_encrypt(approval.pk, "preview", preview),
        verdict=_encrypt(approval.pk, "verdict", replace(verdict, args={})),
        call=_encrypt(approval.pk, "call", held),
    ).save(force_insert=new)


def keep_for_repeats(approval: Approval, verdict: Verdict) -> None:
    """Keep a claim's answer until `approval.expires_at`."""
    encrypted = _encrypt(approval.pk, "verdict", replace(verdict, args={}))
    Payload.objects.filter(pk=approval.pk).update(verdict=encrypted, erase_at=approval.expires_at)


def held(approval: Approval) -> Held:
    return _read(approval, "call", Held)


def verdict(approval: Approval) -> Verdict:
    """The latest verdict, less its arguments."""
    return _read(approval, "verdict", Verdict)


def preview(approval: Approval) -> Preview:
    return _read(approval, "preview", Preview)


def with_part(rows: ApprovalQuerySet, part: str) -> list[tuple[Approval, bytes | None]]:
    """Return each call with one encrypted part, both from one query so that they belong together."""
    # Prefetched votes point back to their call. Left on the call, the part would be in that reference
    # cycle, and stay in memory until the next full collection.
    return [(each, vars(each).pop("encrypted")) for each in rows.annotate(encrypted=F(f"payload__{part}"))]


def open_preview(approval_id: int, encrypted: bytes | memoryview | None) -> Preview:
    return _decrypt(approval_id, "preview", encrypted, Preview)


def unparsed(approval: Approval) -> UnparsedCall:
    return _read(approval, "call", _UnparsedHeld).shown


def open_held(approval_id: int, encrypted: bytes | memoryview | None) -> Held:
    return _decrypt(approval_id, "call", encrypted, Held)


def open_unparsed(approval_id: int, encrypted: bytes | memoryview | None) -> UnparsedCall:
    return _decrypt(approval_id, "call", encrypted, _UnparsedHeld).shown


def erase(approval_ids: Iterable[int]) -> None:
    Payload.objects.filter(pk__in=list(approval_ids)).delete()
