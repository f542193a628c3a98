"""A bundle of one period proves that none of the period's records was left out."""

import io
import json
import tarfile
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError, call_command

from custos.errors import InvalidInput
from custos.evidence.bundles import verify_bundle
from custos.evidence.replay import Replay
from custos.evidence.signing import Signer
from custos.protocol.canonical import sorted_json
from ledger import recording, sealing
from tests.ledger.events import decision, rewrite, sealed
from tests.ledger.test_evidence_files import checked_in_browser, first_key, made_in_browser

FEBRUARY = {"since": "2021-02-01", "until": "2021-02-28"}


def month(number, count):
    at = datetime(2021, number, 15, tzinfo=UTC).timestamp()
    return [decision(tool=f"month-{number}", at=at + second) for second in range(count)]


@pytest.fixture
def february(ledger, tmp_path):
    """The members of its bundle. The key changes in February, and the clock steps back in March."""
    sealed(*month(1, 37), *month(2, 20))
    sealing.rotate_key(by="olga")
    sealed(*month(3, 2), *month(2, 1), *month(4, 50))
    recording.keep_policy({"unrelated.yaml": b""})
    call_command("bundle", tmp_path / "out.tar.gz", **FEBRUARY)
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def checked(members, **options):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return verify_bundle(packed, **{"trusted_key": first_key(), **options})


def test_it_holds_the_whole_period_and_little_else(february):
    report = checked(february)
    assert (report.ok, report.records, report.period.start, report.policies) == (True, 24, 38, 1)
    assert (report.period.since, report.period.until) == (
        "2021-02-01T00:00:00.000Z",
        "2021-03-01T00:00:00.000Z",
    )
    lines = february["bundle/ledger.jsonl"]
    assert [lines.count(b"month-%d" % number) for number in (1, 2, 3, 4)] == [0, 21, 2, 0]
    assert "bundle/policies/unrelated.yaml" not in february
    assert checked(february, every_signature=True).signatures_checked == 24
    assert checked(february, trusted_key=Signer(bytes(32)).public).problem.code == "wrong_key"
    with pytest.raises(InvalidInput, match="whole ledger"):
        checked(february, replay=Replay())


def test_a_dropped_or_changed_record_and_a_widened_period_fail(february):
    lines = february["bundle/ledger.jsonl"].splitlines(keepends=True)
    other_sig = lines[5].replace(*(json.loads(line)["sig"].encode() for line in lines[5:7]))
    for damaged, seq in [
        (lines[1:], 38),
        (lines[:5] + lines[6:], 43),
        (lines[:-1], 61),
        ([*lines[:5], lines[5].replace(b"allow", b"deny"), *lines[6:]], 43),
        ([*lines[:5], other_sig, *lines[6:]], 43),
    ]:
        assert checked(february | {"bundle/ledger.jsonl": b"".join(damaged)}).problem.seq == seq
    manifest = json.loads(february["bundle/manifest.json"])
    for change in {"since": "2021-01-01T00:00:00.000Z"}, {"frontier": ""}, {"start": "x"}:
        text = sorted_json(manifest | {"period": manifest["period"] | change})
        assert not checked(february | {"bundle/manifest.json": text}).ok


def test_the_page_makes_one_and_claims_no_time_that_has_not_come(auditor):
    sealed(*month(2, 3))
    bundle = auditor.get(made_in_browser(auditor, **FEBRUARY)).getvalue()
    assert "Every record from 2021-02-01" in checked_in_browser(auditor, bundle).text
    report = verify_bundle(io.BytesIO(auditor.get(made_in_browser(auditor, until="2999-01-01")).getvalue()))
    assert (report.ok, report.records) == (True, 5)
    assert datetime.fromisoformat(report.period.until) < datetime.now(UTC)
    refused = auditor.post("/ledger/bundles/", {"since": "2021-03-01", "until": "2021-01-01"})
    assert refused.status_code == 400 and "period is empty" in refused.text


def test_nothing_is_written_for_an_empty_period_or_a_ledger_that_fails(ledger, tmp_path):
    sealed(*month(1, 3))
    with pytest.raises(CommandError, match="no record in that period"):
        call_command("bundle", tmp_path / "out.tar.gz", **FEBRUARY)
    rewrite(2, b"allow", b"deny")
    with pytest.raises(CommandError, match="fails verification: record 2"):
        call_command("bundle", tmp_path / "out.tar.gz")
    assert not (tmp_path / "out.tar.gz").exists()


def test_a_period_that_has_only_just_begun_is_refused(ledger, tmp_path):
    [call] = sealed(decision())
    with pytest.raises(CommandError, match="All is sealed only up to"):
        call_command("bundle", tmp_path / "now.tar.gz", since=call["ts"])
