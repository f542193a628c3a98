import json
from dataclasses import replace

import pytest

from custos.errors import InvalidInput
from custos.evidence import merkle, sealing
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import write_export
from custos.evidence.periods import PeriodProof, verify_period
from custos.evidence.records import admin_event
from custos.evidence.signing import b64
from custos.evidence.verify import describe, verify
from custos.protocol.canonical import sha256, sorted_json
from tests.evidence import independent_verifier
from tests.evidence.samples import (
    KEY,
    NEXT_KEY,
    OTHER_KEY,
    POLICY,
    Ledger,
    busy_ledger,
    check,
    decision,
    fault,
    reads,
)


@pytest.fixture
def ledger():
    return busy_ledger()


@pytest.fixture
def folder(ledger, tmp_path):
    return ledger.write(tmp_path / "export")


def changed(line, **fields):
    return sorted_json(json.loads(line) | fields)


def rehashed(line):
    body = {name: value for name, value in json.loads(line).items() if name not in ("record_hash", "sig")}
    return changed(line, record_hash=sha256(sorted_json(body)))


def test_a_sound_ledger_is_verified_by_hashing_alone(ledger, folder):
    seen = []
    report = check(folder, progress=seen.append)
    assert (report.ok, report.records, report.signatures_checked, report.policies) == (True, 22, 0, 1)
    assert (report.key, report.key_source, seen[-1]) == (KEY.fingerprint, "export", 22)
    assert check(folder, every_signature=True).signatures_checked == 22
    assert check(folder, trusted_key=KEY.public).key_source == "auditor"


TAMPERING = {
    "edit": (lambda a: [*a[:9], changed(a[9], decision="deny"), *a[10:]], "edited", 9),
    "edit and rehash": (lambda a: [*a[:9], rehashed(changed(a[9], tool="x")), *a[10:]], "bad_signature", 9),
    "renumbering": (lambda a: [*a[:9], changed(a[9], seq=3), *a[10:]], "edited", 9),
    "deletion": (lambda a: a[:9] + a[10:], "out_of_order", 9),
    "deleted head": (lambda a: a[1:], "out_of_order", 0),
    "repeat": (lambda a: a[:10] + a[9:], "out_of_order", 10),
    "swap": (lambda a: [*a[:9], a[10], a[9], *a[11:]], "out_of_order", 9),
    "cut tail": (lambda a: a[:-1], "cut_tail", 21),
    "emptied": (lambda a: [], "empty", None),
    "swapped signature": (
        lambda a: [*a[:9], changed(a[9], sig=json.loads(a[8])["sig"]), *a[10:]],
        "bad_signature",
        9,
    ),
    "no signature": (lambda a: [*a[:9], changed(a[9], sig=None), *a[10:]], "bad_signature", 9),
    "duplicate key": (lambda a: [*a[:9], b'{"decision":"deny",' + a[9][1:], *a[10:]], "malformed", 9),
    "not an object": (lambda a: [*a[:9], b"[" * 100_000, *a[10:]], "malformed", 9),
    "appended copy": (lambda a: [*a, a[-1]], "out_of_order", 22),
    "two faults": (
        lambda a: [*a[:4], changed(a[4], sig=json.loads(a[3])["sig"]), *a[5:9], *a[10:]],
        "bad_signature",
        4,
    ),
}


@pytest.mark.parametrize("every_signature", [False, True])
@pytest.mark.parametrize("name", TAMPERING)
def test_the_first_bad_record_is_named(ledger, name, every_signature):
    tamper, code, seq = TAMPERING[name]
    assert fault(verify(ledger.export(tamper(ledger.lines)), every_signature=every_signature)) == (code, seq)


EVERY = sealing.ROOT_EVERY


@pytest.fixture(scope="module")
def long_ledger():
    return Ledger(*reads(50)).rotate(NEXT_KEY).add(*reads(EVERY + 100, "late"))


def resigned(lines, seq):
    return [*lines[:seq], changed(lines[seq], sig=json.loads(lines[seq - 1])["sig"]), *lines[seq + 1 :]]


