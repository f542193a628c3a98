"""With retention on and a steady load, no table goes on growing, but for the digests that must stay."""

from pathlib import Path

from django.conf import settings
from django.db import connection

from approvals.actions import cast_vote
from approvals.notifications import sender
from approvals.notifications.actions import add_destination
from custos.evidence.archives import with_archives
from custos.evidence.records import new_id
from custos.evidence.verify import verify
from ledger import jobs, sealing, store
from ledger.snapshot import Snapshot
from policies.actions import set_input_log
from tests.ledger.events import decision, sealed
from tests.notifications.conftest import receiver  # noqa: F401
from tests.retention.traffic import call, hold, let_time_pass, mixed, row_counts

ROUNDS = 8
#: What one round adds for ever. A table that is not named here may not grow.
LASTING = {
    "decisions_prunedid": 1,
    "accounts_prunedsession": 1,
    "approvals_pruneddenial": 1,
    "decisions_count": 2,  # A session's `per: session` limit, and its `after` without `within`.
    "ledger_archive": 1,  # One for each file.
    "ledger_node": 2,  # For each page of records, and a round has one page.
}


def test_every_table_levels_off(bot, ana, ben, clock, retention, client, receiver, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sender, "WAIT_SECONDS", 30)
    add_destination("hook", kind="webhook", address=receiver.url, group=None, tell_decisions=True, by="root")
    set_input_log("office", 30, by="root")
    monkeypatch.setattr(jobs, "KEPT_OF_EACH_KIND", 1)
    counts, filled = [], set()
    for _ in range(ROUNDS):
        client.cookies.clear()
        client.force_login(ana)
        for _ in range(3):
            for _ in mixed(bot, ana, ben):
                sender.Sender().send_due()
        session = new_id()
        for tool in "tip", "refund":
            call(bot, tool, session)
        call(bot, "fetch", session, id=f"chosen-{session}")
        cast_vote(hold(bot, "pay", session).pk, "deny", by=ana, comment="no")
        filled |= {table for table, count in row_counts().items() if count}
        sealing.drain()
        sealed(*(decision() for _ in range(-store.size() % store.PAGE)))
        let_time_pass(clock)
        counts.append(row_counts())
    early, late = counts[ROUNDS // 2 - 1], counts[-1]
    growth = {
        table: (late[table] - early[table]) / (ROUNDS // 2) for table in late if late[table] > early[table]
    }
    assert growth == LASTING
    assert verify(with_archives(Snapshot.take().export(), [Path(settings.CUSTOS_ARCHIVE_DIR)])).ok
    # Otherwise the load would show nothing about them.
    traffic = (
        "decisions_",
        "approvals_",
        "notifications_notice",
        "notifications_delivery",
        "policies_logged",
    )
    assert {t for t in connection.introspection.table_names() if t.startswith(traffic)} <= filled
