"""A hold leaves a `Notice` for each `Destination`. The worker gathers notices into a `Delivery`."""

from urllib.parse import urlsplit

from django.db import models
from django.utils import timezone

from approvals import voters
from approvals.models import Approval, ApprovalQuerySet
from custos.evidence.records import new_id
from custos_base import encryption


class Kind(models.TextChoices):
    EMAIL = "email", "Email"
    SLACK = "slack", "Slack"
    WEBHOOK = "webhook", "Webhook"


class DestinationQuerySet(models.QuerySet["Destination"]):
    def shared(self) -> "DestinationQuerySet":
        """Return the destinations that admins have added."""
        return self.filter(assignee="")


class Destination(models.Model):
    name = models.TextField(unique=True)
    kind = models.TextField(choices=Kind)
    group = models.TextField(null=True, help_text="Empty: calls with no group. Null: all.")  # noqa: DJ001
    enabled = models.BooleanField(default=True)
    encrypted_address = models.BinaryField()
    encrypted_secret = models.BinaryField(null=True)
    #: When its messages so far would have ended, had they kept to its pace. See `outbox.PACES`.
    paced_until = models.FloatField(default=0)
    #: The receiver's `Retry-After`, in Unix seconds. Only a test is sent before then.
    retry_at = models.FloatField(default=0, db_default=0)
    #: A webhook that also hears when one of its calls stops waiting.
    tell_decisions = models.BooleanField(default=False, db_default=False)
    #: Set on the mailbox that Custos keeps for an account's `by: user` calls. It stores no address.
    assignee = models.TextField(default="", db_default="")

    objects = DestinationQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    @property
    def calls(self) -> ApprovalQuerySet:
        """The held calls that its readers may know of."""
        if self.assignee:
            return Approval.objects.assigned_to(self.assignee)
        return Approval.objects.filter(assignee="") if self.group is None else voters.visible_to([self.group])

    @property
    def address(self) -> str:
        """A URL, or mail addresses with commas between them."""
        return encryption.decrypt(self.encrypted_address, context=f"destination {self.pk} address").decode()

    @address.setter
    def address(self, text: str) -> None:
        self.encrypted_address = encryption.encrypt(text.encode(), context=f"destination {self.pk} address")

    @property
    def secret(self) -> bytes:
        assert self.encrypted_secret is not None
        return encryption.decrypt(self.encrypted_secret, context=f"destination {self.pk} secret")

    @secret.setter
    def secret(self, key: bytes) -> None:
        self.encrypted_secret = encryption.encrypt(key, context=f"destination {self.pk} secret")

    @property
    def readable_address(self) -> str:
        """Empty if it is damaged, so that an admin can still reach the destination and give a new one."""
        try:
            return self.address
        except encryption.Damaged:
            return ""

    @property
    def hint(self) -> str:
        """What admins see of the address. A webhook's path is often its password."""
        if not (address := self.readable_address):
            return "an address that is damaged"
        return address if self.kind == Kind.EMAIL else f"{urlsplit(address).hostname}"


class State(models.TextChoices):
    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    PARTIAL = "partial", "partly sent"  # The mail server refused some of the addresses.
    FAILED = "failed"
    SKIPPED = "skipped"


OPEN = (State.QUEUED, State.SENDING)


class Delivery(models.Model):
    """One message, and its line in the log."""

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="deliveries")
    message_id = models.TextField(default=new_id)
    is_test = models.BooleanField(default=False)
    calls = models.PositiveIntegerField(default=0)
    state = models.TextField(choices=State, default=State.QUEUED)
    attempts = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    #: The next attempt or, while it is being sent, the end of the sender's lease.
    due_at = models.DateTimeField(default=timezone.now)
    #: In our own words: never a response's body or an exception's text.
    result = models.TextField(default="")

    class Meta:
        indexes = [models.Index(fields=["state", "due_at"], name="deliveries_due")]


#: The reason of a notice that is made with the hold, and is sent only once its call no longer waits.
DECIDED = "decided"


class Notice(models.Model):
    """A call that a destination is yet to be told of."""

    # Without constraints, so that deleting a destination can never fail or delay an agent's call.
    destination = models.ForeignKey(Destination, models.CASCADE, db_constraint=False, db_index=False)
    approval = models.ForeignKey(
        "approvals.Approval", models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    reason = models.TextField()  # "held", "escalated" or DECIDED
    delivery = models.ForeignKey(Delivery, models.CASCADE, null=True, db_index=False, related_name="notices")

    class Meta:
        indexes = [models.Index(fields=["delivery", "destination"], name="notices_by_delivery")]
