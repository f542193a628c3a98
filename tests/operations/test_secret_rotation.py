"""Rotating the secret: what goes on working, and what the old key no longer gives."""

import hashlib
import json
import shutil
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from io import StringIO

import pytest
from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP
from allauth.mfa.utils import decrypt as decrypt_factor
from django.apps import apps
from django.conf import settings
from django.contrib.sessions.models import Session
from django.core import signing
from django.core.management import call_command
from django.db import OperationalError, connection
from django.test import Client as Browser

from accounts import sessions
from accounts.actions import add_user
from approvals import filters, payloads
from approvals.actions import cast_vote, lift_denial
from approvals.grants import GrantRequest
from approvals.models import Approval, Grant, HistoryEntry, Vote
from approvals.notifications.actions import add_destination
from approvals.notifications.models import Destination, SlackApp
from custos.errors import Conflict, RequestFailed
from custos.protocol.canonical import canonical, derive_salt, salted
from custos_base import encryption, secret, stored_hashes
from custos_base.commands import prepare
from custos_base.db import write
from custos_site import tasks
from custos_site.operations import reencryption, secret_rotation
from decisions import kept_answers
from decisions.models import Count, DecidedCall, HeldShare
from ledger import keys, receipts, sealing, secret_key
from ledger.models import ReceiptRequest
from policies import counters, exact_replay
from policies.actions import publish
from policies.models import StoredPolicy
from tests.agent_api.conftest import Client
from tests.agent_api.in_process import perform
from tests.approvals.office import Bot, events
from tests.ledger.conftest import home, ledger  # noqa: F401
from tests.support.instance import Instance, eventually

POLICY = """
id: office
tools: {"*": {output: trusted}}
rules:
  - {id: free, when: {tool: [read, refund, quote]}, decision: allow}
  - {id: quoted, when: {tool: buy, after: {tool: quote, same: {args.item: args.item}}}, decision: allow}
  - {id: mail, when: {tool: mail}, decision: needs_approval, approval: {remember: {for: 1h}}}
  - {id: pay, when: {tool: pay}, decision: needs_approval}
  - {id: own, when: {tool: ask}, decision: needs_approval, approval: {by: user}}
limits:
  - {id: daily, when: {tool: [refund, pay, ask]}, sum: args.amount, max: 100, per: 24h, by: [args.to]}
"""


@pytest.fixture
def bot(ledger, monkeypatch):  # noqa: F811
    monkeypatch.setattr(secret, "_remembered", secret.remembered())  # Later tests have the first secret.
    publish(POLICY, by="root")
    StoredPolicy.objects.update(keep_inputs_days=1)
    return Bot("bot")


@pytest.fixture
def ana(bot):
    return add_user("ana", roles=["reviewer", "admin"], by="root")


def rotate():
    call_command("rotate_key", "secret", stdout=(out := StringIO()))
    return out.getvalue()


def call(bot, tool, id=None, can_ask=False, **args):
    body = {"tool": tool, "args": args, "id": id, "session": "chat", "can_ask": can_ask}
    return perform(bot.secret, "call", None, body)


def test_a_call_keeps_its_salt_and_its_answer_and_a_new_call_has_a_salt_from_the_new_secret(bot):
    answers, salts_keys = [], []
    for number in range(3):
        answers.append(call(bot, "read", f"c{number}", path="a"))
        salts_keys.append(secret.in_file().subkey("salts"))
        rotate()
    assert len(set(salts_keys)) == 3
    for number, (first, key) in enumerate(zip(answers, salts_keys, strict=True)):
        assert first.salt == derive_salt(key, "bot", first.id).hex()
        assert call(bot, "read", first.id, path="a") == first
        with pytest.raises(RequestFailed, match="already used"):
            call(bot, "read", first.id, path="b")
        bot.send("outcome", first.id, status="ok", result_hash="sha256:" + "0" * 64)
        decision, outcome = events(call_id=first.id)
        assert decision.get("salt_version", 0) == number
        assert outcome["result_hash"] == salted(bytes.fromhex(first.salt), b"sha256:" + b"0" * 64)
    sealing.seal_waiting()
    for first in answers:
        assert first.salt in receipts.as_file("bot", first.id).decode()
    replayed = exact_replay.run("office")
    assert (replayed.problems, replayed.exact) == ([], 3)


def test_a_held_call_is_edited_approved_and_claimed_across_rotations(bot, ana):
    rotate()
    asked = call(bot, "pay", to="kim", amount=60)
    held = Approval.objects.get()
    rotate()
    cast_vote(held.pk, "approve", by=ana, args={"to": "kim", "amount": 70}, comment="fine")
    rotate()
    released = bot.claim(held)
    assert (released.args["amount"], released.reason) == (70, "fine")
    assert events(action="claim")[0]["args_hash"] == salted(
        bytes.fromhex(asked.salt), canonical(released.args)
    )
    rotate()
    assert bot.claim(held).args == released.args
    assert call(bot, "refund", to="kim", amount=31).decision == "deny"


