"""After a restore: end whatever may have been used up since the backup was taken."""

from django.contrib.sessions.models import Session
from django.utils import timezone

from accounts.actions import lock_all_agents
from accounts.models import Link
from approvals import grants, transitions
from approvals.models import OPEN, Approval, State
from custos.evidence.records import admin_event
from custos_base.db import write
from ledger import bootstrap, checkpoint_file, sealing
from ledger.recording import record

WHY = "the database was restored from a backup"


def admit_restore(*, by: str, backup_created: str | None = None) -> int:
    with write():
        record(admin_event("database.restore", by=by, subject=bootstrap.head().origin, backup=backup_created))
        return end_single_uses(by=by)


def end_single_uses(*, by: str) -> int:
    """Returns how many held calls expired. A pending one, too, may since have been approved and run."""
    with write():
        lock_all_agents()  # A batch locks its held calls in any order, and would deadlock with us.
        held = list(Approval.objects.locked().filter(status__in=OPEN).order_by("pk"))
        for approval in held:
            transitions.end(approval, State.EXPIRED, WHY, "expire")
        now = timezone.now()
        Approval.objects.filter(status=State.CLAIMED, expires_at__gt=now).update(expires_at=now)
        for grant in grants.live():
            grants.end(grant, WHY, by=by)
        Link.objects.all().delete()
        Session.objects.all().delete()
    return len(held)


def accept_gap(*, by: str) -> int:
    """Go on from a database that is behind a checkpoint. Returns how many checkpoints were lost."""
    if not checkpoint_file.compare()[1]:
        return 0
    bootstrap.require_ledger_key()
    # First, since nothing is released while the gap stands.
    end_single_uses(by=by)
    return sealing.accept_gap(by=by)
