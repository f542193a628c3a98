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


class RateHit(models.Model):
    """A call that counts against `max_calls_per_min`."""

    agent = models.ForeignKey("accounts.Agent", models.PROTECT, db_index=False)
    tool = models.TextField()
    at = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["agent", "tool", "at"], name="hits_by_tool")]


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
        indexes = [models.Index(fields=["agent"], condition=~models.Q(offered_hash=""), name="changed_tools")]
