"""An event is *recorded* (a `Waiting` row), then *sealed* (a `Record`)."""

# ruff: noqa: DJ001 (in the index, a field that a record lacks differs from an empty one)

from django.db import models

from custos.evidence import sealing


class Waiting(models.Model):
    """The events of one `recording.record` call, as a JSON list, until they are sealed."""

    recorded_at = models.FloatField()
    count = models.PositiveIntegerField()
    events = models.BinaryField()


class Record(models.Model):
    """One line of the ledger, byte for byte. `index` finds records; this table has no other index."""

    # An auto field is SQLite's row id, which needs no second tree. The sealer always gives the value.
    seq = models.BigAutoField(primary_key=True)
    line = models.BinaryField()


class Node(models.Model):
    """The hash of a complete Merkle subtree, under the number that `merkle.node_id` gives it."""

    id = models.BigAutoField(primary_key=True)
    hash = models.BinaryField()


class Head(models.Model):
    """The end of the ledger: one row, advanced by compare-and-swap."""

    size = models.BigIntegerField()
    last_hash = models.TextField()
    frontier = models.BinaryField()
    origin = models.TextField()
    checkpoint = models.TextField()
    public = models.TextField(help_text="The key that seals the next record, in base64")
    sealed_at = models.DateTimeField()
    refusal = models.TextField(blank=True, help_text="Why a worker last could not seal")

    def position(self) -> sealing.Head:
        return sealing.Head(self.size, self.last_hash, bytes(self.frontier), self.origin)


class LedgerKey(models.Model):
    """A signing key and the record that brought it in: record 0, then each rotation."""

    seq = models.BigIntegerField(primary_key=True)
    public = models.TextField()
    fingerprint = models.TextField()

    class Meta:
        ordering = ["seq"]


class Fingerprint(models.Model):
    """Of the installation's secret and its token key."""

    name = models.CharField(primary_key=True, max_length=16)
    value = models.TextField()


class LostCheckpoint(models.Model):
    """A checkpoint kept outside the database that the database does not extend. It halts sealing."""

    digest = models.CharField(max_length=71, unique=True)
    note = models.TextField()
    size = models.BigIntegerField()
    gap_seq = models.BigIntegerField(null=True, help_text="The `ledger.gap` record that admits the loss")


class Archive(models.Model):
    """A file that holds the records from the previous one's `stop` up to its own. Those may be deleted."""

    stop = models.BigIntegerField(primary_key=True)
    seq = models.BigIntegerField(help_text="The number of its `ledger.archive` record")
    line = models.BinaryField(help_text="That record, which may itself be archived by now")
    latest = models.TextField(help_text="No record below `stop` is stamped later")
    folder = models.TextField()
    deleted = models.BooleanField(default=False, help_text="Whether its rows have been deleted")

    class Meta:
        indexes = [models.Index(fields=["stop"], name="ledger_to_delete", condition=models.Q(deleted=False))]


class ForwardCursor(models.Model):
    """How many records a destination has taken. `destination` is the hash of its address."""

    destination = models.CharField(primary_key=True, max_length=71)
    sent = models.BigIntegerField()
    due_at = models.DateTimeField(help_text="Until then a worker is sending, or pausing after a failure")
    failures = models.IntegerField(default=0)
    problem = models.TextField(blank=True)


class PolicyFile(models.Model):
    """A file of an export's `policies/` folder."""

    name = models.CharField(primary_key=True, max_length=255)
    content = models.BinaryField()


class IndexRow(models.Model):
    """What filters compare in one record. `index.row_of` derives it from the line, and it never changes.

    Every index slows the sealer, so only the columns that pages look up, or that few rows fill, have one.
    """

    seq = models.BigAutoField(primary_key=True)
    ts = models.TextField()
    type = models.TextField()
    agent = models.TextField(null=True)
    call_id = models.TextField(null=True)
    trace_id = models.TextField(null=True)
    session = models.TextField(null=True)
    user_id = models.TextField(null=True)
    tool = models.TextField(null=True)
    policy = models.TextField(null=True)
    rule = models.TextField(null=True)
    decision = models.TextField(null=True)
    detail = models.TextField(null=True, help_text="Marks a shadow decision or a heartbeat")
    review_status = models.TextField(null=True, help_text="A held call's status after a step of its review")
    reviewer = models.TextField(null=True, help_text="Who voted, edited, or gave a grant")
    grant_id = models.TextField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=[name, *more], name=f"ledger_by_{name}", condition=models.Q((f"{name}__isnull", False))
            )
            for name, *more in (
                ["call_id"],
                ["session"],
                ["review_status"],
                ["reviewer"],
                ["grant_id", "type"],
            )
        ]


class ReceiptRequest(models.Model):
    """A receipt that a process without the ledger's key waits for a worker to sign."""

    agent = models.TextField()
    call_id = models.TextField()
    asked_at = models.DateTimeField(auto_now_add=True)
    answer = models.BinaryField(null=True, help_text="Encrypted, as a receipt holds its call's salt")


class DecisionCount(models.Model):
    """How many decisions were sealed, by hour. `rule` is empty for a policy's default."""

    hour = models.DateTimeField()
    agent = models.TextField()
    policy = models.TextField()
    rule = models.TextField()
    decision = models.TextField()
    count = models.BigIntegerField()

    class Meta:
        db_table = "ledger_tally"
        constraints = [
            models.UniqueConstraint(
                fields=["hour", "agent", "policy", "rule", "decision"], name="ledger_tally_key"
            )
        ]


class Job(models.Model):
    """Long work that a page or the schedule asks of a worker."""

    class Kind(models.TextChoices):
        VERIFY = "verify"
        BUNDLE = "bundle"
        CHECK_BUNDLE = "check_bundle"
        ARCHIVE = "archive"

    class State(models.TextChoices):
        QUEUED = "queued", "Waiting for a worker"
        RUNNING = "running"
        PASSED = "passed"
        FAILED = "failed"
        BROKEN = "broken", "Not finished"

    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    by = models.TextField(blank=True, help_text="Empty when the schedule asked")
    asked_at = models.DateTimeField(auto_now_add=True)
    touched_at = models.DateTimeField(auto_now_add=True)
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(default=0)
    given = models.JSONField(default=dict)
    result = models.JSONField(default=dict)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind"],
                condition=models.Q(kind="verify", state__in=["queued", "running"]),
                name="ledger_one_open_verification",
            )
        ]

    @property
    def percent(self) -> int:
        return 100 * self.done // max(self.total, 1)

    @property
    def is_open(self) -> bool:
        return self.state in (self.State.QUEUED, self.State.RUNNING)


class Upload(models.Model):
    """The bundle that a job is to check. It is deleted when the job ends."""

    job = models.OneToOneField(Job, primary_key=True, on_delete=models.CASCADE)
    content = models.BinaryField()