def test_a_limit_counts_what_was_released_and_held_under_each_secret(bot):
    call(bot, "refund", to="kim", amount=30)
    held = bot.ask("pay", to="kim", amount=20)
    rotate()
    assert call(bot, "refund", to="kim", amount=30).decision == "allow"
    rotate()
    assert [usage.used for usage in counters.usage_of(bot.agent)] == [80]
    assert call(bot, "refund", to="kim", amount=21).decision == "deny"
    bot.cancel(held)
    assert [call(bot, "refund", to="kim", amount=each).decision for each in (40, 1)] == ["allow", "deny"]


def test_a_sessions_history_outlasts_a_rotation(bot):
    rotate()
    ended, running = call(bot, "quote", item="a"), call(bot, "quote", item="b")
    bot.send("outcome", ended.id, status="ok")
    rotate()
    bot.send("outcome", running.id, status="ok")
    assert [call(bot, "buy", item=item).decision for item in "abc"] == ["allow", "allow", "deny"]


def test_denials_and_grants_stand_and_a_denial_is_lifted_under_every_secret(bot, ana):
    twins = [bot.ask("pay", to="eve", amount=1)]
    grant = cast_vote(bot.ask("mail", to="kim").pk, "approve", by=ana, remember=GrantRequest()).grant
    rotate()
    twins.append(bot.ask("pay", to="eve", amount=1))
    for held in twins:
        cast_vote(held.pk, "deny", by=ana, comment="not her")
    rotate()
    assert bot.ask("pay", to="eve", amount=1).verdict.reason.endswith("not her")
    assert bot.ask("mail", to="kim").grant == grant.pk
    lift_denial(twins[0].pk, by=ana)
    assert isinstance(bot.ask("pay", to="eve", amount=1), Approval)


def fill(bot, ana, name):
    """Put a value in every encrypted column, and a hash in every column that hashes arguments."""
    bot.taint("low", session=name, source="a page")
    cast_vote(bot.ask("pay", to=name, amount=1).pk, "deny", by=ana, comment="no")
    call(bot, "pay", f"again-{name}", to=name, amount=1)
    cast_vote(bot.ask("pay", to=name, amount=2).pk, "approve", by=ana, args={"to": name, "amount": 3})
    cast_vote(bot.ask("mail", to=name).pk, "approve", by=ana, remember=GrantRequest())
    call(bot, "ask", can_ask=True, to=name, amount=4)
    call(bot, "refund", to=name, amount=5)
    call(bot, "quote", item=name)
    add_destination(name, kind="webhook", address="https://hooks.example/x", group=None, by=ana)
    SlackApp(pk=1, api_url="https://slack.example", bot_token="bot", app_token="app").save()
    request = ReceiptRequest.objects.create(agent="bot", call_id="c")
    request.answer = encryption.encrypt(b"receipt", context=f"receipt {request.pk}")
    request.save()


def opened_by(secrets):
    """By column, how many stored values one of these secrets decrypts."""
    found = {}
    for column in reencryption.COLUMNS:
        key, opened = secrets.subkey("encryption"), []

        def note(encrypted, context, key=key, opened=opened):
            try:
                opened.append(encryption.decrypt_with(key, encrypted, context))
            except encryption.Damaged:
                return

        for value, *fields in column.model.objects.values_list(column.name, *column.fields):
            if value:
                column.renewed(note, value, column.context.format(*fields))
        found[column.model.__name__, column.name] = opened
    return found


def test_the_old_secret_decrypts_nothing_afterwards_and_the_new_one_decrypts_the_same(bot, ana, monkeypatch):
    monkeypatch.setattr(reencryption, "ROWS", 2)
    fill(bot, ana, "kim")
    TOTP.activate(ana, "JBSWY3DPEHPK3PXP")
    codes = RecoveryCodes.activate(ana).get_unused_codes()
    old = secret.in_file()
    before = opened_by(old)
    assert all(before.values()) and len(before["DecidedCall", "answer"]) == 2

    assert f"Re-encrypted {sum(map(len, before.values()))} values" in rotate()

    assert not any(opened_by(old).values())
    assert {name: sorted(each) for name, each in opened_by(secret.in_file()).items()} == {
        name: sorted(each) for name, each in before.items()
    }
    factors = {each.type: each for each in Authenticator.objects.all()}
    assert decrypt_factor(factors["totp"].data["secret"]) == "JBSWY3DPEHPK3PXP"
    assert factors["recovery_codes"].wrap().get_unused_codes() == codes
    assert (Destination.objects.get().address, SlackApp.objects.get().bot_token) == (
        "https://hooks.example/x",
        "bot",
    )
    assert sessions.sources(bot.agent, "kim") == ["a page"]
    assert (Vote.objects.first().comment, HistoryEntry.objects.get().detail) == ("no", "amount")
    assert call(bot, "pay", "again-kim", to="kim", amount=1).reason.endswith(": no")
    assert [each["action"] for each in events(subject=secret.in_file().fingerprint)] == [
        "secret.rotate",
        "secret.reencrypt",
    ]


