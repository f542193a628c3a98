"""Versions, rollback, imports and the `policy` command."""

import gc
import weakref
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from custos.errors import Conflict, Forbidden, InvalidInput
from custos.policy import PolicyError
from custos.protocol.canonical import sha256
from ledger.models import PolicyFile
from policies import actions, checks, drafts, simulations, store
from policies.actions import publish, roll_back
from policies.checks import publish_warnings
from policies.models import PolicyVersion, Publication, StoredPolicy
from tests.accounts.steps import race, recorded
from tests.policies.conftest import OFFICE, Caller, send

STRICT = OFFICE.replace("1000", "10")


def rules(name, *entries):
    return f"version: 1\nid: {name}\nrules:\n" + "".join(f"  - {entry}\n" for entry in entries)


def allow(tool):
    return f"{{id: {tool}, when: {{tool: {tool}}}, decision: allow}}"


def rule_ids(name):
    return [rule.id for rule in store.current(name).rules]


def command(*words):
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        call_command("policy", *map(str, words))
    return out.getvalue() + err.getvalue()


def test_a_version_is_named_by_its_hash_and_goes_on_the_ledger_with_its_text(office):
    assert office.hash == sha256(OFFICE.encode())
    [event] = recorded("policy.")
    assert (event["action"], event["by"], event["subject"]) == ("policy.publish", "test", "office")
    assert event["detail"]["hash"] == office.hash
    assert [bytes(file.content) for file in PolicyFile.objects.all()] == [OFFICE.encode()]


def test_unchanged_text_adds_nothing(office):
    assert publish(OFFICE, by="test") == (office, False)
    assert Publication.objects.count() == len(recorded("policy.")) == 1


def test_the_next_call_follows_a_publication_and_a_rollback(office, call):
    assert call("pay", {"amount": 50})["decision"] == "allow"
    publish(STRICT, by="test")
    assert call("pay", {"amount": 50})["decision"] == "needs_approval"
    assert roll_back(office.hash, by="ada")
    assert call("pay", {"amount": 50})["policy_hash"] == office.hash
    assert (PolicyVersion.objects.count(), Publication.objects.count()) == (2, 3)
    assert recorded("policy.rollback")[0]["detail"]["previous_hash"] == sha256(STRICT.encode())


def test_a_version_cannot_be_changed(office):
    with pytest.raises(TypeError, match="immutable"):
        office.save()


def test_the_second_of_two_admins_is_refused(office):
    publish(STRICT, by="ada", base=office.hash)
    with pytest.raises(Conflict, match="ada has published"):
        publish(OFFICE + "# mine\n", by="bo", base=office.hash)
    with pytest.raises(Conflict):
        roll_back(office.hash, by="bo", base=office.hash)
    with pytest.raises(Conflict):
        publish(OFFICE, by="bo", base="")
    assert PolicyVersion.objects.count() == 2


def test_failing_tests_refuse_a_publication(db):
    with pytest.raises(InvalidInput, match="line 18.*expected deny, got allow"):
        publish(OFFICE + "tests:\n  - {call: {tool: read_file}, expect: deny}\n", by="test")
    assert not StoredPolicy.objects.exists()


@pytest.mark.parametrize("name", ["../x", "a//b", "."])
def test_an_id_that_no_address_can_hold_is_refused(db, name):
    with pytest.raises(InvalidInput, match="id"):
        publish(rules(f'"{name}"', allow("a")), by="test")


@pytest.mark.parametrize("reference", ["common", "common.yaml"])
def test_an_import_is_pinned_until_the_importer_is_published_again(db, reference):
    publish(rules("common", allow("a")), by="test")
    text = rules("team", f'"@import": {reference}')
    first, _ = publish(text, by="test")
    publish(rules("common", allow("b")), by="test")
    assert rule_ids("team") == ["a"]
    assert publish(text, by="test")[1]
    assert rule_ids("team") == ["b"]
    roll_back(first.hash, by="test")
    assert rule_ids("team") == ["a"]


def test_an_imported_policy_comes_with_the_imports_that_it_was_published_with(db):
    publish(rules("base", allow("old")), by="test")
    publish(rules("common", '"@import": base'), by="test")
    publish(rules("base", allow("new")), by="test")
    publish(rules("team", '"@import": common', '"@import": base'), by="test")
    assert rule_ids("team") == ["old", "new"]


