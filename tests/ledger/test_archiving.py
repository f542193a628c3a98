"""Old records move to files, and everything that rested on them goes on working."""

import io
import json
import shutil
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from django.core.management import CommandError, call_command
from django.db import DatabaseError

from custos.errors import InvalidInput, NotFound
from custos.evidence import merkle
from custos.evidence import sealing as formats
from custos.evidence.archives import with_archives
from custos.evidence.bundles import verify_bundle
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.coverage import coverage
from custos.evidence.exports import open_export
from custos.evidence.receipts import verify_receipt
from custos.evidence.records import admin_event
from custos.evidence.replay import Replay
from custos.evidence.signing import BadEvidence, unb64
from custos.evidence.verify import verify
from custos_base.db import query, write
from ledger import (
    archived_calls,
    archives,
    archiving,
    bootstrap,
    checkpoint_file,
    checks,
    feed,
    health,
    receipts,
    sealing,
    store,
)
from ledger.models import IndexRow, Job, Node, Record
from ledger.snapshot import Snapshot
from tests.ledger.events import decision, event, held_call, rewrite, sealed

OLD = datetime(2021, 3, 1, tzinfo=UTC).timestamp()
CUTOFF = datetime(2022, 1, 1, tzinfo=UTC)
TOMORROW = datetime.fromtimestamp(time.time() + 86400, UTC)


def old(*events, at=OLD):
    return [{**each, "ts": decision(at=at)["ts"]} for each in events]


def lines():
    return [line for batch in archives.batches(store.size()) for line in batch]


def run(*words, **options):
    with redirect_stdout(out := io.StringIO()):
        call_command(*words, **options)
    return out.getvalue()


def archive(folder, before=CUTOFF):
    return list(archiving.archive(folder, before, by="ada"))