def test_a_record_states_the_root_before_it_however_the_batches_fall(long_ledger):
    one_by_one = Ledger(*reads(EVERY // 2 - 1)).add(decision("a")).add(decision("b"))
    for lines in long_ledger.lines, one_by_one.lines:
        stated = {seq: root for seq, line in enumerate(lines) if (root := json.loads(line).get("prev_root"))}
        assert stated == {
            seq: b64(merkle.root_of_hashes(merkle.leaf_hashes(lines[:seq])))
            for seq in range(EVERY, len(lines), EVERY)
        }


@pytest.mark.parametrize("name", sorted(TAMPERING.keys() - {"emptied"}))
def test_damage_is_named_without_the_signatures_before_the_last_root(long_ledger, name):
    tamper, code, seq = TAMPERING[name]
    start, lines = 2 * EVERY + 20, long_ledger.lines
    report = verify(long_ledger.export(lines[:start] + tamper(lines[start:])))
    expected = {"cut tail": len(lines) - 1, "appended copy": len(lines)}.get(name, start + seq)
    assert fault(report) == (code, expected)
    assert report.signatures_checked <= expected - 2 * EVERY


@pytest.mark.parametrize("seq", [7, EVERY - 1, EVERY, EVERY + 1, 2 * EVERY])
@pytest.mark.parametrize("trusted", [KEY, NEXT_KEY])
def test_a_changed_signature_long_before_other_damage_is_named(long_ledger, seq, trusted):
    report = verify(long_ledger.export(resigned(long_ledger.lines, seq)[:-5]), trusted_key=trusted.public)
    assert fault(report) == ("bad_signature", seq)


@pytest.mark.parametrize("signer", [None, KEY, OTHER_KEY])
def test_a_root_that_was_made_to_match_hides_nothing(long_ledger, signer):
    lines = resigned(long_ledger.lines, 200)
    frontier = merkle.grow(b"", 0, merkle.leaf_hashes(lines[:EVERY]))
    lines[EVERY] = rehashed(changed(lines[EVERY], prev_root=b64(merkle.root_of(frontier))))
    if signer:
        head = sealing.Head(EVERY, json.loads(lines[EVERY])["prev_hash"], frontier)
        lines[EVERY] = sealing.chain([decision("forged")], head, signer).lines[0]
    assert fault(verify(long_ledger.export(lines))) == ("bad_signature", 200)


def test_a_root_under_a_forgers_first_record_hides_nothing(long_ledger):
    lines = [Ledger(signer=OTHER_KEY).lines[0], *long_ledger.lines[1:100]]
    lines += long_ledger.lines[102 : EVERY + 2]
    head = sealing.Head(EVERY, "", merkle.grow(b"", 0, merkle.leaf_hashes(lines)))
    lines += sealing.chain([decision("forged")], head, OTHER_KEY).lines
    assert fault(verify(long_ledger.export(lines))) == ("broken_chain", 1)


@pytest.mark.parametrize("cut", [0, 1])
@pytest.mark.parametrize("seq", [500, EVERY, 2 * EVERY + 9])
def test_a_changed_signature_in_a_period_is_named_from_the_last_root(long_ledger, seq, cut):
    lines, start, stop = resigned(long_ledger.lines, seq), 300, long_ledger.head.size
    before, frontier = json.loads(lines[start])["prev_hash"], b64(long_ledger.tree.frontier(start))
    period = PeriodProof("", "", start, stop, before, frontier, [], [long_ledger.rotations[0].decode()], [])
    assert verify_period(long_ledger.export(long_ledger.lines[start:]), period).ok
    report = verify_period(long_ledger.export(lines[start : stop - cut]), period)
    assert fault(report) == ("bad_signature", seq) and report.signatures_checked <= EVERY


def test_an_independent_verifier_accepts_a_record_that_states_a_root(long_ledger, tmp_path):
    assert independent_verifier.verify(long_ledger.write(tmp_path)) == long_ledger.head.size


def test_records_without_roots_and_the_page_hashes_of_their_exports_still_verify(monkeypatch, tmp_path):
    monkeypatch.setattr(sealing, "ROOT_EVERY", 2**40)
    ledger = Ledger(*reads(EVERY // 2 + 5))
    (ledger.write(tmp_path) / "ledger.pages").write_text(b64(bytes(160)))
    assert b"prev_root" not in ledger.lines[EVERY] and check(tmp_path).ok
    assert fault(verify(ledger.export(resigned(ledger.lines, 9)[:-2]))) == ("bad_signature", 9)


def test_a_missing_checkpoint_fails_even_with_record_0_doctored(ledger):
    assert fault(verify(replace(ledger.export(), checkpoint=None))) == ("missing_checkpoint", None)
    doctored = [rehashed(changed(ledger.lines[0], action="other")), *ledger.lines[1:]]
    assert fault(verify(replace(ledger.export(doctored), checkpoint=None))) == ("bad_signature", 0)


def test_a_ledger_rewritten_under_another_key_fails_against_the_auditors():
    forged = Ledger(*reads(2), signer=OTHER_KEY).export()
    assert verify(forged).ok
    assert fault(verify(forged, trusted_key=KEY.public)) == ("wrong_key", 0)
    assert fault(verify(replace(forged, public=KEY.public))) == ("wrong_key", 0)


def test_a_checkpoint_by_another_key_or_over_other_records_fails(ledger):
    assert (
        fault(verify(replace(ledger.export(), checkpoint=ledger.head.checkpoint(OTHER_KEY))))[0]
        == "bad_checkpoint"
    )
    assert fault(verify(replace(ledger.export(), checkpoint=busy_ledger().checkpoint)))[0] == "fork"


def test_a_witness_may_add_its_signature_to_a_checkpoint(ledger):
    assert verify(replace(ledger.export(), checkpoint=ledger.checkpoint + "— witness.example AAAAAAAA\n")).ok


def test_records_past_the_checkpoint_are_checked_one_by_one(ledger):
    older = ledger.checkpoint
    report = verify(replace(ledger.add(*reads(2, "late")).export(), checkpoint=older))
    assert (report.ok, report.records, report.checkpoint_size, report.signatures_checked) == (True, 26, 22, 4)
    assert "4 records past the checkpoint" in report.notes[0]
    ledger.lines += sealing.chain([decision("forged")], ledger.head, OTHER_KEY).lines
    assert fault(verify(ledger.export())) == ("bad_signature", 26)


def test_since_proves_growth_and_exposes_a_rollback_or_a_rewrite(ledger):
    before = ledger.export(list(ledger.lines))
    early = parse_checkpoint(ledger.checkpoint)
    late = parse_checkpoint(ledger.add(*reads(3, "late")).checkpoint)
    assert verify(ledger.export(), since=early).since_size == 22
    assert verify(ledger.export(), since=late).ok
    assert "rolled back" in verify(before, since=late).problem.message
    assert "rewritten" in verify(Ledger(*reads(20)).export(), since=early).problem.message
    foreign = parse_checkpoint(Ledger(signer=OTHER_KEY).checkpoint)
    assert fault(verify(ledger.export(), since=foreign))[0] == "bad_since"


@pytest.mark.parametrize("name", sorted(POLICY.snapshot()))
def test_each_snapshot_must_be_there_and_unchanged(folder, name):
    path = folder / "policies" / name
    path.write_bytes(path.read_bytes() + b"\n")
    assert fault(check(folder))[0] == "bad_policy"
    path.unlink()
    assert fault(check(folder)) == ("missing_policy", None)


def test_stray_files_among_the_snapshots_do_no_harm(folder):
    (folder / "policies" / ".DS_Store").write_bytes(b"\0")
    assert check(folder).ok


@pytest.mark.parametrize(
    "resave, cause",
    [
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: b"\xef\xbb\xbf" + data, "byte order mark"),
        (lambda data: data.decode().encode("utf-16"), "byte order mark"),
        (lambda data: data + b"\n", "blank"),
        (lambda data: data[:-1], "newline"),
        (lambda data: data + b'{"v":1', "newline"),
        (lambda data: data + b"x" * 5 * 2**20, "longer than"),
    ],
)
def test_a_resaved_or_damaged_file_fails_with_the_cause(folder, resave, cause):
    path = folder / "ledger.jsonl"
    path.write_bytes(resave(path.read_bytes()))
    assert cause in check(folder).problem.message


def test_a_gap_is_shown_before_anything_else(ledger):
    lost = Ledger(*reads(20)).checkpoint
    report = verify(ledger.add(sealing.gap(lost, restored_size=22, by="eve\x1b[2J\nOK")).export())
    headline, gap, *_ = describe(report)
    assert (report.ok, report.gaps[0].checkpoint) == (True, lost)
    assert "GAP" in headline and "RECORDS WERE LOST" in gap and "41" in gap
    assert "\x1b" not in gap and "\n" not in gap


def test_an_export_replaces_only_one_that_it_extends(ledger, folder):
    shorter = ledger.export(ledger.lines[:5])
    ledger.add(*reads(1, "late")).write(folder)
    for other in shorter, Ledger(*reads(20)).export():
        with pytest.raises(InvalidInput, match="keep it"):
            write_export(other, folder)
    assert check(folder).records == 24
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("first", [100, 101, 102])
def test_threads_name_the_first_of_several_faults_and_believe_nothing_after_it(threads, first):
    gap = admin_event(sealing.GAP, by="root", subject="ledger")
    ledger = Ledger(*reads(150), gap, *reads(5, "late"))
    assert verify(ledger.export(), every_signature=True, threads=threads).signatures_checked == len(
        ledger.lines
    )
    lines = [
        changed(line, sig=None) if seq in (first, 103, 200) else line for seq, line in enumerate(ledger.lines)
    ]
    for damaged in lines, lines[:250] + lines[251:]:
        report = verify(ledger.export(damaged), threads=threads)
        assert (fault(report), report.records, report.gaps) == (("bad_signature", first), first, [])