def test_the_server_reads_no_file_for_an_import(db, tmp_path, monkeypatch):
    (tmp_path / "local.yaml").write_text(f"- {allow('a')}\n")
    monkeypatch.chdir(tmp_path)
    for reference in ("local.yaml", tmp_path / "local.yaml"):
        with pytest.raises(PolicyError, match="reads no files"):
            publish(rules("team", f'"@import": {reference}'), by="test")


def test_the_command_stores_imported_files_and_the_editor_keeps_them(as_admin, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/a.yaml").write_text(f'- {allow("a")}\n- "@import": b.yaml\n')
    (tmp_path / "shared/b.yaml").write_text(f"- {allow('b')}\n")
    text = rules("team", '"@import": shared/a.yaml')
    (tmp_path / "team.yaml").write_text(text)
    assert command("publish", tmp_path / "team.yaml").startswith("published team sha256:")
    assert command("publish", tmp_path / "team.yaml").startswith("unchanged team")
    assert command("list") == f"team\t{store.current_hash('team')}\n"
    assert str(tmp_path) not in as_admin.get(f"/policies/versions/{store.current_hash('team')}/").text

    (tmp_path / "shared/b.yaml").unlink()
    for tool in ("c", "d"):
        send(as_admin, "edit", text := text + f"  - {allow(tool)}\n", name="team")
    assert rule_ids("team") == ["a", "b", "c", "d"]
    assert Caller("team", "worker")("b")["decision"] == "allow"


def test_the_command_prints_warnings_and_exits_2_on_a_bad_file(db, tmp_path):
    def warn(policy, **_):
        return [f"nobody reviews {policy.id}"]

    file = tmp_path / "policy.yaml"
    file.write_text(rules("team", "{id: all, decision: allow}", allow("a")))
    publish_warnings.connect(warn)
    try:
        said = command("publish", file)
    finally:
        publish_warnings.disconnect(warn)
    assert "policy.yaml:5:" in said
    assert "warning: nobody reviews team" in said
    file.write_text(OFFICE.replace("when", "wen"))
    for bad, cause in ((file, "did you mean `when`"), (tmp_path / "absent.yaml", "can't be read")):
        with pytest.raises(CommandError, match=cause) as refusal:
            command("publish", bad)
        assert refusal.value.returncode == 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("exists", [False, True])
def test_of_racing_publications_from_one_base_one_wins_and_the_rest_leave_nothing(exists):
    base = publish(OFFICE, by="ada")[0].hash if exists else ""
    assert race(*(partial(publish, f"{OFFICE}# {n}\n", by="ada", base=base) for n in range(4))) == 1
    assert PolicyVersion.objects.count() == Publication.objects.count() == 1 + exists
    assert store.current_hash("office") == Publication.objects.get(previous_hash=base).hash


@pytest.mark.django_db(transaction=True)
def test_racing_publications_without_a_base_form_one_history():
    assert race(*(partial(publish, f"{OFFICE}# {n % 3}\n", by="ada") for n in range(6))) == 6
    previous, hashes = zip(
        *Publication.objects.order_by("pk").values_list("previous_hash", "hash"), strict=True
    )
    assert (*previous, store.current_hash("office")) == ("", *hashes)
    assert PolicyVersion.objects.count() == 3


def test_publishing_warns_that_not_owner_needs_an_owner(call, admin):
    publish(OFFICE + "approval: {not_owner: true}\n", by="test")
    warning = "`not_owner` does nothing for an agent that has no owner: mailer"
    assert warning in checks.installation_warnings(store.current("office"))
    assert "no owner" in checks.agent_warnings(call.agent)[0]
    call.agent.owner = admin
    call.agent.save()
    assert warning not in checks.installation_warnings(store.current("office"))
    assert checks.agent_warnings(call.agent) == []


def test_old_versions_do_not_stay_compiled(db):
    compiled = [
        weakref.ref(store.by_hash(publish(f"{OFFICE}# v{n}\n", by="test")[0].hash)) for n in range(10)
    ]
    gc.collect()
    assert [version() is not None for version in compiled] == [False] * 7 + [True] * 3


def test_only_an_admin_changes_a_policy_whoever_calls_the_action(office, reviewer):
    for change in (
        partial(publish, OFFICE + "# mine\n"),
        partial(actions.roll_back, office.hash),
        partial(actions.republish_importers, "office"),
        partial(actions.set_input_log, "office", 7),
        partial(drafts.begin, "new", ""),
        partial(simulations.start_replay, "office"),
    ):
        with pytest.raises(Forbidden):
            change(by=reviewer)
