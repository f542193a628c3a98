"""Held calls, their votes, and the grants that reviewers give."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from custos.protocol.canonical import salted
from custos_base import encryption
from custos_base.digests import short_digest

if TYPE_CHECKING:
    from custos.policy import ApprovalTerms


class State(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    CLAIMED = "claimed"
    REJECTED = "rejected"  # by a reviewer
    DENIED = "denied"  # approved, then refused when it was claimed
    EXPIRED = "expired"
    CANCELLED = "cancelled"


#: The assignee of a call whose client asks its user itself. No account can have this name, so none sees it.
ASKED_IN_CLIENT = "(client)"
#: The states that have a deadline.
OPEN = (State.PENDING, State.APPROVED)


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def waiting(self) -> "ApprovalQuerySet":
        """Pending and in time, whether or not the worker has swept."""
        return self.filter(status=State.PENDING, expires_at__gt=timezone.now())

    def assigned_to(self, username: str) -> "ApprovalQuerySet":
        # The second condition is the index's own, without which SQLite would not use it.
        return self.filter(assignee=username, assignee__gt="")

    def locked(self, *, skip: bool = False) -> "ApprovalQuerySet":
        """Every change locks its row first, so votes, claims, cancellations and sweeps take turns."""
        return self.select_related("agent").select_for_update(of=["self"], skip_locked=skip)


class Approval(models.Model):
    """A held call. The row stays as history; its arguments are in `Payload`, which does not."""

    # The agent API locks the agent's row and then this one. A constraint would lock them the other way.
    agent = models.ForeignKey("accounts.Agent", models.PROTECT, db_constraint=False, db_index=False)
    call_id = models.TextField()
    trace_id = models.TextField()
    key_id = models.BigIntegerField(null=True)
    session = models.TextField(default="")
    user = models.TextField(default="")  # the id of the person that the call is made for
    server = models.TextField(default="")
    tool = models.TextField()
    args_hash = models.TextField()  # salted, of the arguments now on the card
    salt_version = models.PositiveIntegerField(default=0, db_default=0)  # of the secret that its salt is from
    size = models.PositiveIntegerField(default=0)
    edited = models.BooleanField(default=False)

    policy = models.TextField()
    policy_hash = models.TextField()
    rule = models.TextField(default="")
    reason = models.TextField(default="")
    risk = models.TextField()
    taint = models.TextField()

    # Under `by: user`, the one account that sees and decides the call, or ASKED_IN_CLIENT.
    assignee = models.TextField(default="")
    group = models.TextField(default="")  # empty: every reviewer
    quorum = models.PositiveIntegerField(default=1)
    not_owner = models.BooleanField(default=False)
    escalate_at = models.DateTimeField(null=True)  # cleared once it has happened
    escalate_group = models.TextField(default="")
    escalated = models.BooleanField(default=False)

    status = models.TextField(choices=State, default=State.PENDING)
    revision = models.PositiveIntegerField(default=1)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()  # the deadline for votes; once approved, for the claim
    decided_at = models.DateTimeField(null=True)
    decision = models.TextField(default="")  # the reviewers': "approve" or "deny"
    ending = models.TextField(default="")  # what the agent is told when there is no comment
    encrypted_comment = models.BinaryField(null=True)
    claimant = models.TextField(default="")  # blinded
    call_fingerprint = models.TextField(default="")  # blinded: equal for the same call in the same session
    denial_stands = models.BooleanField(default=False)
    encrypted_summary = models.BinaryField(null=True)  # the start of a remembered denial's arguments

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "call_id"], name="one_approval_per_call")]
        indexes = [
            models.Index(fields=["status", "expires_at", "revision"], name="approval_deadlines"),
            models.Index(fields=["agent", "status", "expires_at", "size"], name="approval_backlog"),
            models.Index(fields=["status", "escalate_at"], name="approval_escalations"),
            models.Index(fields=["assignee"], condition=models.Q(assignee__gt=""), name="approval_assignees"),
            models.Index(fields=["id"], condition=models.Q(denial_stands=True), name="approval_denial_list"),
            models.Index(
                fields=["call_fingerprint"], condition=models.Q(denial_stands=True), name="approval_denials"
            ),
        ]

    def get_absolute_url(self) -> str:
        return reverse("approvals:detail", args=[self.pk])

    @property
    def overdue(self) -> bool:
        return self.status in OPEN and self.expires_at <= timezone.now()

    @property
    def current_status(self) -> str:
        return State.EXPIRED if self.overdue else self.status

    @property
    def summary(self) -> str:
        return decrypt_text(self.pk, self.encrypted_summary)

    @property
    def stated_reason(self) -> str:
        """The reason for the hold, less the words that stand in for a rule that gives none."""
        first, _, rest = self.reason.partition("; ")
        return rest if first == f"held by rule {self.rule}" else self.reason

    @property
    def standing_votes(self) -> list["Vote"]:
        return [vote for vote in self.votes.all() if not vote.void]

    @property
    def comment(self) -> str:
        return decrypt_text(self.pk, self.encrypted_comment)

    @comment.setter
    def comment(self, text: str) -> None:
        self.encrypted_comment = encrypt_text(self.pk, text)

    def hash_of(self, data: bytes) -> str:
        """`data` as the ledger holds it for this call."""
        return salted(encryption.salt_for(self.agent.name, self.call_id, self.salt_version), data)

    def escalate_by(self, terms: "ApprovalTerms", start: datetime) -> None:
        after = terms.escalate_after
        self.escalate_at = None if after is None else start + timedelta(seconds=after)
        self.escalate_group = terms.escalate_group or ""
        self.escalated = False


class Payload(models.Model):
    """The encrypted parts of a held call. See `approvals.payloads`."""

    approval = models.OneToOneField(Approval, models.CASCADE, primary_key=True)
    erase_at = models.DateTimeField(null=True, db_index=True)
    preview = models.BinaryField()
    verdict = models.BinaryField()
    call = models.BinaryField()


class Vote(models.Model):
    approval = models.ForeignKey(Approval, models.CASCADE, related_name="votes")
    reviewer = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    name = models.TextField()
    choice = models.TextField()
    encrypted_comment = models.BinaryField(null=True)
    void = models.BooleanField(default=False)
    cast_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    @property
    def comment(self) -> str:
        return decrypt_text(self.approval_id, self.encrypted_comment)


def comments_of(votes: Iterable[Vote]) -> str:
    """Return what the agent is told of the votes that decided its call."""
    return "\n".join(filter(None, (vote.comment for vote in votes)))


class HistoryEntry(models.Model):
    """Something other than a vote that happened to a held call while it waited."""

    class Kind(models.TextChoices):
        EDIT = "edit"
        ESCALATE = "escalate"
        ACCEPT = "accept"  # of the change to the tool's definition

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="history")
    kind = models.TextField(choices=Kind)
    name = models.TextField()  # who did it, or the group that it was escalated to
    encrypted_detail = models.BinaryField(null=True)  # the names of the arguments that an edit changed
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    @property
    def detail(self) -> str:
        return decrypt_text(self.approval_id, self.encrypted_detail)


class ArgsViewed(models.Model):
    """The API has shown these edited arguments to this reviewer."""

    approval = models.ForeignKey(Approval, models.CASCADE, db_index=False)
    reviewer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    args_hash = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["approval", "reviewer", "args_hash"], name="one_view_of_args")
        ]


class Grant(models.Model):
    """Lets an agent repeat an approved call. Its tool, rule, policy and taint are the approval's."""

    approval = models.OneToOneField(Approval, models.CASCADE)
    scope = models.TextField()  # "arguments" or "targets"
    call_fingerprint = models.TextField()  # blinded: equal for the calls that it covers
    encrypted_summary = models.BinaryField(null=True)  # erased when it ends
    given_by = models.TextField()
    expires_at = models.DateTimeField()
    max_uses = models.PositiveIntegerField(null=True)
    uses = models.PositiveIntegerField(default=0)
    ended_at = models.DateTimeField(null=True)
    ending = models.TextField(default="")

    class Meta:
        indexes = [
            models.Index(fields=["call_fingerprint"], condition=models.Q(ended_at=None), name="grant_live")
        ]

    @property
    def summary(self) -> str:
        """The arguments that a later call must repeat, as one line of JSON."""
        return self._summary_lines[0]

    @property
    def bound_to(self) -> list[str]:
        """The context that a later call must repeat, such as its `cwd`: a line for each value."""
        return self._summary_lines[1:]

    @property
    def _summary_lines(self) -> list[str]:
        return decrypt_text(self.approval_id, self.encrypted_summary).split("\n")


class PrunedDenial(models.Model):
    """The digest of the `call_fingerprint` of a pruned call whose denial still stands."""

    # An auto field is SQLite's row id, which needs no second tree. The value is always given.
    digest = models.BigAutoField(primary_key=True)

    @staticmethod
    def digest_of(fingerprint: str) -> int:
        return short_digest(0, fingerprint)  # A fingerprint already covers its agent.


def encrypt_text(approval_id: int, text: str) -> bytes | None:
    return encryption.encrypt(text.encode(), context=f"approval {approval_id} text") if text else None


def decrypt_text(approval_id: int, encrypted: bytes | memoryview | None) -> str:
    """Many calls' texts are read together, for lists and for waiting agents: one must not fail all."""
    try:
        return (
            encryption.decrypt(encrypted, context=f"approval {approval_id} text").decode()
            if encrypted
            else ""
        )
    except encryption.Damaged:
        return "(this text is damaged)"