def whole(folder, **options):
    return verify(with_archives(Snapshot.take().export(), [folder]), **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(archiving, "RECORDS_PER_FILE", store.PAGE)
    return tmp_path / "archive"


@pytest.fixture
def old_ledger(db, home, request):
    """A ledger that began in 2021."""
    with patch("custos.evidence.records.timestamp", lambda: "2021-01-01T00:00:00.000Z"):
        request.getfixturevalue("ledger")


@pytest.fixture
def history(old_ledger):
    """2,107 old records with a rotation among them, then new ones. The call `open` spans the edge."""
    held = held_call(call_id="open")
    sealed(*old(*held_call(call_id="done"), *(decision() for _ in range(1100))))
    with patch("custos.evidence.records.timestamp", lambda: "2021-04-01T00:00:00.000Z"):
        sealing.rotate_key(by="ada")
    sealed(*old(*(decision() for _ in range(1000)), held[0], at=OLD + 90 * 86400))
    sealed(decision(call_id="new"), *held[1:])
    return lines()


def test_old_records_leave_the_database_and_the_whole_still_verifies(history, folder):
    assert "Archived 2,107 records" in run("archive", str(folder), "--before", "90d")
    assert [row.seq for row in IndexRow.objects.filter(seq__lt=2107)] == [0, 1105]
    assert Record.objects.count() < 25 and Node.objects.count() < 12
    assert lines()[: len(history)] == history
    rest = verify(Snapshot.take().export(), replay=Replay(), every_signature=True)
    assert (rest.problem, rest.archived.stop, rest.records, len(rest.rotations)) == (None, 2107, 7, 1)
    assert "records 0 to 2106" in run("verify")
    assert "OK  2,114 records" in run("verify", "--archive", str(folder), "--replay")
    for file in folder.iterdir():
        assert verify_bundle(file, every_signature=True).period.archive
    checks.verify_when_due()
    assert health.last_verdict().state == Job.State.PASSED
    assert "No record" in run("archive", str(folder), "--before", "2022-01-01")


@pytest.mark.parametrize("size", [1, 15, 16, 17, 1023, 1024, 1025])
def test_proofs_hold_wherever_the_edge_falls(old_ledger, folder, size):
    sealed(*old(*(decision() for _ in range(size - 1))), decision(call_id="new"))
    hashes = merkle.leaf_hashes(lines())
    archive(folder)
    assert archives.size() == size
    now = parse_checkpoint(bootstrap.head().checkpoint)
    for seen in {1, size // 2 + 1, size}:
        proof = archives.tree().consistency(seen, now.size)
        assert merkle.is_consistent(seen, merkle.root_of_hashes(hashes[:seen]), now.size, now.root, proof)
    assert whole(folder).records == now.size
    shutil.rmtree(folder)
    assert verify_receipt(receipts.as_file("mailer", "new")).complete_until
    assert archives.tree().consistency(size, now.size) and verify(Snapshot.take().export()).ok
    archive(folder, TOMORROW)
    assert verify(Snapshot.take().export()).records <= 2


def test_no_newer_record_is_archived_and_a_stamp_in_the_future_blocks_nothing(old_ledger, folder):
    sealed(decision(at=time.time() + 10**8), decision(at=OLD), decision(), decision(at=OLD))
    assert [file.stop for file in archive(folder)] == [3]


def test_a_crash_at_any_step_loses_nothing(old_ledger, folder, monkeypatch):
    monkeypatch.setattr(archiving, "ROWS_PER_DELETE", 16)
    sealed(*old(*(decision() for _ in range(40))), decision())
    before = lines()
    for crash_at in range(100):
        steps = iter(range(crash_at))
        try:
            list(
                archiving.archive(
                    folder, CUTOFF, by="ada", step=lambda _, steps=steps: 1 / (next(steps, -1) + 1)
                )
            )
            break
        except ZeroDivisionError:
            folder.mkdir(exist_ok=True)
            assert lines()[:42] == before and whole(folder).ok and verify(Snapshot.take().export()).ok
    assert crash_at > 5 and len(list(folder.iterdir())) == 1
    assert (archives.size(), store.size(), IndexRow.objects.count()) == (41, 43, 3)


def test_damaged_records_are_never_deleted(history, folder):
    rewrite(1500, b"read_file", b"read_mail")
    with pytest.raises(BadEvidence, match="record 1500"):
        archive(folder)
    assert archives.size() == 1024 and len(list(folder.iterdir())) == 1
    assert Record.objects.filter(seq__gte=1024).count() == store.size() - 1024


def test_only_archived_rows_can_be_deleted(history, folder):
    archive(folder)
    for rows in "ledger_record WHERE seq = 2107", "ledger_indexrow WHERE seq = 2107", "ledger_node":
        sealed(*(decision() for _ in range(16)))
        with pytest.raises(DatabaseError, match="append-only"), write():
            query(f"DELETE FROM {rows}")


def test_a_missing_or_changed_archive_fails_verification(history, folder):
    archive(folder)
    file = sorted(folder.iterdir())[1]
    sound = file.read_bytes()
    for data in sound[:-5000], sound[:4] + b"time" + sound[8:], sound[:9000] + b"x" * 9 + sound[9009:]:
        file.write_bytes(data)
        assert not whole(folder).ok
        with pytest.raises(archives.OutOfReach, match="changed"):
            feed.lines_after(1500, limit=1, wait=0)
    file.unlink()
    assert "ends with record 2047 is missing" in whole(folder).problem.message


def test_records_cannot_be_dropped_by_calling_them_archived(history, folder, tmp_path):
    archive(folder)
    run("export", tmp_path / "out")
    export = open_export(tmp_path / "out")
    rest, record = lines()[2108:], json.loads(export.archived)
    assert verify(export).ok
    frontier = merkle.grow(b"", 0, merkle.leaf_hashes(history[:2108]))
    last_hash = json.loads(history[2107])["record_hash"]
    record["detail"] |= {"stop": 2108, "frontier": frontier, "last_hash": last_hash}
    export.archived, export.batches = formats.sorted_json(record), lambda: [rest]
    assert "no record says" in verify(export).problem.message
    rewrite(2108, b'"rui"', b'"sam"')
    assert verify(Snapshot.take().export()).problem.seq == 2108


def test_exports_and_bundles_go_on_working(history, folder, tmp_path):
    kept = parse_checkpoint(bootstrap.head().checkpoint)
    run("export", tmp_path / "all")
    archive(folder)
    with pytest.raises(CommandError, match="pass --archive"):
        run("export", tmp_path / "all")
    run("export", tmp_path / "all", "--archive", str(folder))
    assert verify(open_export(tmp_path / "all"), since=kept).records == 2114
    run("export", tmp_path / "rest")
    assert verify(open_export(tmp_path / "rest"), since=kept).records == 7
    assert verify(with_archives(open_export(tmp_path / "rest"), [folder])).records == 2114
    run("bundle", tmp_path / "rest.tgz")
    assert verify_bundle(tmp_path / "rest.tgz").archived.stop == 2107
    sorted(folder.iterdir())[0].unlink()
    run("bundle", tmp_path / "may.tgz", since="2021-05-01", until="2021-05-31")
    assert verify_bundle(tmp_path / "may.tgz").records == 1001
    with pytest.raises(CommandError, match="can't find"):
        run("bundle", tmp_path / "march.tgz", since="2021-03-01", until="2021-03-31")


def test_a_checkpoint_from_the_archived_part_needs_the_files(old_ledger, client, folder):
    sealed(*old(*(decision() for _ in range(20))))
    kept = parse_checkpoint(bootstrap.head().checkpoint)
    sealed(*old(*(decision() for _ in range(1100))))
    archive(folder)
    head = bootstrap.head()
    proof = [*map(unb64, client.get("/ledger/consistency?old=21").json()["proof"])]
    assert merkle.is_consistent(21, kept.root, head.size, head.position().root, proof)
    assert whole(folder, since=kept).ok and checkpoint_file.extends(head, kept)
    with pytest.raises(InvalidInput, match="--archive"):
        verify(Snapshot.take().export(), since=kept)
    shutil.rmtree(folder)
    assert client.get("/ledger/consistency?old=21").json()["error"]["code"] == "archived"
    assert checkpoint_file.extends(head, kept)


def test_an_agent_is_told_that_its_call_is_archived_and_who_can_get_the_receipt(history, folder):
    archive(folder)
    with pytest.raises(NotFound, match=r"are archived\. .* `custos receipt CALL_ID`"):
        receipts.for_call("mailer", "done")


def test_an_archived_call_has_a_receipt(history, folder, tmp_path):
    archive(folder)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(CommandError, match="pass --archive"):
        run("receipt", "done", tmp_path / "r.json")

    def receipt(call):
        run("receipt", call, tmp_path / "r.json", "--archive", str(moved))
        report = verify_receipt((tmp_path / "r.json").read_bytes(), args=None)
        assert (report.ok, report.status, len(report.records)) == (True, "claimed", 4)
        return report.complete_until

    assert receipt("done") > "2022" and receipt("open") > "2022"
    for later in sorted(moved.iterdir())[1:]:
        later.unlink()
    assert receipt("done") < "2022"


def test_an_auditor_gets_an_archived_call_s_receipt_from_the_page(history, folder, auditor):
    def fetch(query):
        return auditor.get(f"/ledger/receipt.json?{query}")

    archive(folder)
    assert "/ledger/receipt.json?call=open&amp;agent=" in auditor.get("/ledger/?call_id=open").text
    for query_string in "call=open&agent=", "call=done&agent=mailer":
        report = verify_receipt(fetch(query_string).getvalue())
        assert (report.ok, report.status, len(report.records)) == (True, "claimed", 4)
    assert fetch("call=done&agent=other").status_code == fetch("call=never").status_code == 404
    with archived_calls._searching:
        assert fetch("call=done").status_code == 503
    with patch("ledger.keys.has_ledger_key", lambda: False):
        assert "on a worker" in fetch("call=done").text
    with patch.object(archived_calls, "SEARCH_SECONDS", -1):
        assert "to search them all" in fetch("call=done").text
    (first := min(folder.iterdir())).unlink()
    answer = fetch("call=done")
    assert answer.status_code == 410 and first.name in answer.text


def test_the_search_begins_at_the_time_that_an_id_was_drawn(history, folder):
    archive(folder)
    assert archived_calls._likeliest_first("done") == [2107, 2048, 1024]
    assert archived_calls._likeliest_first(f"{int(OLD + 86400) * 1000:012x}{'f' * 20}") == [2048, 2107, 1024]


def test_the_feed_reads_on_through_the_archives(history, folder):
    archive(folder)
    fed = []
    while more := b"".join(feed.lines_after(len(fed) - 1, limit=700, wait=0)):
        fed += more.splitlines()
    assert fed[: len(history)] == history and len(fed) == store.size()


def test_a_verification_outlasts_archiving_beneath_it(history, folder):
    class ArchivesMeanwhile:
        def step(self, done):
            archive(folder)

    assert checks.verify_ledger(Job(), ArchivesMeanwhile())[0] and archives.size()


def test_pages_say_where_the_archived_part_ends(old_ledger, auditor, folder):
    sealed(decision(call_id="gone"), admin_event("grant.create", by="rui", subject="1", grant=1))
    archive(folder, TOMORROW)
    sealed(decision(overruled="grant", grant=1))
    checks.verify_when_due()
    for page in "", "?view=records", "coverage/", "bundles/", "report.html", "verify/":
        assert "Records 0 to 3, the last stamped" in auditor.get(f"/ledger/{page}").getvalue().decode()
    assert [call.decided_by for call in auditor.get("/ledger/").context["items"]] == ["a grant from rui"]
    for page in "records/2/", "call/?agent=mailer&call=gone":
        answer = auditor.get(f"/ledger/{page}")
        assert answer.status_code == 404 and "are archived" in answer.text


def test_coverage_and_gaps_carry_over_the_edge(old_ledger, folder):
    def beat(reason, at):
        return old(event("attestation", attestation={"reason": reason, "instance": "a"}), at=at)[0]

    edge = CUTOFF.timestamp()
    sealed(beat("start", edge - 30), decision(at=edge + 1), beat("heartbeat", edge + 30))
    archive(folder)
    found = coverage(Snapshot.take().export(), until=datetime.fromtimestamp(edge + 30, UTC))
    assert [(period.state, period.decisions) for period in found.periods] == [("watched", 1)]
    sealed(beat("start", time.time()))
    archive(folder, TOMORROW)
    sealed(decision(at=time.time() + 1))
    assert coverage(Snapshot.take().export()).ok
    sealed(formats.gap(bootstrap.head().checkpoint, restored_size=1, by="ada"))
    for _ in range(2):
        archive(folder, TOMORROW)
    assert len(verify(Snapshot.take().export()).gaps) == len(coverage(Snapshot.take().export()).gaps) == 1


def test_the_worker_archives_only_when_told_to_and_shows_a_failure(history, auditor, folder, settings):
    archiving.archive_when_due()
    assert not Job.objects.exists()
    settings.CUSTOS_ARCHIVE_DIR = str(folder)
    folder.write_text("in the way")
    with patch("ledger.jobs.SCHEDULED_REST", 0):
        archiving.archive_when_due()
        assert "Old records are not being archived" in auditor.get("/ledger/").text
        folder.unlink()
        Job.objects.all().delete()
        for _ in range(2):
            archiving.archive_when_due()
    assert archives.size() == 2107 and Job.objects.count() == 1


def test_of_two_processes_that_archive_at_once_one_records_each_range(history, folder):
    others = [lambda: archive(folder)]
    assert not list(archiving.archive(folder, CUTOFF, by="ada", step=lambda _: others and others.pop()()))
    assert whole(folder).records == 2114
