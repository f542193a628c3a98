"""A local ledger rolls over into new files, and stays one history."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from custos import Gate
from custos.cli import coverage, verify
from custos.errors import InvalidInput, Unavailable
from custos.evidence import rolling
from custos.evidence.exports import open_export
from custos.evidence.local_ledger import FileLedger
from custos.selection.audit_trail import AuditTrail
from tests.evidence.samples import check, fault
from tests.evidence.test_file_ledger import WRITER
from tests.gate.notes import event

SMALL = """
from custos.evidence import local_files, rolling
rolling.limit_in_bytes, local_files.CHECKPOINT_SPACING_SECONDS = lambda: 30_000, 0
"""
#: Dies just before the numbered step that changes or flushes a file, counted from the first roll-over.
DIES = """
import os, sys
steps, roll_over = [], rolling.roll_over
def counted(step):
    def run(*given):
        steps.append(step)
        if len(steps) == int(sys.argv[4]):
            os.kill(os.getpid(), 9)
        return step(*given)
    return run
def roll_and_die(*given):
    for name in "link", "fsync", "replace", "pwrite", "write":
        setattr(os, name, counted(getattr(os, name)))
    rolling.roll_over = roll_over
    roll_over(*given)
rolling.roll_over = roll_and_die
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(rolling, "limit_in_bytes", lambda: 5000)
    monkeypatch.setattr("custos.evidence.local_files.CHECKPOINT_SPACING_SECONDS", 0)
    return tmp_path / "gate" / "ledger.jsonl"


