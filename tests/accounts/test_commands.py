import json
import re

import pytest
from django.core.management import CommandError, call_command

from accounts.credentials import digest
from accounts.lookups import all_paused
from accounts.models import Agent, User
from tests.accounts.steps import NEW_PASSWORD, Enrolled, bearer, is_signed_in, recorded, sign_in

pytestmark = pytest.mark.django_db


@pytest.fixture
def custos(capsys):
    def run(*words):
        call_command(*words)
        printed = capsys.readouterr()
        run.stderr = printed.err
        return printed.out

    return run


def test_user_add_prints_only_a_link_that_sets_the_password(custos, client):
    out = custos("user", "add", "Zoë", "--role", "reviewer", "--role", "auditor", "--group", "finance")
    assert re.fullmatch(r"http://\S+\n", out)
    client.post(out.strip(), NEW_PASSWORD)
    assert is_signed_in(client)
    [listed] = json.loads(custos("user", "list", "--json"))
    assert (listed["name"], listed["roles"], listed["groups"]) == (
        "Zoë",
        ["reviewer", "auditor"],
        ["finance"],
    )
    assert recorded("user.add")[0]["by"] == "(command line)"


def test_user_token_prints_only_a_token(custos, reviewer):
    out = custos("user", "token", "RUI", "--expires", "30d")
    assert re.fullmatch(r"\w+\n", out) and bearer(out.strip()) == reviewer
    assert reviewer.tokens.get().expires_at


def test_user_link_lets_a_locked_out_admin_back_in(custos, admin, client):
    Enrolled(admin)
    client.post(custos("user", "link", "ada", "--remove-second-factor").strip(), NEW_PASSWORD)
    assert is_signed_in(client)


def test_agent_add_prints_only_a_key(custos, agent, reviewer):
    out = custos("agent", "add", "бот", "--policy", "office", "--owner", "rui")
    assert Agent.objects.get(name="бот", owner=reviewer).keys.get().digest == digest(out.removesuffix("\n"))
    assert custos.stderr == ""
    custos("agent", "add", "typo", "--policy", "ofice")
    assert "No policy has the id ofice" in custos.stderr


def test_keys_are_rotated_and_revoked(custos, agent):
    first = agent.keys.get().pk
    custos("agent", "key", "mailer", "--overlap", "1h")
    assert len(json.loads(custos("agent", "list", "--json"))[0]["keys"]) == 2
    custos("agent", "revoke", "mailer", "--key", str(first))
    assert agent.keys.live().count() == 1
    custos("agent", "revoke", "mailer")
    assert agent.keys.live().count() == 0


def test_agents_are_paused_and_resumed(custos, agent):
    custos("agent", "pause", "mailer")
    custos("agent", "pause", "--all")
    assert Agent.objects.get().paused and all_paused()
    custos("agent", "resume", "mailer")
    assert "stays paused" in custos.stderr and "paused" in custos("agent", "list")
    custos("agent", "resume", "--all")
    assert "active" in custos("agent", "list")


def test_a_list_lines_up_in_any_script(custos):
    for name in "山田", "abcde":
        custos("user", "add", name, "--role", "admin")
    assert [line[:12].split("admin")[0] for line in custos("user", "list").splitlines()[1:]] == [
        "abcde  ",
        "山田   ",
    ]


@pytest.mark.parametrize(
    "words, message",
    [
        (["user", "add", "RUI", "--role", "admin"], "already a user named rui"),
        (["user", "add", "new", "--role", "admin", "--email", "nope"], "not an email address"),
        (["user", "add", "new", "--role", "admin", "--group", ""], "can't be empty"),
        (["user", "token", "nobody"], "no user named nobody"),
        (["user", "token", "\x1b[2J"], "⟨U+001B⟩"),
        (["user", "token", "rui", "--expires", "0"], "longer than 0"),
        (["agent", "add", "mailer", "--policy", "office"], "already an agent"),
        (["agent", "add", "new", "--policy", "\udcff"], "can't be a policy's id"),
        (["agent", "add", "new", "--policy", "office", "--owner", "nobody"], "no user named"),
        (["agent", "revoke", "mailer", "--key", "9" * 30], "no key number"),
        (["agent", "pause", "nobody"], "no agent named"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(custos, agent, reviewer, words, message):
    with pytest.raises(CommandError, match=re.escape(message)) as refusal:
        custos(*words)
    assert refusal.value.returncode == 2
    assert (User.objects.count(), Agent.objects.count(), agent.keys.live().count()) == (1, 1, 1)


def test_createsuperuser_gives_an_admin(custos, monkeypatch):
    monkeypatch.setenv("DJANGO_SUPERUSER_PASSWORD", "a long enough phrase")
    custos("createsuperuser", "--noinput", "--username", "root", "--email", "root@example.com")
    assert sign_in("root", "a long enough phrase").get("/users/").status_code == 200
    assert recorded("user.add")[0]["detail"]["roles"] == ["admin", "reviewer", "auditor"]


def test_changepassword_is_on_the_ledger(custos, reviewer, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda prompt: "a long enough phrase")
    custos("changepassword", "rui")
    assert is_signed_in(sign_in("rui", "a long enough phrase"))
    assert [r["by"] for r in recorded("user.password")] == ["(command line)"]
