"""A power cut is played by keeping each file as it was at its last flush."""

import errno
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from custos import soon
from custos.cli import coverage
from custos.errors import Unavailable
from custos.evidence import rolling, write_ahead
from custos.evidence.local_ledger import FileLedger
from custos.selection.audit_trail import AuditTrail
from tests.evidence.samples import check
from tests.evidence.test_file_ledger import go_on
from tests.evidence.test_roll_over import numbers
from tests.gate.notes import event


class Disk:
    def __init__(self, path):
        self.path, self.flushed, self.cuts = path, {}, 0

    def flush(self, descriptor):
        inode = os.fstat(descriptor).st_ino
        for file in self.path.parent.iterdir():
            if file.stat().st_ino == inode:
                self.flushed[file.name] = file.read_bytes()

    def cut(self, of_unflushed=lambda tail: b""):
        """Returns the ledger in a copy of the folder, with what `of_unflushed` leaves of its last bytes."""
        self.cuts += 1
        copy = shutil.copytree(self.path.parent, self.path.parent.with_name(f"cut{self.cuts}"))
        written = self.path.read_bytes()
        flushed = self.flushed.get("ledger.jsonl", b"")
        if not (flushed and written.startswith(flushed)):  # A new file is made whole, with one line.
            flushed = written[: written.index(b"\n") + 1]
        (copy / "ledger.jsonl").write_bytes(flushed + of_unflushed(written[len(flushed) :]))
        (copy / "ledger.wal").write_bytes(self.flushed.get("ledger.wal", b""))
        return copy / "ledger.jsonl"


@pytest.fixture
def disk(tmp_path, monkeypatch):
    disk = Disk(tmp_path / "gate" / "ledger.jsonl")
    monkeypatch.setattr(write_ahead, "flush_to_disk", disk.flush)
    monkeypatch.setattr(soon, "SECONDS", 3600)
    return disk


@pytest.fixture
def ledger(disk):
    with FileLedger(disk.path) as ledger:
        for n in range(6):
            ledger.append([event("note", n=n)], flush=n % 2 == 1)
        yield ledger


@pytest.mark.parametrize(
    "of_unflushed",
    [
        lambda tail: b"",
        lambda tail: tail[:700],
        lambda tail: bytes(len(tail)),
        lambda tail: tail[:100] + bytes(1024) + tail[1124:],
        lambda tail: tail[:-1],
    ],
    ids=["gone", "torn", "blank", "hole", "no newline"],
)
def test_flushed_records_come_back_and_the_verifier_says_that_they_will(disk, ledger, of_unflushed):
    path = disk.cut(of_unflushed)
    assert "only in ledger.wal" in check(path).notes[-1]
    assert go_on(path) == [0, 1, 2, 3, 4, 5, "next"]
    assert path.read_bytes().startswith(disk.path.read_bytes())


