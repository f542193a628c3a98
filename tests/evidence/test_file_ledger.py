import errno
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos.errors import InvalidInput, Unavailable
from custos.evidence import attestations, local_files, local_ledger, sealing, write_ahead
from custos.evidence.coverage import coverage
from custos.evidence.exports import open_export
from custos.evidence.local_ledger import FileLedger
from tests.evidence.samples import OTHER_KEY, POLICY, check, decision
from tests.gate.notes import event
from tests.support.instance import eventually

WRITER = """
import sys
from custos.evidence.local_ledger import FileLedger
from tests.gate.notes import event
ledger = FileLedger(sys.argv[1])
for n in range(int(sys.argv[3])):
    ledger.append([event("note", who=sys.argv[2], n=n, padding="x" * (n % 7 * 3000))])
    print(n, flush=True)
    ledger.append([event("aside")], flush=False)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gate" / "ledger.jsonl"


@pytest.fixture
def written(path):
    with FileLedger(path) as ledger:
        for n in range(5):
            ledger.append([event("note", n=n)])
    return path


def notes(path):
    return [record for record in map(json.loads, path.read_bytes().splitlines()) if record["type"] == "note"]


def writer(path, name, number):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, name, str(number)], stdout=subprocess.PIPE)


def go_on(path):
    with FileLedger(path) as ledger:
        ledger.append([event("note", n="next")])
    report = check(path, every_signature=True)
    assert report.ok and not report.notes
    return [note["n"] for note in notes(path)]


def test_first_use_makes_private_keys_and_a_ledger_that_verifies(path):
    with FileLedger(path) as ledger:
        assert check(path).checkpoint_size == 1
        ledger.keep_policy(POLICY.snapshot())
        ledger.append([decision("one")])
        assert (check(path).records, check(path).policies) == (2, 1)
    assert path.with_suffix(".key").stat().st_mode & 0o077 == 0
    assert (path.parent / ".gitignore").read_text() == "*\n"
    assert path.with_suffix(".token.pub").read_text() == ledger.token_signer.public_b64
    assert path.with_suffix(".pub").read_text() != ledger.token_signer.public_b64
    with FileLedger(path) as again:
        assert again.secret == ledger.secret
    with pytest.raises(Unavailable, match="closed"):
        ledger.append([event("note")])


def test_threads_share_flushes_and_each_returns_only_after_its_own(path, monkeypatch):
    flushed = [b""]

    def slow_flush(fd):
        content = path.read_bytes()
        time.sleep(0.005)
        flushed.append(content)

    def call(n):
        ledger.append([event("note", n=n)])
        assert b'"n":%d,' % n in flushed[-1]
        ledger.append([event("aside")], flush=False)

    with FileLedger(path) as ledger, ThreadPoolExecutor(16) as pool:
        monkeypatch.setattr(write_ahead, "flush_to_disk", slow_flush)
        monkeypatch.setattr(local_ledger, "_LOOK_AGAIN_SECONDS", None)  # A thread that nobody wakes hangs.
        list(pool.map(call, range(320)))
        eventually(lambda: check(path).records == 641)
    assert len(flushed) < 160
    assert check(path, every_signature=True).checkpoint_size == 641


def test_an_unflushed_record_is_written_at_once_and_checkpointed_soon(path):
    with FileLedger(path) as ledger:
        ledger.append([event("note")], flush=False)
        assert check(path).records == 2
        eventually(lambda: check(path).checkpoint_size == 2)


def test_the_end_of_a_burst_is_checkpointed_soon_too(path, monkeypatch):
    monkeypatch.setattr(local_files, "CHECKPOINT_SPACING_SECONDS", 1000)
    with FileLedger(path) as ledger:
        for _ in range(3):
            ledger.append([event("note")])
        eventually(lambda: check(path).checkpoint_size == 4)


def test_processes_that_start_together_share_one_chain_which_verifies_throughout(path):
    writers = [writer(path, name, 150) for name in "abcd"]
    while any(process.poll() is None for process in writers):
        assert not path.exists() or check(path).problem is None
    for process in writers:
        process.communicate()
        assert process.returncode == 0
    assert check(path, every_signature=True).checkpoint_size == 1201
    assert len({(note["who"], note["n"]) for note in notes(path)}) == 600


def test_a_forked_child_does_not_fork_the_chain(path):
    script = WRITER.replace("for n", "import os\nchild = os.fork()\nfor n") + "if child: os.wait()"
    subprocess.run([sys.executable, "-c", script, path, "a", "200"], check=True, capture_output=True)
    assert check(path, every_signature=True).checkpoint_size == 801


def test_after_kill_9_the_file_verifies_and_holds_every_record_that_was_promised(path):
    for name, wanted in ("a", 1), ("b", 13), ("c", 40):
        with writer(path, name, 10**6) as process:
            promised = [process.stdout.readline() for _ in range(wanted)]
            process.kill()
            promised += process.stdout.readlines()
        assert check(path).ok
        assert path.read_bytes().count(b'"who":"%s"' % name.encode()) >= len(promised)
    assert go_on(path)[-1] == "next"


@pytest.mark.parametrize(
    "tear, kept",
    [
        (lambda line: line[:1], []),
        (lambda line: line[:200], []),
        (lambda line: line[:200] + bytes(300), []),
        (lambda line: line[:-1], ["torn"]),
        (lambda line: line + line[:50], ["torn"]),
    ],
)
@pytest.mark.parametrize("stale_head", [False, True])
def test_a_torn_line_is_mended_without_losing_a_whole_record(written, tear, kept, stale_head):
    restored = [written.with_suffix(".checkpoint"), *[written.with_suffix(".head")] * stale_head]
    before, saved = written.read_bytes(), {file: file.read_bytes() for file in restored}
    with FileLedger(written) as ledger:
        ledger.append([event("note", n="torn")])
    written.write_bytes(before + tear(written.read_bytes()[len(before) :]))
    for file, content in saved.items():
        file.write_bytes(content)
    assert check(written).ok
    assert go_on(written) == [0, 1, 2, 3, 4, *kept, "next"]


def test_opening_reads_no_records_while_the_head_file_holds(written, monkeypatch):
    monkeypatch.setattr(local_files, "read_batches", lambda file: [pytest.fail("read") for _ in file.read(1)])
    assert go_on(written) == [0, 1, 2, 3, 4, "next"]


@pytest.mark.parametrize("content", [b"", b"\xff" * 900])
def test_the_head_file_is_only_a_shortcut(written, content):
    written.with_suffix(".head").write_bytes(content)
    assert go_on(written) == [0, 1, 2, 3, 4, "next"]


def cut(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def edit(path):
    path.write_bytes(path.read_bytes().replace(b'"n":2', b'"n":22'))


def forge(path):
    last = json.loads(path.read_bytes().splitlines()[-1])
    head = sealing.Head(last["seq"] + 1, last["record_hash"])
    with open(path, "ab") as file:
        file.write(sealing.chain([event("note")], head, OTHER_KEY).lines[0] + b"\n")


DAMAGE = {
    "cut": cut,
    "cut in a line": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": os.unlink,
    "edited": edit,
    "forged": forge,
    "cut, with no checkpoint": lambda path: (cut(path), path.with_suffix(".checkpoint").unlink()),
}


@pytest.mark.parametrize("while_open", [False, True])
@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_ledger_is_refused_and_left_as_found(written, name, while_open):
    ledger = FileLedger(written)
    DAMAGE[name](written)
    found = {file: file.read_bytes() for file in written.parent.iterdir()}
    for _ in range(2):
        with pytest.raises(Unavailable):
            (ledger if while_open else FileLedger(written)).append([event("note")])
    assert found == {file: file.read_bytes() for file in written.parent.iterdir()}


def test_going_on_does_not_vouch_for_an_edit_that_it_did_not_see(written):
    written.write_bytes(written.read_bytes().replace(b'"n":1', b'"n":7'))
    with FileLedger(written) as ledger:
        ledger.append([event("note")])
    assert check(written).problem.seq == 2


def test_a_ledger_is_not_continued_under_a_new_key(written):
    written.with_suffix(".key").unlink()
    with pytest.raises(Unavailable, match="without its key"):
        FileLedger(written)


def test_a_ledger_can_be_moved_aside_or_copied_elsewhere(written, tmp_path):
    assert go_on(shutil.copytree(written.parent, tmp_path / "copy") / written.name)[-2:] == [4, "next"]
    for suffix in ".jsonl", ".checkpoint":
        written.with_suffix(suffix).rename(tmp_path / f"old{suffix}")
    assert go_on(written) == ["next"]


def test_a_failed_flush_records_nothing_of_its_caller_and_loses_nothing_of_others(written, monkeypatch):
    def full_disk(fd):
        ledger.append([event("note", n="outcome")], flush=False)
        raise OSError(errno.ENOSPC, "No space left on device")

    with FileLedger(written) as ledger, monkeypatch.context() as patch:
        patch.setattr(write_ahead, "flush_to_disk", full_disk)
        with pytest.raises(Unavailable, match="No space"):
            ledger.append([event("note", n="refused")])
    assert go_on(written) == [0, 1, 2, 3, 4, "outcome", "next"]


def test_an_interrupt_during_a_commit_leaves_the_ledger_usable(written, monkeypatch):
    def interrupt(fd):
        raise KeyboardInterrupt

    with FileLedger(written) as ledger:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(write_ahead, "flush_to_disk", interrupt)
            ledger.append([event("aside")])
        ledger.append([event("note", n=5)])
    assert go_on(written)[-2:] == [5, "next"]


def test_a_signal_handler_that_uses_the_ledger_during_a_commit_does_not_hang(written, monkeypatch):
    def handler(fd):
        ledger.close()
        with pytest.raises(Unavailable):
            ledger.append([event("note", n="nested")])

    with FileLedger(written) as ledger, monkeypatch.context() as patch:
        patch.setattr(write_ahead, "flush_to_disk", handler)
        ledger.append([event("note", n=5)])
    assert go_on(written)[-3:] == [4, 5, "next"]


@pytest.mark.parametrize("text", ["\ud800", "x" * 5 * 2**20, object()], ids=["surrogate", "long", "object"])
def test_an_event_that_can_not_be_sealed_is_refused_alone(written, text):
    with FileLedger(written) as ledger, pytest.raises(InvalidInput):
        ledger.append([event("note", n=text)])
    assert go_on(written)[-2:] == [4, "next"]


def test_a_watching_ledger_attests_until_it_is_closed(path, monkeypatch):
    monkeypatch.setattr(attestations, "HEARTBEAT_SECONDS", 1)
    with FileLedger(path) as ledger:
        ledger.watch()
        eventually(lambda: b"heartbeat" in path.read_bytes())
    reasons = [json.loads(line)["attestation"]["reason"] for line in path.read_bytes().splitlines()[1:]]
    assert (reasons[0], reasons[1], reasons[-1]) == ("start", "heartbeat", "stop")
    assert coverage(open_export(path)).periods[-1].state == "watched"
