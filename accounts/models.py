"""People, agents, and what they prove themselves with. Only actions change these rows."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.db.models import Q
from django.utils import timezone

from accounts.names import MAX_NAME, folded

ROLES = ("admin", "reviewer", "auditor")


class ReviewGroup(models.Model):
    """Reviewers whom a policy's `approval.group` can name, or people who share a policy for personal keys."""

    name = models.CharField(max_length=MAX_NAME, unique=True)
    #: The policy of its members' personal keys. While it is empty, the group gives none.
    policy = models.CharField(max_length=256, default="", db_default="")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(folded_name=folded(username or ""))


class User(AbstractBaseUser):
    """Never renamed or deleted, so that a name on the ledger means one person for good."""

    username = models.CharField(max_length=MAX_NAME, unique=True)
    folded_name = models.TextField(unique=True, editable=False)
    email = models.EmailField(blank=True)
    is_active = models.BooleanField(default=True)
    is_admin = models.BooleanField(default=False)
    is_reviewer = models.BooleanField(default=False)
    is_auditor = models.BooleanField(default=False)
    review_groups = models.ManyToManyField(ReviewGroup, related_name="members", blank=True)
    #: The `roles` and `groups` that the provider's claims gave at the last single sign-on.
    from_claims = models.JSONField(default=dict, editable=False)
    date_joined = models.DateTimeField(default=timezone.now)
    #: Set while the worker owes this user a mail with a link for setting the password.
    mail_due_at = models.DateTimeField(null=True, editable=False)
    mail_attempts = models.SmallIntegerField(default=0, editable=False)
    erased_at = models.DateTimeField(null=True, editable=False)
    #: Digests of an erased person's identities at the provider, so that those get no new account.
    barred_identities = models.TextField(default="", db_default="", editable=False)

    #: The personal token that the present request was made with.
    token: "UserToken | None" = None

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = "username"
    EMAIL_FIELD = "email"
    REQUIRED_FIELDS = ["email"]

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.folded_name = folded(self.username)
        super().save(*args, **kwargs)

    @property
    def roles(self) -> list[str]:
        return [role for role in ROLES if self.is_active and getattr(self, f"is_{role}")]

    @property
    def state(self) -> Literal["active", "deactivated", "erased"]:
        return "active" if self.is_active else "erased" if self.erased_at else "deactivated"

    def is_named_by(self, user_id: str) -> bool:
        """Say whether a call's `user.id` means this account, by its name or its address."""
        return folded(user_id) in {folded(self.username), folded(self.email)} - {""}

    def has_perm(self, perm: str, obj: object = None) -> bool:
        return perm == "ledger.view_record" and self.is_active and (self.is_admin or self.is_auditor)

    def has_perms(self, perms: Iterable[str], obj: object = None) -> bool:
        return all(self.has_perm(perm) for perm in perms)

    def has_module_perms(self, app_label: str) -> bool:
        return self.has_perm(f"{app_label}.view_record")


class Agent(models.Model):
    """Never renamed or deleted: its name is the actor on the ledger."""

    name = models.CharField(max_length=MAX_NAME, unique=True)
    policy = models.CharField(max_length=256)
    owner = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="agents")
    paused = models.BooleanField(default=False)
    #: Made by `custos login`. Its owner is the user of all its calls, and their groups set its policy.
    is_personal = models.BooleanField(default=False, db_default=False)
    #: Empty until one of its calls is pruned. No drawn id up to this one may start a call.
    pruned_until = models.CharField(max_length=32, default="", db_default="", editable=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["owner"], condition=Q(is_personal=True), name="one_personal_agent"
            )
        ]

    def __str__(self) -> str:
        return self.name


class CredentialQuerySet(models.QuerySet):
    def live(self) -> Self:
        return self.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)


class Credential(models.Model):
    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=4, default="")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    objects = CredentialQuerySet.as_manager()

    class Meta:
        abstract = True

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"


class AgentKey(Credential):
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="keys")


