"""A database that is behind the checkpoint kept outside it."""

import pytest
from django.core.management import CommandError, call_command

from custos.evidence.signing import BadEvidence
from ledger import bootstrap, checkpoint_file, health, recording, sealing
from ledger.models import Head, LostCheckpoint
from tests.ledger.events import all_records, decision, sealed, tamper, verified

pytestmark = pytest.mark.usefixtures("transactional_db", "ledger")


def lose_records(count=40):
    """Seal some, then put the database back as it was. Returns the lost checkpoint."""
    before = bootstrap.head()
    sealed(*(decision() for _ in range(count)))
    lost = checkpoint_file.read()
    for table in "ledger_record", "ledger_indexrow":
        tamper(f"DELETE FROM {table} WHERE seq >= %s", before.size)
    tamper("DELETE FROM ledger_node")
    before.save()
    return lost


def test_sealing_halts_and_says_how_to_go_on():
    lose_records()
    recording.record(decision())
    with pytest.raises(checkpoint_file.BehindCheckpoint, match="41 records.*accept-gap"):
        sealing.seal_waiting()
    assert (health.health().sealed, health.health().waiting) == (1, 1)
    assert "41 records" in health.health().problem


def test_it_is_noticed_while_nothing_waits_and_logged_once():
    lose_records()
    with pytest.raises(checkpoint_file.BehindCheckpoint):
        sealing.drain()
    sealing.drain()
    assert "halted" in health.health().problem


def test_a_worker_that_never_saw_the_checkpoint_halts_too():
    lose_records()
    checkpoint_file.compare()
    checkpoint_file.path().unlink()
    recording.record(decision())
    with pytest.raises(checkpoint_file.BehindCheckpoint):
        sealing.seal_waiting()


def test_a_ledger_that_grew_past_the_checkpoint_on_another_branch_is_refused():
    lost = lose_records()
    checkpoint_file.path().unlink()
    sealed(*(decision() for _ in range(50)))
    checkpoint_file.path().write_text(lost.note)
    with pytest.raises(checkpoint_file.BehindCheckpoint):
        sealing.seal_waiting()


def test_an_older_checkpoint_of_the_same_ledger_is_brought_up_to_date():
    sealed(*(decision() for _ in range(21)))
    older = checkpoint_file.read().note
    sealed(*(decision() for _ in range(50)))
    checkpoint_file.path().write_text(older)
    sealing.drain()
    assert checkpoint_file.read().size == 72


def test_accepting_the_gap_seals_it_before_what_waited():
    lost = lose_records()
    recording.record(waited := decision())
    assert sealing.accept_gap(by="olga") == 1
    sealing.seal_waiting()
    gap, after = all_records()[1:]
    assert (gap["action"], gap["by"], gap["detail"]["checkpoint"]) == ("ledger.gap", "olga", lost.note)
    assert after["call_id"] == waited["call_id"]
    report = verified()
    assert report.ok
    assert [(gap.restored_size, gap.lost_size) for gap in report.gaps] == [(1, 41)]
    assert health.health().problem is None
    assert checkpoint_file.read().size == 3
    assert sealing.accept_gap(by="olga") == 0


def test_another_worker_that_holds_the_admitted_checkpoint_goes_on():
    lost = lose_records()
    sealing.accept_gap(by="olga")
    checkpoint_file.path().write_text(lost.note)
    sealed(decision())
    assert checkpoint_file.read().size == 3


def test_a_worker_that_is_comparing_as_the_gap_is_accepted_does_not_halt_sealing_again(monkeypatch):
    lose_records()

    def overtaken(kept):
        monkeypatch.undo()
        sealing.accept_gap(by="olga")
        return False

    monkeypatch.setattr(checkpoint_file, "_admitted", overtaken)
    checkpoint_file.compare()
    assert health.health().problem is None


def test_marking_it_admitted_without_a_gap_record_does_not_work():
    lose_records()
    checkpoint_file.compare()
    LostCheckpoint.objects.update(gap_seq=0)
    with pytest.raises(checkpoint_file.BehindCheckpoint):
        sealing.seal_waiting()


def test_a_head_that_was_changed_is_not_signed_over():
    sealed(decision())
    Head.objects.update(frontier=bytes(32))
    with pytest.raises(checkpoint_file.BehindCheckpoint):
        sealed(decision())


def test_an_unreadable_checkpoint_file_halts_sealing_and_is_named():
    checkpoint_file.path().write_text("junk")
    with pytest.raises(BadEvidence, match="sealed.checkpoint"):
        sealed(decision())


def test_verify_does_not_call_a_halted_ledger_ok(capsys):
    lose_records()
    with pytest.raises(CommandError):
        call_command("verify")
    assert capsys.readouterr().out.startswith("FAILED  the ledger was rolled back")


def test_a_halted_ledger_is_still_exported_but_the_exit_is_1(tmp_path):
    lose_records()
    with pytest.raises(CommandError, match="halted") as refusal:
        call_command("export", tmp_path / "out")
    assert refusal.value.returncode == 1
    assert len((tmp_path / "out" / "ledger.jsonl").read_bytes().splitlines()) == 1