def test_every_reader_says_that_records_are_only_in_the_write_ahead_file(disk, ledger, capsys, caplog):
    path = disk.cut()
    [note] = check(path).notes
    coverage.main(["--ledger", str(path)])
    assert note in capsys.readouterr().out
    coverage.main(["--ledger", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["notes"] == [note]
    assert AuditTrail(path).recent() == [] and note in caplog.text
    assert AuditTrail(path).verify()["notes"] == [note] and note in AuditTrail(path).report("html")


def test_a_ledger_in_use_lacks_nothing(disk, ledger):
    assert b'"n":5' in disk.flushed["ledger.wal"]
    assert check(disk.path).records == 7 and "ledger.wal" not in str(check(disk.path).notes)


def test_a_gate_that_only_opens_and_closes_the_ledger_costs_another_nothing(disk, ledger):
    FileLedger(disk.path).close()
    ledger.append([event("note", n=6)])
    assert go_on(disk.cut()) == [*range(7), "next"]


@pytest.mark.parametrize("seed", range(3))
def test_no_flushed_record_is_lost_whoever_writes_and_however_much(disk, monkeypatch, seed):
    monkeypatch.setattr(rolling, "limit_in_bytes", lambda: 700_000)
    draw, promised = random.Random(seed), 0
    with FileLedger(disk.path) as first, FileLedger(disk.path) as second:
        for n in range(70):
            flush, size = draw.random() < 0.6, draw.choice([0] * 6 + [5000, 70_000, 70_000, 300_000])
            writer = second if draw.random() < 0.15 else first
            writer.append([event("note", n=n, padding="x" * size)], flush=flush)
            promised = n + 1 if flush else promised
            if draw.random() < 0.3:
                FileLedger(path := disk.cut()).close()
                assert numbers(path)[:promised] == list(range(promised))
                shutil.rmtree(path.parent)
    assert (disk.path.parent / "ledger-archive").exists()


def test_a_record_whose_flush_failed_does_not_come_back(disk, ledger, monkeypatch):
    def failing(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(write_ahead, "flush_to_disk", failing)
        ledger.append([event("note", n="refused")])
    assert go_on(disk.path) == [0, 1, 2, 3, 4, 5, "next"]


def test_an_edit_is_not_mistaken_for_a_power_cut(disk, ledger):
    path = disk.cut(lambda tail: tail.replace(b'"n":2', b'"n":7'))
    edited = path.read_bytes()
    assert (check(path).problem.seq, check(path).notes) == (3, [])
    with pytest.raises(Unavailable, match="record 3"):
        FileLedger(path)
    assert path.read_bytes() == edited


def test_a_new_ledger_takes_nothing_from_the_one_that_was_moved_aside(disk, ledger):
    path = disk.cut()
    path.unlink()
    path.with_suffix(".checkpoint").unlink()
    assert go_on(path) == ["next"]


@pytest.mark.parametrize("content", [b"", b"\xff" * 3000, b'[1,"",99999999999999999999,""]\n{}\n'])
def test_a_write_ahead_file_that_says_nothing_is_passed_over(disk, ledger, content):
    ledger.close()
    disk.path.with_suffix(".wal").write_bytes(content)
    assert go_on(disk.path) == [0, 1, 2, 3, 4, 5, "next"]


def test_records_go_to_the_file_that_has_the_name_now(disk, ledger):
    shutil.copy(disk.path, copy := disk.path.with_name("copy")).replace(disk.path)
    ledger.append([event("note", n=6)])
    assert not copy.exists() and numbers(disk.path) == list(range(7))


def killed_before_the_ledger_is_written(ledger, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "write", kill)
        ledger.append([event("note", n="unanswered")])


def test_another_gates_line_in_place_of_an_unanswered_one_costs_no_flushed_record(disk, monkeypatch):
    with FileLedger(disk.path) as other, FileLedger(disk.path) as ledger:
        for n in range(3):
            ledger.append([event("note", n=n)])
        killed_before_the_ledger_is_written(ledger, monkeypatch)
        disk.flushed["ledger.wal"] = disk.path.with_suffix(".wal").read_bytes()
        other.append([event("note", n="other")], flush=False)
        assert go_on(disk.cut(lambda tail: bytes(100) + tail[100:])) == [0, 1, 2, "other", "next"]


def test_a_record_that_the_ledger_had_no_room_for_does_not_come_back(disk, ledger, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(os, "write", full)
        ledger.append([event("note", n="refused")])
    assert go_on(disk.path) == [0, 1, 2, 3, 4, 5, "next"]


def test_the_verifier_waits_for_a_commit_that_is_under_way(disk, ledger, monkeypatch):
    write = os.write

    def slow(descriptor, data):
        reports.append(pool.submit(check, disk.path))
        wait(reports, timeout=0.3)
        return write(descriptor, data)

    reports = []
    with ThreadPoolExecutor() as pool, monkeypatch.context() as patch:
        patch.setattr(os, "write", slow)
        ledger.append([event("note", n=6)])
    assert reports[0].result().ok and "ledger.wal" not in str(reports[0].result().notes)


def test_work_that_fails_while_the_disk_is_busy_fails_only_its_caller(disk, ledger):
    with pytest.raises(ZeroDivisionError):
        ledger.append_while([event("note", n=6)], lambda: 1 / 0)
    assert ledger.append_while([event("note", n=7)], lambda: "done") == "done"
    assert go_on(disk.cut()) == [*range(8), "next"]