class UserToken(Credential):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=MAX_NAME)
    #: The parts of the API that it is limited to, each `AREA` or `AREA/NAME`. With none, it has no limit.
    scopes = models.JSONField(default=list)
    #: The admin who made it for its user, if one did.
    issued_by = models.CharField(max_length=MAX_NAME, default="")

    def covers(self, scope: str) -> bool:
        return not self.scopes or scope in self.scopes or scope.partition("/")[0] in self.scopes


class Link(models.Model):
    """A one-time address. Using it deletes the row."""

    class Purpose(models.TextChoices):
        FIRST_ADMIN = "first_admin"
        PASSWORD = "password"
        LOGIN = "login"

    digest = models.CharField(max_length=64, unique=True)
    purpose = models.CharField(max_length=16, choices=Purpose)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="links")
    issued_by = models.CharField(max_length=MAX_NAME, default="")
    expires_at = models.DateTimeField()


class LoginRequest(models.Model):
    """A `custos login` that waits for its code to be confirmed. Collecting the key deletes the row."""

    digest = models.CharField(max_length=64, unique=True)
    code = models.CharField(max_length=8, unique=True)
    #: A keyed hash of the network that it came from.
    network = models.CharField(max_length=128, db_index=True)
    #: Who has confirmed the code, and why they get no key, if they don't.
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="login_requests")
    refusal = models.TextField(default="")
    expires_at = models.DateTimeField()


class InstallationState(models.Model):
    """The one row that says whether all agents are paused. Changes to users lock it, to happen in turn."""

    all_paused = models.BooleanField(default=False)

    class Meta:
        db_table = "accounts_switch"


class AgentSession(models.Model):
    """A session that has read something untrusted. A clean one has no row."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="sessions", db_index=False)
    key = models.CharField(max_length=256)
    level = models.CharField(max_length=8, default="clean")
    suspicious = models.IntegerField(default=0)
    #: Digests of the latest reports that added to `suspicious`, so that a repeat adds nothing.
    counted = models.TextField(default="")
    sources = models.BinaryField(default=b"")
    #: How often the session has read outside content.
    reads = models.IntegerField(default=0, db_default=0)
    #: A JSON list of the rules that the session's user has said yes to since it last read some.
    approved_rules = models.TextField(default="[]", db_default="[]")
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "key"], name="one_row_per_session")]
        indexes = [
            models.Index(fields=["agent", "id"], name="sessions_by_agent"),
            # Nearly all rows are low, so only the others are indexed by level.
            models.Index(fields=["level", "id"], condition=~Q(level="low"), name="raised_sessions"),
            models.Index(fields=["agent", "level", "id"], condition=~Q(level="low"), name="raised_by_agent"),
        ]


class PrunedSession(models.Model):
    """The taint of a session that was idle for long. An `AgentSession` of the same key takes precedence."""

    # An auto field is SQLite's row id, which needs no second tree. The value is always given.
    digest = models.BigAutoField(primary_key=True)
    changed_at = models.BigIntegerField()
    suspicious = models.IntegerField()
    reads = models.IntegerField()
    level = models.CharField(max_length=8)


class FormSubmission(models.Model):
    """The latest form that one page has sent, with the answer that a second click gets too."""

    page = models.CharField(max_length=32, primary_key=True)
    form = models.CharField(max_length=32)
    #: Null while the form is being handled, and empty once the answer has been erased.
    answer = models.BinaryField(null=True)
    sent_at = models.DateTimeField(default=timezone.now, db_index=True)


class ClaimMapping(models.Model):
    """Gives a role or a review group to those whose claim at the sign-on provider has a certain value."""

    claim = models.CharField(max_length=256)
    value = models.CharField(max_length=256)
    role = models.CharField(max_length=16, default="")
    group = models.ForeignKey(ReviewGroup, models.CASCADE, null=True, related_name="mappings")

    class Meta:
        ordering = ["claim", "value", "pk"]


class CacheEntry(models.Model):
    """The table of Django's database cache, which holds the counts that throttle sign-in."""

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)
