from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from custos.evidence.attestations import attestation
from custos.evidence.sealing import ROOT_EVERY
from custos.evidence.verify import verify
from ledger import archives, checks, health, jobs, sealing, store
from ledger.models import Head, Job, Record
from ledger.snapshot import Snapshot
from tests.ledger.events import decision, held_call, rewrite, sealed, tamper

pytestmark = pytest.mark.usefixtures("ledger")


def press_verify(client):
    client.post("/ledger/verify/")
    checks.verify_when_due()
    return client.get("/ledger/verify/")


def test_verify_shows_progress_and_then_the_result(auditor):
    sealed(*held_call())
    assert "Waiting for a worker" in auditor.post("/ledger/verify/", follow=True).text
    job = Job.objects.get()
    Job.objects.update(state="running", done=1, total=4)
    assert "25%" in auditor.get(f"/ledger/jobs/{job.pk}/progress/").text
    Job.objects.update(state="queued")
    checks.verify_when_due()
    assert auditor.get(f"/ledger/jobs/{job.pk}/progress/")["HX-Refresh"] == "true"
    assert "All 6 records are as they were signed" in auditor.get("/ledger/verify/").text


def test_those_who_ask_together_share_one_run():
    assert jobs.ask(Job.Kind.VERIFY, by="").pk == jobs.ask(Job.Kind.VERIFY, by="ada").pk
    assert Job.objects.get().by == "ada"


def test_a_failure_names_the_record_on_every_page_until_a_run_passes(auditor):
    sealed(decision(), decision(verdict="deny"))
    rewrite(3, b'"deny"', b'"allow"')
    assert press_verify(auditor).context["report"].problem.seq == 3
    for path in ("/ledger/", "/account/"):
        assert "The ledger failed verification:</strong> record 3" in auditor.get(path).text
    assert "Coverage is unknown" in auditor.get("/ledger/coverage/").text
    rewrite(3, b'"allow"', b'"deny"')
    assert "failed verification" not in press_verify(auditor).text


EDIT_AS_TEXT = {
    "sqlite": "UPDATE ledger_record SET line = replace(line, 'allow', 'deny') WHERE seq = 5",
    "postgresql": "UPDATE ledger_record SET line = replace(encode(line, 'escape'), 'allow', 'deny')::bytea"
    " WHERE seq = 5",
}


@pytest.mark.parametrize(
    "sql, cause",
    [
        (EDIT_AS_TEXT[connection.vendor], "record 5"),
        ("DELETE FROM ledger_record WHERE seq = 5", "record 5"),
        ("DELETE FROM ledger_record WHERE seq > 1000", "record 1001"),
        ("DELETE FROM ledger_record", "empty"),
        ("DELETE FROM ledger_policyfile", "snapshot"),
        ("DELETE FROM ledger_ledgerkey", "key"),
        ("DELETE FROM ledger_indexrow WHERE seq = 7", "search index"),
        ("UPDATE ledger_indexrow SET tool = 'other' WHERE seq = 1024", "search index"),
        ("DELETE FROM ledger_node WHERE id = 15", "Merkle"),
        ("UPDATE ledger_head SET checkpoint = ''", "checkpoint"),
    ],
)
def test_damage_to_any_sealed_table_fails_verification(sql, cause):
    sealed(*(decision() for _ in range(store.PAGE)))
    tamper(sql)
    checks.verify_when_due()
    assert cause in health.failed_verification().result["problem"]


def test_a_stated_root_leads_to_a_changed_signature_without_checking_the_rest():
    sealed(*(decision() for _ in range(ROOT_EVERY + 10)))
    rewrite(ROOT_EVERY + 5, b'"sig":"ed25519:', b'"sig":"ed25519:A')
    report = verify(Snapshot.take().export())
    assert (report.problem.code, report.problem.seq) == ("bad_signature", ROOT_EVERY + 5)
    assert report.signatures_checked == 5


def test_a_rollback_to_an_older_signed_head_fails_verification(transactional_db):
    older = Head.objects.get()
    sealed(decision())
    tamper("DELETE FROM ledger_record WHERE seq > 0")
    older.save()
    assert Record.objects.count() == 1
    checks.verify_when_due()
    assert "rolled back" in health.failed_verification().result["problem"]


def test_a_failure_is_saved_whatever_text_it_quotes():
    jobs.ask(Job.Kind.VERIFY, by="ada")
    jobs.run_next({Job.Kind.VERIFY: lambda job, pace: (False, {"problem": "a\0\ud800"})})
    assert health.failed_verification().result == {"problem": "a\ufffd\ufffd"}


def test_the_schedule_runs_at_first_and_then_hourly():
    checks.verify_when_due()
    checks.verify_when_due()
    assert Job.objects.get().state == "passed"
    earlier = timezone.now() - timedelta(minutes=61)
    Job.objects.update(asked_at=earlier, touched_at=earlier)
    checks.verify_when_due()
    assert Job.objects.filter(state="passed", by="").count() == 2


def test_a_run_whose_worker_died_is_given_up_and_neither_raises_nor_clears_the_alarm():
    Job.objects.create(kind="verify", state="failed", result={"problem": "x"})
    job = jobs.ask(Job.Kind.VERIFY, by="ada")
    Job.objects.filter(pk=job.pk).update(state="running", touched_at=timezone.now() - timedelta(minutes=2))
    checks.verify_when_due()
    assert Job.objects.get(pk=job.pk).state == "broken"
    assert health.failed_verification().result == {"problem": "x"}


def test_a_stopping_worker_leaves_its_run_at_the_next_step(monkeypatch):
    monkeypatch.setattr(jobs, "stopping", type(jobs.stopping)())
    batches = archives.batches
    monkeypatch.setattr(archives, "batches", lambda *span: jobs.stopping.set() or batches(*span))
    checks.verify_when_due()
    assert Job.objects.get().state == "broken"


def test_a_run_waits_for_the_sealer_after_each_segment(monkeypatch):
    sealed(*(decision() for _ in range(2 * store.PAGE)))
    waits = []

    class Turn:
        def acquire(self, timeout):
            return waits.append(timeout)

    monkeypatch.setattr(sealing, "turn", Turn())
    checks.verify_when_due()
    assert len(waits) >= 3 * 3


def test_coverage_shows_silence_and_calls_without_an_outcome(auditor):
    sealing.seal_waiting()
    start = attestation("start", instance="web", uptime_ms=0)
    later = timezone.now().timestamp() + 3600
    sealed(start, *held_call(), decision(tool="never_reported", at=later))
    auditor.post("/ledger/coverage/")
    checks.verify_when_due()
    page = auditor.get("/ledger/coverage/")
    assert [call.tool for call in page.context["coverage"].unfinished] == ["never_reported"]
    for text in ("Not covered", "60.0 min", "never_reported"):
        assert text in page.text
