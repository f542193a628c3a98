import pytest
from django.core.management import call_command
from django.db import OperationalError

from custos.errors import Conflict
from custos.evidence.exports import open_export
from custos.evidence.verify import verify
from custos.home import read_secret
from custos_base.commands import prepare
from ledger import bootstrap, chain, checkpoint_file, health, keys, recording, sealing, token_key
from ledger.models import Waiting
from tests.ledger.events import all_records, decision, sealed, verified

pytestmark = pytest.mark.usefixtures("transactional_db", "ledger")


def key_files(home):
    return {path.name: path.read_bytes() for path in (home / "keys").glob("*.key")}


def crash_while_rotating(rotate, step):
    def crash(*_):
        raise OperationalError("injected")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(*step, crash)
        rotate(by="olga")


def test_keys_are_private_and_a_second_start_changes_nothing(home):
    before = key_files(home)
    prepare()
    assert key_files(home) == before
    assert set(before) == {"secret.key", "ledger.key", "token.key"}
    assert len(set(before.values())) == 3
    assert {keys.path(name).stat().st_mode & 0o777 for name in before} == {0o600}
    assert len(all_records()) == 1


def test_the_public_keys_are_written_beside_the_private_ones():
    assert keys.path("token.pub").read_text() == keys.load(keys.TOKEN).public_b64
    assert keys.path("ledger.pub").read_text() == keys.load(keys.LEDGER).public_b64


@pytest.mark.parametrize("name", [keys.LEDGER, keys.TOKEN, keys.SECRET])
def test_a_process_with_another_key_refuses_to_start(name):
    keys.path(name).unlink()
    read_secret(keys.path(name), create=True)
    with pytest.raises(keys.WrongKey, match=f"{name} is not"):
        prepare()


@pytest.mark.parametrize("name", [keys.LEDGER, keys.TOKEN])
def test_a_lost_key_is_not_drawn_again(name):
    keys.path(name).unlink()
    with pytest.raises(keys.WrongKey, match=f"{name} is missing"):
        prepare()
        bootstrap.require_ledger_key()
    assert not keys.path(name).exists()


def test_the_ledger_can_be_exported_after_its_key_is_lost(tmp_path):
    sealed(decision())
    keys.path(keys.LEDGER).unlink()
    call_command("export", tmp_path / "out")
    assert verify(open_export(tmp_path / "out")).records == 2


def test_in_a_cluster_only_workers_need_the_ledger_key(settings, monkeypatch):
    settings.CUSTOS_CLUSTER = True
    keys.path(keys.LEDGER).unlink()
    prepare()
    assert sealing.seal_waiting() == 0
    with pytest.raises(keys.WrongKey):
        bootstrap.require_ledger_key()
    monkeypatch.setattr(sealing, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(keys.WrongKey, match="no worker"):
        sealed(decision())


def test_a_worker_that_lost_its_key_says_so_in_the_alarm():
    keys.path(keys.LEDGER).unlink()
    recording.record(decision())
    with pytest.raises(keys.WrongKey):
        sealing.drain()
    Waiting.objects.update(recorded_at=0)
    assert "ledger.key is missing" in health.health().problem


def test_the_first_key_verifies_everything_after_two_rotations(home):
    first = keys.path(keys.LEDGER).read_bytes()
    recording.record(decision())
    old, middle = sealing.rotate_key(by="olga")
    sealed(decision())
    _, new = sealing.rotate_key(by="olga")
    sealed(decision())
    report = verified()
    assert (report.ok, report.key, report.records) == (True, old, 6)
    assert [(rotation.seq, rotation.key) for rotation in report.rotations] == [(2, middle), (4, new)]
    assert keys.load(keys.LEDGER).fingerprint == new
    assert first in key_files(home).values()
    prepare()


def test_a_worker_that_was_given_the_next_key_takes_it_up():
    old, coming = keys.path(keys.LEDGER).read_bytes(), keys.load(keys.NEXT[keys.LEDGER], create=True)
    given = keys.path(keys.NEXT[keys.LEDGER]).read_bytes()
    assert sealing.rotate_key(by="olga")[1] == coming.fingerprint
    keys.path(keys.LEDGER).write_bytes(old)
    keys.path(keys.NEXT[keys.LEDGER]).write_bytes(given)
    sealed(decision())
    assert keys.path(keys.LEDGER).read_bytes() == given
    assert verified().ok


def test_a_retired_key_is_not_rotated_back_in():
    old = keys.path(keys.LEDGER).read_bytes()
    sealing.rotate_key(by="olga")
    keys.path(keys.NEXT[keys.LEDGER]).write_bytes(old)
    with pytest.raises(Conflict, match="before"):
        sealing.rotate_key(by="olga")


@pytest.mark.parametrize("step, rotations", [((chain, "_add_key"), 0), ((checkpoint_file, "keep"), 1)])
def test_a_rotation_that_crashes_before_or_after_its_commit_leaves_a_working_key(step, rotations):
    sealing.drain()
    crash_while_rotating(sealing.rotate_key, step)
    prepare()
    sealed(decision())
    report = verified()
    assert (report.ok, len(report.rotations)) == (True, rotations)


def test_a_token_key_rotation_is_recorded_and_published(home):
    first = keys.path(keys.TOKEN).read_bytes()
    old, new = token_key.rotate(by="olga")
    assert token_key.signer().public == keys.load(keys.TOKEN).public == new.public != old.public
    assert keys.path("token.pub").read_text() == new.public_b64
    assert first in key_files(home).values()
    sealing.drain()
    record = all_records()[-1]
    assert (record["action"], record["by"]) == ("token_key.rotate", "olga")
    assert record["detail"] == {"previous": old.public_b64, "pubkey": new.public_b64}
    prepare()


def test_a_token_key_that_has_been_in_use_is_not_rotated_in():
    first, coming = keys.path(keys.TOKEN).read_bytes(), keys.path(keys.NEXT[keys.TOKEN])
    coming.write_bytes(first)
    token_key.rotate(by="olga")
    assert keys.path(keys.TOKEN).read_bytes() != first
    coming.write_bytes(first)
    with pytest.raises(Conflict, match="before"):
        token_key.rotate(by="olga")


@pytest.mark.parametrize("step, rotated", [((recording, "record"), False), ((keys, "_promote"), True)])
def test_a_token_key_rotation_that_crashes_leaves_the_published_key_in_use(step, rotated):
    first = token_key.signer().public
    crash_while_rotating(token_key.rotate, step)
    prepare()
    assert (token_key.signer().public != first) == rotated
    assert keys.path("token.pub").read_text() == token_key.signer().public_b64