def test_every_binary_column_is_reencrypted_or_known_to_need_none():
    binary = {
        (model.__name__, field.name)
        for model in apps.get_models()
        for field in model._meta.fields
        if field.get_internal_type() == "BinaryField"
        and (model._meta.app_label != "ledger" or "ncrypted" in field.help_text + field.name)
    }
    assert binary - {(column.model.__name__, column.name) for column in reencryption.COLUMNS} == {
        ("FormSubmission", "answer"),  # A rotation erases it.
        ("PolicyVersion", "packed_sources"),
        ("Draft", "source"),
        ("Simulation", "packed_files"),
    }


def test_the_old_secret_can_test_no_guess_against_a_hash_that_is_stored_later(bot, ana):
    rotate()
    fill(bot, ana, "kim")
    if_ok = [bytes(each) for each in DecidedCall.objects.values_list("answer", flat=True)]
    [(key, _)] = [mark for each in if_ok for mark in kept_answers.decode(each).if_ok]
    assert key.encode() not in b"".join(if_ok)
    for model, name in (
        (DecidedCall, "content"),
        (Count, "key"),
        (HeldShare, "key"),
        (Approval, "call_fingerprint"),
        (Grant, "call_fingerprint"),
    ):
        stored = set(model.objects.values_list(name, flat=True)) - {""}
        assert {stored_hashes.version_of(each) for each in stored} == {1}
        assert not any(stored_hashes.reveal(each) in each for each in stored)


def test_a_rotation_ends_sign_ins_and_the_old_secret_forges_no_session_cookie_or_link(bot, ana):
    (browser := Browser()).force_login(ana)
    session, old = Session.objects.get(), secret.in_file()
    signed = signing.dumps("a cookie")
    search = urlsafe_b64encode(encryption.encrypt(b"words", context=filters._SEARCH)).decode()
    assert browser.get(f"/approvals/?search={search}").status_code == 200

    rotate()
    secret.remember(old)  # As in a process that has had nothing to do since.
    (later := Browser()).force_login(ana)

    session.save(force_insert=True)
    secret.remember(old)
    assert browser.get("/approvals/").status_code == 302
    assert later.get("/approvals/").status_code == 200
    assert later.get(f"/approvals/?search={search}").status_code == 400
    with pytest.raises(signing.BadSignature):
        signing.loads(signed)
    assert hashlib.blake2b(b"django", key=keys.read(keys.SECRET)).hexdigest() == str(settings.SECRET_KEY)


@pytest.mark.parametrize(
    "step",
    [(secret_key.recording, "record"), (keys, "_promote"), (reencryption, "_chunks"), (secret_key, "finish")],
)
@pytest.mark.parametrize("finish", [rotate, tasks.finish_rotating_the_secret])
def test_a_crash_at_any_step_loses_nothing_and_the_rotation_is_finished_once(bot, step, finish):
    held, old = bot.ask("pay", to="kim", amount=1), secret.in_file()

    def crash(*_, **__):
        raise OperationalError("injected")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(*step, crash)
        secret_rotation.rotate(by="olga")
        secret_rotation.finish(by="olga")
    secret.remember(secret.in_file())
    prepare()
    assert payloads.held(held).args["to"] == "kim"
    finish() if secret_key.is_unfinished() else rotate()
    assert (len(events(action="secret.rotate")), len(events(action="secret.reencrypt"))) == (1, 1)
    assert not any(opened_by(old).values()) and payloads.held(held).args["to"] == "kim"


def test_a_rotation_waits_for_a_transaction_that_is_using_the_old_secret(transactional_db, bot):
    old, begun = secret.in_file(), threading.Event()

    def save_slowly():
        with write():
            app = SlackApp(pk=1, api_url="https://slack.example", bot_token="bot", app_token="app")
            begun.set()
            time.sleep(1)
            app.save()
        connection.close()

    (slow := threading.Thread(target=save_slowly)).start()
    assert begun.wait(60)
    rotate()
    slow.join()
    assert not any(opened_by(old).values()) and SlackApp.objects.get().bot_token == "bot"


