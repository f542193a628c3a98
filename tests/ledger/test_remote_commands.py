"""With CUSTOS_URL and CUSTOS_TOKEN, a command acts on that server or is refused."""

import json
import os
import sys

import pytest

from custos.cli.main import main
from tests.support.instance import unique


@pytest.fixture
def custos(monkeypatch, tmp_path, capsys):
    """Runs a command in an empty folder, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path / "home"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["custos", *words])
        return main(), "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def token(instance):
    return instance.token(instance.user("auditor"))


@pytest.fixture
def remote(custos, instance, token, monkeypatch):
    monkeypatch.setenv("CUSTOS_URL", instance.url)
    monkeypatch.setenv("CUSTOS_TOKEN", token)
    return custos


def make_call(instance, call_id):
    name = unique("remote")
    key = instance.agent(f"version: 1\nid: {name}\nrules: []\n", name=name)
    assert instance.api(key, "POST", "calls", {"tool": "read", "id": call_id}).is_success
    return name


def test_the_evidence_has_the_latest_call_and_verifies(remote, instance, tmp_path, monkeypatch):
    monkeypatch.setattr("custos.cli.export.LIMIT", 3)
    make_call(instance, call := unique("call"))
    for words in (
        ["export", "out"],
        ["export", "out"],
        ["bundle", "b.tar.gz"],
        ["receipt", call, "r.json"],
        ["verify", "--ledger", "out", "--replay"],
        ["verify-bundle", "b.tar.gz", "--pub", "out/ledger.pub"],
        ["verify-receipt", "r.json", "--pub", "out/ledger.pub"],
    ):
        status, printed = remote(*words)
        assert status == 0, printed
    lines = (tmp_path / "out/ledger.jsonl").read_bytes()
    assert call.encode() in lines and (instance.export() / "ledger.jsonl").read_bytes().startswith(lines)
    assert sorted(os.listdir()) == ["b.tar.gz", "out", "r.json"]


def test_a_receipt_asks_which_agent_only_if_several_used_the_id(remote, instance):
    call = unique("call")
    first, second = make_call(instance, call), make_call(instance, call)
    status, printed = remote("receipt", call)
    assert status == 2 and first in printed and second in printed
    receipt = json.dumps(json.loads(remote("receipt", call, "--agent", second)[1]))
    assert second in receipt and first not in receipt


def test_a_refusal_names_its_cause_and_writes_nothing(remote, instance, monkeypatch):
    assert remote("receipt", "absent", "r.json") == (2, "custos: the ledger has no call 'absent'\n")
    assert remote("bundle", "b.tar.gz", "--since", "soon")[0] == 2
    status, printed = remote("bundle", "b.tar.gz", "--until", "2001-01-01")
    assert status == 1 and "no record in that period" in printed
    monkeypatch.setenv("CUSTOS_TOKEN", instance.reviewer_token)
    for command in "export", "bundle", "receipt":
        assert remote(command, "x") == (2, "custos: This needs the auditor or admin role.\n")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "line",
    [
        *("report", "verify", "coverage", "archive old --before 1d", "rotate-key", "doctor"),
        *("backup file", "restore file", "policy replay file"),
    ],
)
def test_a_command_that_is_only_local_is_refused(custos, monkeypatch, line):
    monkeypatch.setenv("CUSTOS_TOKEN", "custos_pat_any")
    status, printed = custos(*line.split())
    assert status == 2 and "unset CUSTOS_TOKEN" in printed
    assert os.listdir() == []


def test_an_export_goes_on_from_the_archives(custos, own_instance, monkeypatch, tmp_path):
    make_call(own_instance, "old")
    own_instance.run("archive", tmp_path / "archives", "--before", "0s")
    monkeypatch.setenv("CUSTOS_URL", own_instance.url)
    monkeypatch.setenv("CUSTOS_TOKEN", own_instance.token(own_instance.user("auditor")))
    assert "are archived" in custos("export", "rest")[1]
    assert custos("export", "whole", "--archive", "archives")[0] == 0
    assert b'"call_id":"old"' in (tmp_path / "whole/ledger.jsonl").read_bytes()
    for folder in "rest", "whole":
        assert custos("verify", "--ledger", folder)[0] == 0
    assert custos("receipt", "old", "old.json")[0] == custos("verify-receipt", "old.json")[0] == 0
    assert "has no call" in custos("receipt", "never")[1]


@pytest.mark.parametrize("line", ["export out", "apply folder", "policy publish file", "user add name"])
def test_an_empty_token_does_not_fall_back_on_the_local_home(remote, monkeypatch, line):
    monkeypatch.setenv("CUSTOS_TOKEN", "")
    status, printed = remote(*line.split())
    assert status == 2 and "CUSTOS_TOKEN is empty" in printed
    assert os.listdir() == []
