"""A command in the wrong folder, or without the server's environment, fails and creates nothing."""

import shutil

import pytest

from tests.operations.test_backups import unstarted, vacant  # noqa: F401
from tests.support.instance import Instance

ADDING = [["policy", "publish", "policy.yaml"], ["user", "add", "ana", "--role", "admin"]]
OTHERS = [["agent", "pause", "--all"], ["agent", "revoke", "bot"], ["agent", "list"], ["export", "out"]]


@pytest.fixture
def nowhere(tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\nid: office\nrules: []\n")
    with unstarted(tmp_path, postgres="") as instance:
        yield instance


def is_refused(instance, *words):
    done = instance.run(*words, check=False)
    return done.returncode == 2 and done.stdout == "" and "Traceback" not in done.stderr


def test_no_command_but_a_start_or_a_restore_creates_the_default_home(nowhere):
    del nowhere.env["CUSTOS_HOME"]
    assert [words for words in [*ADDING, *OTHERS, ["verify"]] if not is_refused(nowhere, *words)] == []
    assert "pause" in nowhere.run("agent", "--help").stdout
    assert [path.name for path in nowhere.folder.iterdir()] == ["policy.yaml"]


def test_a_named_home_is_created_only_by_adding_something_and_each_change_names_it(nowhere):
    assert [words for words in OTHERS if not is_refused(nowhere, *words)] == []
    assert not nowhere.home.exists()
    for words in ADDING[0], OTHERS[0]:
        assert f"used the installation in {nowhere.home}" in nowhere.run(*words).stderr
    assert "installation" not in nowhere.run("agent", "list").stderr
    for words in ADDING[0], ["apply", "."]:
        assert "changed" not in nowhere.run(*words).stderr


def test_a_home_without_its_database_is_no_installation(instance, vacant):  # noqa: F811
    shutil.copytree(instance.home / "keys", vacant.home / "keys")
    assert is_refused(vacant, *OTHERS[0]) and is_refused(vacant, *ADDING[1])
    assert not (vacant.home / "custos.sqlite3").exists()


@pytest.mark.parametrize("line", ["tail -n 1 --no-follow", "agent list", "policy list", "verify", "report"])
def test_with_an_address_but_no_token_a_command_names_the_installation_that_it_reads(
    instance, monkeypatch, line
):
    monkeypatch.setitem(instance.env, "CUSTOS_URL", instance.url)
    done = instance.run(*line.split())
    assert f"this acts on {instance.home}, not on the server at CUSTOS_URL" in done.stderr
    assert "CUSTOS_URL" not in done.stdout


def test_tail_refuses_a_negative_count(instance):
    assert is_refused(instance, "tail", "-n", "-1", "--no-follow")


@pytest.mark.parametrize("command", ["demo", "serve", "tail", "user"])
def test_help_leaves_out_djangos_options(nowhere, command):
    shown = nowhere.run(command, "--help").stdout
    assert not [word for word in ("--settings", "--pythonpath", "--traceback", "django") if word in shown]


def test_a_commands_error_starts_with_the_programs_name(instance):
    done = instance.run("agent", "revoke", "nobody", check=False)
    assert (done.returncode, done.stderr[:8], "Error" in done.stderr) == (2, "custos: ", False)


def test_a_server_names_a_misspelt_variable_and_starts(tmp_path):
    from_kubernetes = {
        "CUSTOS_PORT": "tcp://x",
        "CUSTOS_SERVICE_HOST": "x",
        "CUSTOS_DB_PORT_5432_TCP_ADDR": "x",
    }
    env = {"CUSTOS_ARCHIV_DIR": "/srv", "CUSTOS_SMPT_PORT": "25", **from_kubernetes}
    with Instance(tmp_path, env=env) as instance:
        assert {line for line in instance.log_tail().splitlines() if "no setting" in line} == {
            "custos: CUSTOS_ARCHIV_DIR is set, but is no setting: is it CUSTOS_ARCHIVE_DIR?",
            "custos: CUSTOS_SMPT_PORT is set, but is no setting: is it CUSTOS_SMTP_PORT?",
        }
