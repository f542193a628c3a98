"""The doctor, on a sound installation and on broken copies of one."""

import base64
import os
import re
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from custos.errors import Conflict
from custos_site.operations import home_lock
from custos_site.operations.variables import VARIABLES
from tests.support.instance import Instance, free_port

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    instance = Instance(tmp_path_factory.mktemp("sound"), postgres="")
    instance.python("from custos_base.commands import prepare; prepare()")
    instance.user("admin", "reviewer")
    instance.agent("version: 1\nid: watching\nmode: shadow\nrules: []\n")
    instance.agent("unwritten")
    instance.agent(
        "version: 1\nid: two-people\napproval: {not_owner: true}\ndefault: needs_approval\nrules: []\n",
        "orphan",
    )
    instance.export()
    instance.__exit__()
    return instance.home


@pytest.fixture
def patient(sound, tmp_path):
    instance = Instance(tmp_path, postgres="")
    shutil.copytree(sound, instance.home)
    return instance


def diagnosis(instance):
    done = instance.run("doctor", "--offline", check=False)
    assert done.returncode == 1 and done.stderr == "", done.stdout + done.stderr
    return "\n".join(line for line in done.stdout.splitlines() if line.startswith("FAIL"))


def test_a_running_installation_is_found_sound(instance, monkeypatch):
    # Other tests start a second web process on this home, which leaves its own address there.
    monkeypatch.setitem(instance.env, "CUSTOS_PUBLIC_URL", instance.url)
    report = instance.run("doctor").stdout
    assert "0 problems" in report and "WebSockets get through" in report


def test_doubtful_settings_are_warnings(patient):
    patient.env.update(CUSTOS_PUBLIC_URI="x", CUSTOS_REDIS_URL="x", CUSTOS_PUBLIC_URL="http://custos.example")
    report = patient.run("doctor", "--offline").stdout
    for words in "is it CUSTOS_PUBLIC_URL?", "is it REDIS_URL?", "not https", "shadow", "unwritten is not":
        assert re.search(f"^warn .*{re.escape(words)}", report, re.MULTILINE), report


def test_retention_that_would_not_work_is_found_before_records_are_due(patient, tmp_path):
    def finding(**variables):
        patient.env.update(variables)
        report = patient.run("doctor", "--offline", check=False).stdout
        return re.findall(r"^(\w+) +archive +(.*)", report, re.MULTILINE)

    folder = tmp_path / "archives"
    assert finding(CUSTOS_ARCHIVE_DAYS="30") == [
        ("warn", "CUSTOS_ARCHIVE_DAYS does nothing without CUSTOS_ARCHIVE_DIR: everything is kept")
    ]
    [(level, text)] = finding(CUSTOS_ARCHIVE_DIR=str(folder))
    assert level == "warn" and "does not exist" in text and not folder.exists()
    folder.mkdir()
    assert finding() == [("ok", f"after 30 days, records move to {folder}")]
    (folder / "file").touch()
    [(level, text)] = finding(CUSTOS_ARCHIVE_DIR=str(folder / "file" / "below"))
    assert level == "FAIL" and "file is not a folder" in text


def test_a_server_command_in_a_local_gates_home_says_what_works_there(tmp_path):
    instance = Instance(tmp_path, postgres="")
    instance.home.mkdir(mode=0o700, exist_ok=True)
    (instance.home / "ledger.jsonl").touch()
    done = instance.run("receipt", "some-call", check=False)
    assert done.returncode == 2 and "only a local gate's ledger" in done.stderr
    assert not (instance.home / "keys").exists()


def test_several_faults_are_all_named(patient):
    patient.home.chmod(0o755)
    (patient.home / "keys/token.key").write_bytes(base64.b64encode(os.urandom(32)))
    (patient.home / "keys/ledger.key").chmod(0o644)
    (patient.home / "sealed.checkpoint").write_text("torn")
    report = diagnosis(patient)
    for words in "chmod 700", "token.key is not the key", "chmod 600", "sealed.checkpoint can't be read":
        assert words in report


def test_a_missing_or_unreadable_part_is_named_and_not_made_anew(patient):
    (database := patient.home / "custos.sqlite3").write_bytes(b"not a database" * 100)
    assert "not a database" in diagnosis(patient)
    database.unlink()
    assert "custos.sqlite3 is missing" in diagnosis(patient) and not database.exists()
    (secret := patient.home / "keys/secret.key").unlink()
    assert "secret.key is missing" in diagnosis(patient) and not secret.exists()


def test_a_database_of_another_version_is_named_and_not_migrated(patient):
    with closing(sqlite3.connect(patient.home / "custos.sqlite3", isolation_level=None)) as database:
        database.execute("UPDATE django_migrations SET name = '9999_future' WHERE app = 'sessions'")
    assert "newer version" in diagnosis(patient)


def test_stores_that_don_t_answer_are_named_without_their_passwords(patient):
    closed = f"ana:hunter2@127.0.0.1:{free_port()}"
    patient.env.update(DATABASE_URL=f"postgres://{closed}/custos")
    assert "set both" in diagnosis(patient)
    patient.env.update(REDIS_URL=f"redis://{closed}/0")
    report = diagnosis(patient)
    assert len(re.findall(r"(redis|database) .*refused", report)) == 2 and "hunter2" not in report


@pytest.mark.parametrize(
    "name, value",
    [
        ("CUSTOS_LOG_LEVEL", "verbose"),
        ("DATABASE_URL", "postgres://ana:hunter2#@127.0.0.1/custos"),
        ("DATABASE_URL", "postgres://ana:12/hunter2@127.0.0.1/custos"),
        ("REDIS_URL", ":hunter2@127.0.0.1"),
    ],
)
def test_a_malformed_setting_stops_any_command_and_is_named(patient, name, value):
    patient.env[name] = value
    done = patient.run("agent", "list", check=False)
    assert done.returncode == 2 and f"{name} must" in done.stderr and "hunter2" not in done.stderr


def test_root_is_kept_from_leaving_files_in_another_user_s_home(tmp_path, monkeypatch):
    if os.geteuid() == 0:
        home_lock.require_owner(tmp_path)
        os.chown(tmp_path, 10001, 10001)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path))
    with pytest.raises(Conflict, match="not as root"):
        runpy.run_path(ROOT / "custos_site/settings/__init__.py")
    assert os.listdir(tmp_path) == []


def test_the_doctor_and_the_manual_know_every_variable():
    sources = [file for package in ROOT.glob("*/__init__.py") for file in package.parent.rglob("*.py")]
    code = "".join(
        f.read_text()
        for f in sources
        if not {"tests", "benchmarks", "variables.py"} & set(f.relative_to(ROOT).parts)
    )
    read = set(re.findall(r'"(CUSTOS_[A-Z_]*[A-Z]|DATABASE_URL|REDIS_URL)"', code)) - {"CUSTOS_THROWAWAY"}
    table = (ROOT / "docs/operating.md").read_text().partition("## Environment")[2].partition("\n## ")[0]
    assert read == VARIABLES == set(re.findall(r"`(CUSTOS_[A-Z_]+|DATABASE_URL|REDIS_URL)`", table))


def test_an_agent_without_an_owner_under_not_owner_is_named(patient):
    lines = patient.run("doctor", "--offline", check=False).stdout.splitlines()
    assert [line for line in lines if line.startswith("warn") and "not_owner" in line and "orphan" in line]