@pytest.fixture
def policy(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(
        "{version: 1, id: p, rules: [{id: r, when: {tool: read}, decision: allow}]}"
    )
    return file


def write(path, numbers):
    with FileLedger(path) as ledger:
        for n in numbers:
            ledger.append([event("note", n=n)])


def earlier(path):
    return sorted((path.parent / "ledger-archive").iterdir())


def records(path):
    report = check(path, every_signature=True)
    assert report.ok, report.problem
    return [json.loads(line) for lines in open_export(path).batches() for line in lines]


def numbers(path, who=None):
    return [it["n"] for it in records(path) if it.get("type") == "note" and it.get("who") == who]


def test_by_default_it_rolls_over_at_64_megabytes_and_a_bad_size_is_refused(tmp_path, monkeypatch):
    with FileLedger(path := tmp_path / "ledger.jsonl") as ledger:
        ledger.append([event("note", padding="x" * 2**21) for _ in range(31)])
        assert not (tmp_path / "ledger-archive").exists()
        ledger.append([event("note", padding="x" * 2**21)])
    assert path.stat().st_size < 2000 and check(path).records == 34
    monkeypatch.setenv("CUSTOS_ROLL_OVER_MB", "0")
    assert rolling.limit_in_bytes() == float("inf")
    monkeypatch.setenv("CUSTOS_ROLL_OVER_MB", "64MB")
    with pytest.raises(InvalidInput, match="CUSTOS_ROLL_OVER_MB"):
        FileLedger(path)


def test_the_files_are_one_history_even_without_the_head_file_or_when_joined(path):
    write(path, range(40))
    path.with_suffix(".head").unlink()
    write(path, range(40, 80))
    assert len(earlier(path)) > 5 and all(file.stat().st_size < 6000 for file in earlier(path))
    assert numbers(path) == list(range(80)) and not check(path).notes
    path.write_bytes(b"".join(file.read_bytes() for file in [*earlier(path), path]))
    shutil.rmtree(path.parent / "ledger-archive")
    assert numbers(path) == list(range(80))


def test_gates_keep_their_calls_and_their_coverage_across_roll_overs(path, policy, capsys):
    with Gate.local(policy, path) as first:
        for _ in range(15):
            first.call("read", {}, fn=lambda: "text")
        with Gate.local(policy, path) as second:
            second.call("read", {}, fn=lambda: "text")
        first.call("read", {}, fn=lambda: "text")
    starts = [it["attestation"]["alone"] for it in records(path) if "alone" in it.get("attestation", {})]
    assert starts == [True, False] and len(earlier(path)) > 2
    assert verify.main(["--ledger", str(path), "--replay"]) == coverage.main(["--ledger", str(path)]) == 0
    decisions = AuditTrail(path).query(limit=None)
    with FileLedger(path) as ledger:
        assert len(decisions) == 17 and ledger.last_step(decisions[0]["call_id"])["status"] == "ok"
        earlier(path)[0].unlink()
        assert ledger.last_step(decisions[0]["call_id"]) == {}
    assert AuditTrail(path).recent(1) == decisions[-1:] and not AuditTrail(path).verify()["valid"]
    assert coverage.main(["--ledger", str(path), "--skip-missing"]) == 0, capsys.readouterr().out


def test_a_missing_file_fails_unless_it_is_found_or_skipped_and_the_gate_goes_on(path, tmp_path, capsys):
    write(path, range(40))
    (moved := tmp_path / "moved").mkdir()
    for file in earlier(path)[:2]:
        file.rename(moved / file.name)
    write(path, range(40, 60))
    command = ["--ledger", str(path)]
    assert verify.main(command) == 1 and file.name in capsys.readouterr().out
    assert verify.main([*command, "--archive", str(moved)]) == 0
    assert "not checked" not in capsys.readouterr().out
    assert verify.main([*command, "--skip-missing"]) == 0
    assert f"records 0 to {int(earlier(path)[0].name[:12]) - 1}," in capsys.readouterr().out
    earlier(path)[1].write_bytes(earlier(path)[1].read_bytes().replace(b'"n":', b'"m":'))
    assert verify.main([*command, "--skip-missing"]) == 1


@pytest.mark.parametrize(
    "change, code",
    [
        (lambda data: data.replace(b'"n":', b'"m":', 1), "edited"),
        (lambda data: data[:-9], "bad_archive"),
        (lambda data: b"".join(data.splitlines(True)[:-1]), "out_of_order"),
        (lambda data: b"".join(data.splitlines(True)[1:]), "out_of_order"),
        (lambda data: b"", "out_of_order"),
    ],
)
def test_a_changed_earlier_file_fails(path, change, code):
    write(path, range(40))
    earlier(path)[1].write_bytes(change(earlier(path)[1].read_bytes()))
    assert fault(report := check(path))[0] == code and "(line" not in report.problem.message


def test_a_gate_refuses_an_earlier_file_a_changed_first_line_or_a_lost_checkpoint(path):
    write(path, range(40))
    newest = path.read_bytes()
    path.with_suffix(".head").unlink()
    for data in earlier(path)[-1].read_bytes(), newest.replace(b'"latest":"2', b'"latest":"3'):
        path.write_bytes(data)
        with pytest.raises(Unavailable, match="can't be continued"):
            FileLedger(path)
    path.write_bytes(newest)
    path.with_suffix(".checkpoint").unlink()
    with pytest.raises(Unavailable, match="checkpoint"):
        FileLedger(path)


def test_a_restored_ledger_overwrites_no_later_file(path, tmp_path):
    write(path, range(3))
    shutil.copytree(path.parent, tmp_path / "backup")
    write(path, range(3, 20))
    later = {file: file.read_bytes() for file in earlier(path)}
    shutil.copytree(tmp_path / "backup", path.parent, dirs_exist_ok=True)
    write(path, range(50, 70))
    assert numbers(path) == [0, 1, 2, *range(50, 70)]
    assert all(file.read_bytes() == data for file, data in later.items())


def test_where_it_cannot_roll_over_the_file_grows_until_it_can(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    with FileLedger(path) as ledger:
        with monkeypatch.context() as patched:
            patched.setattr(os, "link", refuse)
            for n in range(30):
                ledger.append([event("note", n=n)])
        assert not earlier(path)
        ledger.append([event("note", n=30)])
    assert len(earlier(path)) == 1 and numbers(path) == list(range(31))


def test_several_processes_lose_nothing_and_it_verifies_meanwhile(path):
    write(path, [])
    command = [sys.executable, "-c", SMALL + WRITER, path]
    writers = [subprocess.Popen([*command, who, "80"], stdout=subprocess.DEVNULL) for who in "abc"]
    while any(writer.poll() is None for writer in writers):
        assert (report := check(path)).ok, report.problem
    assert [writer.returncode for writer in writers] == [0, 0, 0] and len(earlier(path)) > 20
    assert all(numbers(path, who) == list(range(80)) for who in "abc")


@pytest.mark.parametrize("step", range(1, 12))
def test_kill_9_at_each_step_loses_nothing(path, step):
    with FileLedger(path) as neighbour:
        command = [sys.executable, "-c", SMALL + DIES + WRITER, path, "a", "50", str(step)]
        killed = subprocess.run(command, capture_output=True)
        assert killed.returncode == -9, killed.stderr
        told = list(map(int, killed.stdout.split()))
        assert numbers(path, "a")[: len(told)] == told
        neighbour.append([event("note", n=0)])
    write(path, range(1, 20))
    assert numbers(path, "a")[: len(told)] == told and numbers(path) == list(range(20))
    rolls = [it["subject"] for it in records(path) if it.get("action") == "ledger.archive"]
    assert rolls == [file.name for file in earlier(path)]
