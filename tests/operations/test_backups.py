"""Backups of a running installation, restored and verified. The profile follows CUSTOS_TEST_POSTGRES."""

import os
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import threading
import zipfile
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from tests.agent_api.conftest import Client
from tests.support.instance import CUSTOS, Instance, eventually

PASSPHRASE = "CUSTOS_BACKUP_PASSPHRASE"
POLICY = """
version: 1
id: {id}
rules:
  - {{id: reads, when: {{tool: read}}, decision: allow}}
  - {{id: held, when: {{tool: "pay*"}}, decision: needs_approval, approval: {{remember: true}}}}
"""


@contextmanager
def unstarted(folder, **options):
    """A place for an installation: an empty home, and in a cluster an empty database."""
    instance = Instance(folder, **options)
    try:
        yield instance
    finally:
        instance.__exit__()


@pytest.fixture
def vacant(tmp_path):
    with unstarted(tmp_path) as instance:
        yield instance


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_untouched(instance):
    return not (instance.home / "keys").exists() and not (instance.home / "custos.sqlite3").exists()


@contextmanager
def traffic(agent):
    done = threading.Event()

    def call():
        while not done.wait(0.01):
            agent.call("read")

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A backup taken under load. After it, two held calls were released, and the key was rotated."""
    with Instance(tmp_path_factory.mktemp("past")) as source:
        agent = Client(source, POLICY)
        early = agent.call("read", {"text": "tab\t\\N\n✓"})
        approved, pending = agent.call("pay", {"n": 1})["id"], agent.call("pay", {"n": 2})["id"]
        assert source.vote("approve", {"remember": {}}, call_id=approved).status_code == 200
        link = source.login_link(source.user("admin", name="Zoë\\N"))
        backup = source.folder / "backups" / "custos.zip"
        with traffic(agent):
            source.run("backup", backup, "--unencrypted")
        source.vote("approve", call_id=pending)
        for call in approved, pending:
            assert agent.post(f"calls/{call}/claim").status_code == 200
        source.python("call_command('rotate_key', stdout=StringIO())")
        source.export()
        source.stop()
        yield SimpleNamespace(**locals())


def test_a_backup_is_private_and_holds_no_held_arguments(past, tmp_path):
    assert stat.S_IMODE(past.backup.stat().st_mode) == 0o600
    assert os.listdir(past.backup.parent) == ["custos.zip"]
    with zipfile.ZipFile(past.backup) as archive:
        assert {"keys/secret.key", "keys/ledger.key", "keys/token.key"} <= set(archive.namelist())
        assert not any("payload" in name for name in archive.namelist())
        if not past.source.postgres:
            with closing(sqlite3.connect(archive.extract("custos.sqlite3", tmp_path))) as copy:
                assert copy.execute("SELECT count(*) FROM approvals_payload").fetchone() == (0,)


def check_goes_on(restored, past):
    restored.start()
    key = past.agent.key
    again = {"id": past.early["id"], "tool": "read", "args": {"text": "tab\t\\N\n✓"}}
    assert restored.api(key, "POST", "calls", again).json() == past.early
    for call in past.approved, past.pending:
        assert restored.api(key, "POST", f"calls/{call}/claim").json()["error"]["code"] == "expired"
    assert restored.pending(past.source.reviewer_token) == []
    granted = restored.api(key, "POST", "calls", {"tool": "pay", "args": {"n": 1}}).json()
    assert granted["decision"] == "needs_approval"
    assert restored.http.get(past.link.removeprefix(past.source.url)).status_code == 404
    assert restored.python("result = User.objects.get(is_admin=True).username") == "Zoë\\N"
    export = restored.export()
    restored.run("verify", "--ledger", export, "--pub", past.source.home / "keys/ledger.pub", "--replay")
    assert len(restored.records(action="database.restore")) == 1


def test_a_restored_installation_verifies_goes_on_and_releases_nothing_twice(past, vacant):
    (vacant.home / ".restore-of-a-killed-run").mkdir(parents=True)
    told = vacant.run("restore", past.backup).stdout
    assert "Expired 2 held calls" in told and "deactivation, erasure" in told
    assert stat.S_IMODE(vacant.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(key.stat().st_mode) for key in vacant.home.glob("keys/*.key")} == {0o600}
    assert not list(vacant.home.glob(".restore-*"))
    check_goes_on(vacant, past)
    assert vacant.records(action="ledger.gap") == []


def test_a_restore_behind_the_checkpoint_halts_until_the_gap_is_on_the_ledger(past, vacant):
    shutil.copytree(past.source.home, vacant.home, ignore=shutil.ignore_patterns("custos.sqlite3*"))
    newest, rotated = ((vacant.home / name).read_text() for name in ("sealed.checkpoint", "keys/ledger.key"))

    restore = vacant.run("restore", past.backup, check=False)
    assert restore.returncode == 1 and "--accept-gap" in restore.stderr
    assert (vacant.home / "sealed.checkpoint").read_text() == newest
    assert rotated in [key.read_text() for key in vacant.home.glob("keys/ledger.before-restore-*.key")]
    vacant.start()
    assert vacant.http.get("/readyz").json() == {"status": "not_ready", "database": True, "sealing": False}

    vacant.run("restore", "--accept-gap")
    eventually(lambda: vacant.http.get("/readyz").status_code == 200)
    [gap] = vacant.records(action="ledger.gap")
    assert gap["detail"]["checkpoint"] == newest
    assert "gap" in vacant.run("verify").stdout.lower()


def test_a_witness_s_checkpoint_shows_the_gap_on_a_new_machine(past, vacant):
    witnessed = past.source.home / "sealed.checkpoint"
    vacant.run("restore", past.backup, "--checkpoint", witnessed, "--accept-gap")
    [gap] = vacant.records(action="ledger.gap")
    assert gap["detail"]["checkpoint"] == witnessed.read_text()


def test_nothing_is_overwritten(past, vacant):
    vacant.run("user", "add", "ana", "--role", "admin")
    keys, backup = files(vacant.home / "keys"), past.backup.read_bytes()
    for command, cause in (
        (["restore"], "another installation" if vacant.postgres else "never overwrites"),
        (["backup", "--unencrypted"], "exists"),
    ):
        done = vacant.run(*command, past.backup, check=False)
        assert done.returncode == 2 and cause in done.stderr
    assert files(vacant.home / "keys") == keys and past.backup.read_bytes() == backup


def test_a_restore_is_not_repeated_over_itself(past, vacant):
    vacant.run("restore", past.backup)
    done = vacant.run("restore", past.backup, check=False)
    assert done.returncode == 2
    assert ("already holds" if vacant.postgres else "never overwrites") in done.stderr


def test_a_restore_is_refused_while_custos_runs_even_if_its_database_was_moved_away(past, vacant):
    vacant.run("restore", past.backup)
    vacant.start()
    for file in vacant.home.glob("custos.sqlite3*"):
        file.rename(vacant.folder / file.name)
    done = vacant.run("restore", past.backup, check=False)
    vacant.kill()
    assert done.returncode == 2 and "Custos is running" in done.stderr


@pytest.mark.parametrize("harm", ["cut", "flipped", "method", "other zip", "empty"])
def test_a_damaged_backup_is_named_and_leaves_nothing(past, vacant, harm):
    data, file = bytearray(past.backup.read_bytes()), vacant.folder / "damaged.zip"
    with zipfile.ZipFile(past.backup) as archive:
        largest = max(archive.infolist(), key=lambda member: member.compress_size)
    if harm == "method":  # In the directory, deflate becomes bzip2.
        data[data.rindex(largest.filename.encode()) - 36] ^= 4
    else:
        data[largest.header_offset + largest.compress_size // 2] ^= 0xFF
    file.write_bytes({"cut": data[:-100], "flipped": data, "method": data}.get(harm, b""))
    if harm == "other zip":
        zipfile.ZipFile(file, "w").close()
    done = vacant.run("restore", file, check=False)
    assert done.returncode == 2 and "damaged" in done.stderr and "Traceback" not in done.stderr
    assert is_untouched(vacant)


def test_an_encrypted_backup_shows_nothing_and_opens_only_with_its_passphrase(past, vacant):
    file, typed = vacant.folder / "sealed", vacant.folder / "passphrase"
    typed.write_bytes("\ufeffcafe\u0301 au lait, twice\r\n".encode())
    past.source.run("backup", file, "--passphrase-file", typed)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not zipfile.is_zipfile(file) and b"secret.key" not in file.read_bytes()
    for backup, environment, cause in (
        (file, {}, "is encrypted"),
        (file, {PASSPHRASE: "cafe au lait, twice"}, "passphrase is not this backup's"),
        (past.backup, {PASSPHRASE: "cafe au lait, twice"}, "is not encrypted"),
    ):
        vacant.env.update(environment)
        done = vacant.run("restore", backup, check=False)
        assert done.returncode == 2 and cause in done.stderr and is_untouched(vacant)
    vacant.env[PASSPHRASE] = "café au lait, twice"
    vacant.run("restore", file)
    vacant.run("verify", "--replay")


def test_without_a_passphrase_there_is_no_backup_unless_it_is_asked_for(past, tmp_path):
    for name in tmp_path / "out", "-":
        done = past.source.run("backup", name, check=False)
        assert (done.returncode, done.stdout, os.listdir(tmp_path)) == (2, "", [])
        assert "--passphrase-file" in done.stderr and "--unencrypted" in done.stderr


def test_a_passphrase_that_failed_to_load_makes_no_backup(past, tmp_path, monkeypatch):
    monkeypatch.setitem(past.source.env, PASSPHRASE, "")
    done = past.source.run("backup", tmp_path / "out", check=False)
    assert done.returncode == 2 and PASSPHRASE in done.stderr and os.listdir(tmp_path) == []


@pytest.mark.parametrize("mode", ["wb", "ab"], ids=[">", ">>"])
def test_a_file_that_the_shell_opened_is_private_and_whole(past, tmp_path, mode):
    with open(file := tmp_path / "redirected", mode) as out:
        file.chmod(0o644)
        subprocess.run([*CUSTOS, "backup", "-", "--unencrypted"], env=past.source.env, stdout=out, check=True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with zipfile.ZipFile(file) as archive:
        assert archive.testzip() is None


@pytest.mark.parametrize(
    "name, cause", [(".", "is a folder"), ("new/", "is a folder"), ("a/b", "not a folder")]
)
def test_a_place_that_can_t_take_a_backup_is_named(past, tmp_path, name, cause):
    (tmp_path / "a").touch()
    done = past.source.run("backup", f"{tmp_path}/{name}", "--unencrypted", check=False)
    assert done.returncode == 2 and cause in done.stderr and os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_backup_that_is_stopped_leaves_no_copy_of_the_database_for_long(tmp_path, ending):
    with unstarted(tmp_path, postgres="") as source:
        source.run("user", "add", "ana", "--role", "admin")
        with closing(sqlite3.connect(source.home / "custos.sqlite3")) as database:
            database.execute("CREATE TABLE more_than_a_pipe_holds AS SELECT randomblob(4000000)")
        with subprocess.Popen(
            [*CUSTOS, "backup", "-", "--unencrypted"], env=source.env, stdout=subprocess.PIPE
        ) as stuck:
            stuck.stdout.read(1)
            assert "another backup" in source.run("backup", "second", "--unencrypted", check=False).stderr
            stuck.send_signal(ending)
            stuck.communicate()
        if ending == signal.SIGKILL:
            source.run("backup", "next", "--unencrypted")
        assert stuck.returncode != 0 and not list(source.home.glob(".backup-*"))


def test_a_database_that_does_not_answer_is_named_at_once(past, tmp_path):
    with unstarted(tmp_path, postgres="") as target, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unheard.getsockname()[1]}"
        target.env.update(DATABASE_URL=f"postgres://{closed}/custos", REDIS_URL=f"redis://{closed}/0")
        done = target.run("restore", past.backup, check=False)
    assert done.stderr.startswith("custos: the database is not usable") and "refused" in done.stderr
    assert is_untouched(target)


def test_a_file_that_is_no_checkpoint_is_bad_input(past, vacant):
    done = vacant.run("restore", past.backup, "--checkpoint", past.backup, check=False)
    assert done.returncode == 2 and "can't be read" in done.stderr and is_untouched(vacant)


def test_without_an_installation_there_is_nothing_to_back_up(past, vacant):
    assert vacant.run("backup", "out.zip", "--unencrypted", check=False).returncode == 2 and is_untouched(
        vacant
    )
    shutil.copytree(past.source.home / "keys", vacant.home / "keys")
    assert vacant.run("backup", "out.zip", "--unencrypted", check=False).returncode == 2
    assert not (vacant.folder / "out.zip").exists() and not (vacant.home / "custos.sqlite3").exists()


def test_a_database_restored_with_other_tools_gives_up_its_held_calls(own_instance):
    agent = Client(own_instance)
    call = agent.call("pay")["id"]
    own_instance.vote("approve", call_id=call)
    assert "no gap" in own_instance.run("restore", "--accept-gap").stdout
    assert agent.get(f"calls/{call}").json()["status"] == "approved"
    own_instance.run("restore", "--external")
    assert agent.post(f"calls/{call}/claim").json()["error"]["code"] == "expired"


def test_a_piped_backup_of_the_embedded_profile_restores_on_this_one(vacant, tmp_path_factory):
    with Instance(tmp_path_factory.mktemp("embedded"), postgres="") as source:
        agent = Client(source)
        first = agent.call("read", id="first")
        source.vote("deny", {"comment": "no"}, call_id=agent.call("pay", id="held")["id"])
        before = source.records()
        piped = subprocess.run(
            [*CUSTOS, "backup", "-", "--unencrypted"], env=source.env, capture_output=True, check=True
        )
    subprocess.run([*CUSTOS, "restore", "-"], env=vacant.env, input=piped.stdout, check=True)
    vacant.start()
    agent.instance = vacant
    assert agent.call("read", id="first") == first
    assert agent.get("calls/held").json()["reason"] == "no"
    assert agent.call("pay", {"n": 2})["decision"] == "needs_approval"
    assert vacant.records()[: len(before)] == before
    vacant.run("verify", "--replay")
