"""A hold leaves a `Notice` for each `Destination`. The worker gathers notices into a `Delivery`."""

from urllib.parse import urlsplit

from django.conf import settings
from django.db import models
from django.utils import timezone

from approvals import voters
from approvals.models import Approval, ApprovalQuerySet
from custos.evidence.records import new_id
from custos_base import encryption


class Kind(models.TextChoices):
    EMAIL = "email", "Email"
    SLACK = "slack", "Slack webhook"
    SLACK_APP = "slack_app", "Slack app"
    WEBHOOK = "webhook", "Webhook"


#: The kinds whose address is no secret.
READABLE = (Kind.EMAIL, Kind.SLACK_APP)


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
        """A URL, a Slack channel's ID, or mail addresses with commas between them."""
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
        return address if self.kind in READABLE else f"{urlsplit(address).hostname}"


class DeliveryStatus(models.TextChoices):
    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    PARTIAL = "partial", "partly sent"  # The mail server refused some of the addresses.
    FAILED = "failed"
    SKIPPED = "skipped"


OPEN = (DeliveryStatus.QUEUED, DeliveryStatus.SENDING)


class Delivery(models.Model):
    """One message, and its line in the log."""

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="deliveries")
    message_id = models.TextField(default=new_id)
    is_test = models.BooleanField(default=False)
    calls = models.PositiveIntegerField(default=0)
    state = models.TextField(choices=DeliveryStatus, default=DeliveryStatus.QUEUED)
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


class SlackApp(models.Model):
    """The installation's Slack app, and the lease on its connection. There is at most one row."""

    ONLY = 1
    CONNECTED, CONNECTING = "connected", "a worker is connecting"

    api_url = models.TextField()
    encrypted_bot_token = models.BinaryField()
    encrypted_app_token = models.BinaryField()
    team_id = models.TextField()
    team_name = models.TextField()
    holder = models.TextField(default="")
    held_until = models.DateTimeField(null=True)
    status = models.TextField(default="")  # as the holder last reported it

    @property
    def bot_token(self) -> str:
        return self._decrypt("bot", self.encrypted_bot_token)

    @bot_token.setter
    def bot_token(self, token: str) -> None:
        self.encrypted_bot_token = self._encrypt("bot", token)

    @property
    def app_token(self) -> str:
        return self._decrypt("app", self.encrypted_app_token)

    @app_token.setter
    def app_token(self, token: str) -> None:
        self.encrypted_app_token = self._encrypt("app", token)

    @property
    def problem(self) -> str:
        """Why clicks do not arrive, or an empty string."""
        if self.held_until is None or self.held_until < timezone.now():
            return "no worker has taken the connection yet"
        return "" if self.status == self.CONNECTED else self.status

    # A token is bound to the address that it was checked with, so a changed row sends it nowhere else.
    def _encrypt(self, kind: str, token: str) -> bytes:
        return encryption.encrypt(token.encode(), context=f"slack {kind} token for {self.api_url}")

    def _decrypt(self, kind: str, encrypted: bytes | memoryview) -> str:
        return encryption.decrypt(encrypted, context=f"slack {kind} token for {self.api_url}").decode()


class SlackAccount(models.Model):
    """The Slack account whose clicks count as a user's votes."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="slack_account")
    slack_id = models.TextField(unique=True)
    name = models.TextField()


class SlackLinkCode(models.Model):
    """A code that a signed-in user was given to type in Slack."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    digest = models.TextField(unique=True)
    expires_at = models.DateTimeField()


class SlackMessage(models.Model):
    """A posted message, for as long as its call can still change."""

    # A message outlives its destination, so that it still comes to say how its call ended.
    destination = models.ForeignKey(
        Destination, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    approval = models.ForeignKey(
        "approvals.Approval", models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    channel = models.TextField()
    ts = models.TextField()  # Slack's id of the message
    revision = models.PositiveIntegerField()  # the call's, as the message shows it
    digest = models.TextField()  # blinded: of what the message says
    due_at = models.DateTimeField(default=timezone.now)  # the next attempt to change it
