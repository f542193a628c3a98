"""Policies, their versions and history, drafts, kept inputs and simulations."""

from typing import Any

import msgspec
from django.db import models
from django.utils import timezone

MAX_NAME = 256
MAX_NOTE = 500


class StoredPolicy(models.Model):
    """What agents name. `current_hash` is the version that judges their next call."""

    name = models.CharField(max_length=MAX_NAME, unique=True)
    current_hash = models.CharField(max_length=71)
    keep_inputs_days = models.PositiveSmallIntegerField(null=True)


class PolicyVersion(models.Model):
    """A policy's text and everything it imports, as published. It never changes."""

    policy = models.ForeignKey(StoredPolicy, models.PROTECT, related_name="versions")
    hash = models.CharField(max_length=71, unique=True)
    packed_sources = models.BinaryField()
    #: Names of the imports that came from files, not from other stored policies.
    file_imports = models.JSONField(default=list)
    #: The versions of other stored policies that its own text imports.
    imports = models.ManyToManyField("self", symmetrical=False, related_name="+")

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError("a policy version is immutable")
        super().save(*args, **kwargs)

    @property
    def sources(self) -> list[tuple[str, bytes]]:
        """Names and bytes, its own first."""
        return msgspec.msgpack.decode(self.packed_sources, type=list[tuple[str, bytes]])

    @property
    def source(self) -> bytes:
        return self.sources[0][1]


class Publication(models.Model):
    """A moment when a version became current. A rollback makes a second one for the same version."""

    policy = models.ForeignKey(StoredPolicy, models.PROTECT, related_name="history")
    hash = models.CharField(max_length=71)
    previous_hash = models.CharField(max_length=71, blank=True)
    rollback = models.BooleanField(default=False)
    by = models.CharField(max_length=MAX_NAME)
    note = models.CharField(max_length=MAX_NOTE, blank=True)
    at = models.DateTimeField(default=timezone.now)


class Draft(models.Model):
    """One admin's unpublished text. `base_hash` was current when it began; empty for a new policy."""

    name = models.CharField(max_length=MAX_NAME)
    author = models.CharField(max_length=MAX_NAME)
    source = models.BinaryField()
    base_hash = models.CharField(max_length=71, blank=True)
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "author"], name="one_draft_per_admin")]


class LoggedInput(models.Model):
    """A whole call, encrypted, while its policy's input log is on."""

    policy = models.CharField(max_length=MAX_NAME)
    agent = models.CharField(max_length=MAX_NAME)
    call_id = models.CharField(max_length=MAX_NAME)
    at = models.BigIntegerField()
    encrypted = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["policy", "at"], name="input_by_age"),
            models.Index(fields=["call_id"], name="input_by_call"),
        ]


class Simulation(models.Model):
    """A preview of a draft, or an exact replay. Its report holds no arguments."""

    class Kind(models.TextChoices):
        PREVIEW = "preview"
        REPLAY = "replay"

    class Status(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"

    kind = models.CharField(max_length=8, choices=Kind)
    status = models.CharField(max_length=8, choices=Status, default=Status.WAITING)
    name = models.CharField(max_length=MAX_NAME)
    author = models.CharField(max_length=MAX_NAME)
    #: The draft that a preview judges by: its hash and its snapshot's files.
    hash = models.CharField(max_length=71, blank=True)
    packed_files = models.BinaryField(default=b"")
    hours = models.PositiveIntegerField(default=0)
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField(default=0)
    report = models.JSONField(null=True)
    #: Moved on by whoever runs it, so that a run whose worker died can be told from a slow one.
    touched_at = models.DateTimeField(default=timezone.now)

    @property
    def is_open(self) -> bool:
        return self.status in (self.Status.WAITING, self.Status.RUNNING)
