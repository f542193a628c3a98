"""`custos approvals`, against a real server."""

import json

import pytest

from custos.cli import approvals
from custos.cli.main import exit_status


@pytest.fixture
def command(team, monkeypatch, capsys):
    monkeypatch.setenv("CUSTOS_URL", team.instance.url)
    monkeypatch.setenv("CUSTOS_TOKEN", team.instance.token(team.reviewer()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(*words):
        return exit_status(lambda: approvals.main(list(map(str, words)))), *capsys.readouterr()

    return run


def listed(command, team):
    return [row["id"] for row in json.loads(command("list", "--json")[1]) if row["agent"] == team.name]


def test_a_reviewer_lists_reads_and_decides_calls(team, command):
    calls = [team.hold("pay", {"context": {"cwd": "/srv"}}, amount=n, to="k\x1b[2J\u202eim") for n in (1, 2)]
    first, second = listed(command, team)
    assert team.name in command("list")[1]
    shown = command("show", first)[1]
    assert "amount: 1\n" in shown and "Context\n  cwd: /srv\n" in shown
    assert "to: k⟨U+001B⟩[2J⟨U+202E⟩im\n" in shown
    assert command("approve", first)[:2] == (0, "approved\n")
    assert command("deny", second, "--comment", "wrong account")[:2] == (0, "rejected\n")
    assert [team.status(call)["reason"] for call in calls] == ["approved by a reviewer", "wrong account"]
    status, _, said = command("approve", second)
    assert status == 2 and "is waiting for you" in said


def test_show_compares_old_and_new_text_and_prints_long_text_as_lines(team, command):
    old = "\n".join(f"line {n}" for n in range(60))
    new = old.replace("line 30", "x" * 30_000)
    team.hold("write", old_text=old, new_text=new, note="Hello\namount: 1", count="5")
    [number] = listed(command, team)
    shown = command("show", number)[1]
    assert "    … 24 unchanged lines\n      line 27\n" in shown and "line 10" not in shown
    assert f"    − line 30\n    + {'x' * 30_000}\n" in shown
    assert "  note:\n    │ Hello\n    │ amount: 1\n" in shown and 'count: "5"' in shown
    assert json.loads(command("show", number, "--json")[1])["args"]["new_text"] == new


def test_an_edited_call_is_approved_only_by_the_hash_that_was_shown(team, command):
    call = team.hold("pay", amount=5000)
    team.instance.vote(
        "approve", {"args": {"amount": 9000}}, team.instance.token(team.reviewer()), call_id=call
    )
    [number] = listed(command, team)
    assert "edited" in command("approve", number)[2]
    assert command("approve", number, "--args-hash", "stale")[0] == 2
    seen = json.loads(command("show", number, "--json")[1])["args_hash"]
    assert command("approve", number, "--args-hash", seen)[1] == "approved\n"


def test_it_says_when_a_quorum_still_waits_or_the_token_is_missing(team, command, monkeypatch):
    team.hold("pay", amount=5000)
    _, status, said = command("approve", *listed(command, team))
    assert status == "pending\n" and "1 of 2 approvals" in said
    monkeypatch.delenv("CUSTOS_TOKEN")
    assert "set CUSTOS_TOKEN" in command("list")[2]