def test_a_damaged_value_does_not_keep_a_rotation_from_finishing(bot):
    call(bot, "refund", to="kim", amount=1)
    Count.objects.update(totals=b"damaged")
    DecidedCall.objects.update(answer=b"damaged")
    rotate()
    assert not secret_key.is_unfinished()


def test_a_secret_is_never_used_twice(bot):
    first = keys.path(keys.SECRET).read_bytes()
    rotate()
    [retired] = keys.path("").glob("secret.retired-*.key")
    assert retired.read_bytes() == first
    shutil.copy(retired, keys.path("secret.next.key"))
    with pytest.raises(Conflict, match="has been the secret before"):
        secret_rotation.rotate(by="olga")
    assert secret.current().version == 1


LIMITED = """
id: {id}
rules:
  - {{id: reads, when: {{tool: [read, spend]}}, decision: allow}}
  - {{id: held, when: {{tool: pay}}, decision: needs_approval}}
limits:
  - {{id: daily, when: {{tool: spend}}, sum: args.amount, max: 1000000, per: 24h}}
"""


def test_a_server_under_load_changes_over_and_its_old_backup_restores(own_instance):
    agent, answers, done = Client(own_instance, LIMITED), [], threading.Event()
    held, big = agent.call("pay", {"to": "kim"})["id"], {"text": "x" * 2**21}
    huge = agent.call("read", big, id="huge")
    own_instance.run("backup", "old.zip", "--unencrypted")

    def spend():
        while not done.wait(0.01):
            answers.append(agent.call("spend", {"amount": 1}))

    (load := threading.Thread(target=spend)).start()
    try:
        own_instance.run("rotate-key", "secret")
        count = len(answers)
        eventually(lambda: len(answers) > count + 1)
    finally:
        done.set()
        load.join()
    for restarted in False, True:
        if restarted:
            own_instance.stop()
            own_instance.start()
        assert agent.call("read", big, id="huge") == huge
        assert agent.call("spend", {"amount": 1}, id=answers[0]["id"]) == answers[0]
        assert agent.call("spend", {"amount": 1000001 - len(answers)})["decision"] == "deny"
    assert agent.call("spend", {"amount": 1000000 - len(answers)})["decision"] == "allow"
    own_instance.vote("approve", call_id=held).raise_for_status()
    assert agent.post(f"calls/{held}/claim").json()["args"] == {"to": "kim"}
    own_instance.run("verify", "--replay")
    for answer in answers[0], answers[-1]:
        receipt = eventually(lambda: agent.get(f"calls/{answer['id']}/receipt").json().get("salt"))  # noqa: B023
        assert receipt == answer["salt"]

    (folder := own_instance.folder / "restored").mkdir()
    restored = Instance(folder, empty=True)
    shutil.copytree(own_instance.home / "keys", restored.home / "keys")
    restored.run("restore", own_instance.folder / "old.zip")
    with restored:
        repeat = restored.api(agent.key, "POST", "calls", {"tool": "read", "args": big, "id": "huge"})
        assert repeat.json() == huge


def test_a_server_that_lacks_the_new_secret_refuses_calls_until_it_has_it(own_instance):
    agent, elsewhere = Client(own_instance), own_instance.folder / "elsewhere"
    first = agent.call("read")
    shutil.copytree(own_instance.home / "keys", elsewhere / "keys")
    # Another machine: the same database, and a folder of keys of its own.
    code = "from django.conf import settings; from pathlib import Path; from ledger import keys\n"
    code += "keys.path = lambda name, Path=Path, folder=folder: Path(folder, 'keys', name)\n"
    own_instance.python(code + "call_command('rotate_key', 'secret')", folder=str(elsewhere))

    refused = agent.post("calls", {"tool": "read"})
    assert (refused.status_code, "lacks the current secret" in refused.text) == (503, True)
    assert "secret.key is not the key" in own_instance.run("doctor", check=False).stdout
    assert own_instance.http.get("/readyz").status_code == 503
    code = "from accounts.signin.stores import SessionStore\n"
    cookie = own_instance.python(code + "(session := SessionStore()).create(); result = session.session_key")
    page = own_instance.http.get("/", headers={"Cookie": f"{settings.SESSION_COOKIE_NAME}={cookie}"})
    assert (page.status_code, "lacks the current secret" in page.text) == (503, True)

    shutil.copy(elsewhere / "keys/secret.key", own_instance.home / "keys/secret.next.key")
    assert agent.call("read", id=first["id"]) == first
    assert b64decode((own_instance.home / "keys/secret.key").read_text()) == b64decode(
        (elsewhere / "keys/secret.key").read_text()
    )
    assert json.dumps(agent.records()).count('"read"') == 1
