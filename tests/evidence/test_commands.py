import json
import os
import subprocess

import pytest

from custos import Gate
from tests.evidence.samples import EDITED, FORMAT_1, KEY, OTHER_KEY, POLICY, busy_ledger
from tests.support.instance import CUSTOS


@pytest.fixture
def custos(tmp_path):
    def run(*words, code=0, **env):
        env = {**os.environ, "CUSTOS_HOME": str(tmp_path / "home"), **env}
        done = subprocess.run([*CUSTOS, *words], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("command", [["verify"], ["coverage"], ["audit", "verify"]])
def test_with_no_ledger_named_the_local_gates_is_used_and_none_is_made(custos, tmp_path, command):
    assert "no ledger" in custos(*command, code=2)
    assert not (tmp_path / "home").exists()
    gate = Gate.local(POLICY, tmp_path / "home" / "ledger.jsonl")
    gate.call("read", {}, fn=dict)
    gate.close()
    assert json.loads(custos(*command, "--json"))["ok"]


def test_the_local_ledger_is_named_if_the_environment_names_a_server_and_the_command_no_ledger(
    custos, tmp_path
):
    busy_ledger().write(tmp_path / "home")
    assert f"this acts on {tmp_path / 'home'}, not" in custos("verify", CUSTOS_URL="http://127.0.0.1:1")
    assert "acts on" not in custos("verify", "--ledger", "home", CUSTOS_URL="http://127.0.0.1:1") + custos(
        "verify"
    )


def test_verify_says_where_its_key_came_from_and_exits_1_on_a_fault(custos, tmp_path):
    ledger = busy_ledger().write(tmp_path / "export") / "ledger.jsonl"
    (tmp_path / "other.pub").write_text(OTHER_KEY.public_b64)
    assert f"{KEY.fingerprint}, from the ledger itself" in custos("verify", "--ledger", "export")
    assert "another key" in custos("verify", "--ledger", ledger, "--pub", "other.pub", code=1)
    ledger.write_bytes(ledger.read_bytes().replace(b"carol", b"carla"))
    problem = json.loads(custos("verify", "--ledger", ledger, "--json", code=1))["problem"]
    assert (problem["code"], problem["seq"]) == ("edited", 17)
    assert "FAILED  record 17" in custos("coverage", "--ledger", ledger, code=1)


def test_verify_names_the_files_that_a_lone_ledger_lacks(custos, tmp_path):
    whole, alone = busy_ledger().write(tmp_path / "whole"), tmp_path / "alone"
    alone.mkdir()
    for name, code, said in [
        ("ledger.jsonl", 2, "Missing beside it: ledger.pub, ledger.checkpoint, policies/\n"),
        ("ledger.pub", 1, "Missing beside it: ledger.checkpoint, policies/\n"),
        ("ledger.checkpoint", 1, "FAILED  a policy's snapshot is missing: policies/"),
    ]:
        (whole / name).rename(alone / name)
        assert said in custos("verify", "--ledger", alone / "ledger.jsonl", code=code)


def test_a_key_and_a_checkpoint_saved_by_notepad_are_read(custos, tmp_path):
    (tmp_path / "mine.pub").write_bytes(b"\xef\xbb\xbf" + KEY.public_b64.encode() + b"\r\n")
    kept = (FORMAT_1 / "earlier.checkpoint").read_bytes()
    (tmp_path / "kept.txt").write_bytes(b"\xef\xbb\xbf" + kept.strip().replace(b"\n", b" \r\n"))
    said = custos(
        "verify-bundle", FORMAT_1 / "bundle.tar.gz", "--pub", "mine.pub", "--since", "kept.txt", "--replay"
    )
    assert all(
        words in said for words in ("supplied by you", "extends your checkpoint of 12", "RECORDS WERE LOST")
    )


def test_verify_receipt_judges_claimed_arguments_on_any_terminal(custos, tmp_path):
    (tmp_path / "args.json").write_text(json.dumps(EDITED))
    command = ["verify-receipt", FORMAT_1 / "receipt.json", "--args"]
    assert "approved by bob, carol" in custos(*command, "@args.json", PYTHONIOENCODING="ascii")
    assert (
        json.loads(custos(*command, "@args.json", "--json", PYTHONIOENCODING="ascii"))["args"] == "released"
    )
    assert "not this call's" in custos(*command, '{"amount": 1}', code=1)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["verify", "--ledger", FORMAT_1 / "bundle.tar.gz"], "verify-bundle"),
        (["verify", "--ledger", FORMAT_1 / "export", "--pub", FORMAT_1 / "token.txt"], "not a public key"),
        (["verify", "--ledger", FORMAT_1 / "export", "--since", FORMAT_1 / "token.txt"], "not a signed note"),
        (["coverage", "--ledger", FORMAT_1 / "export", "--since", "01/02/2027"], "not a time"),
        (["coverage", "--ledger", FORMAT_1 / "export", "--since", "0001-01-01T00:00+05:00"], "not a time"),
        (["verify-receipt", FORMAT_1 / "receipt.json", "--args", "[1]"], "JSON object"),
        (["verify-bundle", "absent.tar.gz"], "No such file"),
        (["audit"], "verify"),
    ],
)
def test_bad_input_exits_2_with_the_cause(custos, words, cause):
    assert cause in custos(*words, code=2)
