from django.db import models


class DecidedCall(models.Model):
    """A call's answer, kept so that a repeat of its id gets the same one. It holds no arguments."""

    agent = models.ForeignKey("accounts.Agent", models.PROTECT, db_index=False, db_constraint=False)
    call_id = models.TextField()
    content = models.TextField(help_text="A keyed hash of the request, to tell a retry from a reused id.")
    answer = models.BinaryField()
    approval_id = models.BigIntegerField(null=True)
    outcome = models.TextField(default="")

    class Meta:
        db_table = "decisions_call"
        constraints = [models.UniqueConstraint(fields=["agent", "call_id"], name="one_answer_per_call")]


class PrunedId(models.Model):
    """The digest of an id that a caller chose for a call that has been pruned."""

    # An auto field is SQLite's row id, which needs no second tree. The value is always given.
    digest = models.BigAutoField(primary_key=True)


class Count(models.Model):
    """What released calls added to a limit's counter. See `custos.lifecycle.counters`."""

    key = models.TextField()
    at = models.FloatField()
    expires_at = models.FloatField(null=True, db_index=True)
    totals = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["key", "at", "id"], name="counts_by_key")]


class HeldShare(models.Model):
    """What a held call adds to a counter while it is open. `hold` is its approval's id."""

    key = models.TextField()
    hold = models.TextField()
    amount = models.BinaryField()
    seconds = models.FloatField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["key"], name="held_shares_by_key"),
            models.Index(fields=["hold"], name="held_shares_by_hold"),
        ]


class ToolDefinition(models.Model):
    """What an MCP server first said a tool is, or an admin since accepted, and any change on offer."""

    agent = models.ForeignKey("accounts.Agent", models.PROTECT, db_index=False)
    server = models.TextField()
    name = models.TextField()
    accepted = models.TextField()
    accepted_hash = models.TextField()
    offered = models.TextField(default="")
    offered_hash = models.TextField(default="")
    changed_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "server", "name"], name="one_definition")]
        indexes = [
            models.Index(fields=["agent"], condition=~models.Q(offered_hash=""), name="changed_tools"),
            models.Index(fields=["server", "name", "accepted_hash"], name="tools_by_server"),
        ]
