import gzip
import io
import tarfile
import tempfile

import pytest

from custos.errors import InvalidInput, TooLarge
from custos.evidence.bundles import bundle_chunks, sign_manifest, verify_bundle
from custos.evidence.replay import Replay
from tests.evidence.samples import KEY, NEXT_KEY, OTHER_KEY, busy_ledger, fault

LEDGER = busy_ledger()


def bundled(ledger=LEDGER, signer=KEY, records=22):
    return b"".join(
        bundle_chunks(ledger.export(), sign_manifest(signer, records=records, policies=ledger.policies))
    )


def verified(data, **options):
    return verify_bundle(io.BytesIO(data), **options)


def repacked(change=lambda name, data: data, extra=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(bundled())) as old, tarfile.open(fileobj=packed, mode="w:gz") as new:
        for member in old:
            if (data := change(member.name, old.extractfile(member).read())) is not None:
                member.size = len(data)
                new.addfile(member, io.BytesIO(data))
        if extra:
            new.addfile(extra, io.BytesIO())
    return packed.getvalue()


def entry(name, kind=tarfile.REGTYPE, **attributes):
    info = tarfile.TarInfo(name)
    info.type = kind
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info


def test_a_bundle_verifies_and_replays_also_once_repacked():
    report = verified(bundled(), trusted_key=KEY.public, replay=Replay())
    assert (report.ok, report.records, report.replay.confirmed) == (True, 22, 8)
    assert verified(repacked(extra=entry("bundle/policies", tarfile.DIRTYPE))).ok
    assert fault(verified(bundled(), trusted_key=OTHER_KEY.public))[0] == "wrong_key"


def test_the_manifest_is_the_current_keys_and_counts_the_records():
    rotated = busy_ledger().rotate(NEXT_KEY)
    assert verified(bundled(rotated, NEXT_KEY, 23), trusted_key=KEY.public).ok
    for data in bundled(rotated, KEY, 23), bundled(signer=OTHER_KEY), bundled(records=21):
        assert fault(verified(data))[0] == "bad_manifest"


@pytest.mark.parametrize(
    "part", ["manifest.json", "manifest.sig", "ledger.jsonl", "ledger.checkpoint", ".yaml"]
)
def test_no_part_can_be_changed_or_left_out(part):
    def change(name, data):
        return data[:20] + bytes([data[20] ^ 1]) + data[21:] if name.endswith(part) else data

    assert not verified(repacked(change)).ok
    assert not verified(repacked(lambda name, data: None if name.endswith(part) else data)).ok


def test_nothing_can_be_slipped_in_or_written_outside_the_scratch_folder(tmp_path, monkeypatch):
    (scratch := tmp_path / "deep" / "scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for extra in (
        entry("../../escaped"),
        entry(str(tmp_path / "escaped")),
        entry("bundle/policies/../../../escaped"),
        entry("bundle/policies/link", tarfile.SYMTYPE, linkname=str(tmp_path)),
        entry("bundle/policies/pipe", tarfile.FIFOTYPE),
        entry("bundle/ledger.jsonl"),
        entry("bundle/README"),
    ):
        assert fault(verified(repacked(extra=extra)))[0] == "bad_bundle"
    assert fault(verified(repacked(extra=entry("bundle/policies/extra.yaml"))))[0] == "bad_manifest"
    assert sorted(tmp_path.rglob("*")) == [scratch.parent, scratch]


@pytest.mark.parametrize(
    "member",
    [
        entry("bundle/ledger.jsonl", size=2**32),
        entry("bundle/manifest.json", size=2**24),
        entry("header", tarfile.XHDTYPE, size=2**30),
    ],
)
def test_a_member_of_absurd_size_is_refused_from_its_header(member):
    with pytest.raises(TooLarge):
        verified(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(2**20)))


def test_endless_padding_is_refused(monkeypatch):
    monkeypatch.setattr("custos.evidence.bundles._ALWAYS_ALLOWED_BYTES", 0)
    assert verified(bundled()).ok
    with pytest.raises(TooLarge):
        verified(bundled() + gzip.compress(bytes(2**23)))


def test_a_damaged_archive_fails_and_another_kind_of_file_is_bad_input():
    whole = bundled()
    for data in whole[:500], whole[:-4], whole + gzip.compress(b"more"), gzip.compress(b"not a tar"):
        assert fault(verified(data))[0] == "bad_bundle"
    for data in b"", b"PK\3\4", LEDGER.lines[0]:
        with pytest.raises(InvalidInput, match="not a bundle"):
            verified(data)
