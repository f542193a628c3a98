"""`custos apply`: the server comes to match a folder, wholly or not at all."""

import os
import subprocess

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts import actions
from accounts.agents.actions import new_key
from accounts.models import Agent, ReviewGroup, User
from accounts.personal.agents import agent_for
from custos.cli.apply_folder import read_folder
from custos.errors import InvalidInput
from policies import recorded_calls, simulations, store
from policies.actions import publish, set_input_log
from policies.apply import api as apply_api
from policies.importers import ImportGraph
from tests.accounts.steps import recorded
from tests.accounts.test_api import api_of
from tests.agent_api.in_process import perform
from tests.policies.conftest import OFFICE
from tests.support.instance import CUSTOS, eventually, unique

SALES = """\
id: a-sales
rules:
  - "@import": shared/mail.yaml
  - "@import": office.yaml
tests:
  - {call: {tool: read_file}, expect: allow}
"""
FOLDER = {
    "policies/a-sales.yml": SALES,
    "policies/office.yaml": OFFICE,
    "policies/shared/mail.yaml": "- {id: mail, when: {tool: mail}, decision: allow}\n",
    "agents.yaml": "seller: {policy: a-sales, owner: bo}\n",
    "groups.yaml": "finance: {members: [bo]}\nlegal:\n",
}


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def apply(admin, tmp_path):
    actions.add_user("bo", roles=["reviewer"], by="test")
    save(tmp_path, FOLDER)
    unlimited = api_of(admin)

    def apply(files=(), api=unlimited, **options):
        return api("post", "apply", read_folder(save(tmp_path, dict(files))) | options).json()

    return apply


def changes(answer):
    return [f"{each['action']} {each['kind']} {each['name']}" for each in answer["changes"]]


def test_more_agents_take_no_more_statements_while_calls_wait(apply):
    apply()

    def statements(count, settings, action):
        listed = "".join(f"a{count}-{n}: {{{settings}}}\n" for n in range(count if settings else 0))
        with CaptureQueriesContext(connection) as queries:
            done = apply({"agents.yaml": f"seller: {{policy: a-sales}}\n{listed}"}, prune=True)
        assert [each["action"] for each in done["changes"]] == [action] * count
        return len(queries)

    steps = [("policy: office, owner: bo", "add"), ("policy: a-sales, owner: null", "change"), ("", "revoke")]
    few, many = ([statements(count, *step) for step in steps] for count in (2, 40))
    assert all(more <= fewer for fewer, more in zip(few, many, strict=True))
    assert Agent.objects.filter(policy="a-sales", owner=None, keys__revoked_at__isnull=False).count() == 42


def test_it_applies_once_under_the_user_and_token(apply, admin):
    seen = len(recorded())
    done = apply()
    assert changes(done) == [
        *("add policy office", "add policy a-sales"),
        *("add group finance", "add group legal", "add agent seller"),
    ]
    assert done["tests"] == 1 and not any(each["key"] for each in done["changes"])
    assert ImportGraph().importers("office") == ["a-sales"]
    assert store.version(store.current_hash("a-sales")).file_imports == ["shared/mail.yaml"]
    assert Agent.objects.get().owner == ReviewGroup.objects.get(name="finance").members.get()
    records = recorded()[seen:]
    assert {(each["by"], each["detail"]["by_token"]) for each in records} == {
        (admin.username, admin.tokens.get().pk)
    }
    assert changes(apply()) == [] and recorded()[seen:] == records


def test_an_importer_follows_and_one_outside_the_folder_is_named(apply):
    apply()
    publish('id: other\nrules:\n  - "@import": office\n', by="test")
    done = apply(
        {"policies/office.yaml": OFFICE + "# Checked.\n", "b.yaml": 'id: b\nrules: ["@import": office]'}
    )
    assert changes(done) == ["change policy office", "add policy b", "change policy a-sales"]
    assert ImportGraph().outdated == {"other": ["office"]}
    assert any(each.startswith("other still imports") for each in done["warnings"])


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"policies/office.yaml": OFFICE.replace("read_*", "list_*")},
            "a-sales.yml: the policy's tests fail",
        ),
        ({"agents.yaml": "seller: {policy: sails}"}, "has a policy sails"),
        ({"groups.yaml": "finance: {members: [nobody]}"}, "group finance: There is no user named nobody"),
        ({"policies/office copy.yaml": OFFICE}, "office copy.yaml and policies/office.yaml"),
        ({"agent.yaml": "seller: {policy: office}"}, "agent.yaml has no `id`"),
        ({"policies/office.yaml": 'id: office\nrules: ["@import": a-sales]'}, "import cycle"),
        ({"x.yaml": 'id: x\nrules: ["@import": ../y.yaml]'}, "x.yaml:2:20: `@import`: `../y.yaml` can't"),
        ({"x.yaml": "id: x\nrules: [important]"}, "x.yaml:2"),
        ({"x.yaml": "id: x\n".encode("utf-16")}, "x.yaml:1:1: the file is not UTF-8"),
    ],
)
def test_a_fault_anywhere_changes_nothing(apply, files, said, dry_run):
    before = recorded()
    assert said in apply(files, dry_run=dry_run)["error"]["message"]
    assert recorded() == before and not store.current_hash("office") and not ReviewGroup.objects.exists()


def test_a_dry_run_previews_and_changes_nothing(apply, call, monkeypatch):
    set_input_log("office", 1, by="test")
    call.many([{"tool": "pay", "args": {"amount": 5}}, {"tool": "read_file"}])
    before, in_force = recorded(), store.current_hash("office")
    stricter = {"policies/office.yaml": OFFICE.removesuffix("allow\n") + "deny\n"}
    done = apply(stricter, dry_run=True, show_keys=True)
    office = done["changes"][0]
    assert ["added", 16, "    decision: deny"] in office["diff"][0][1]
    [flip] = office["preview"]["groups"]
    assert (flip["tool"], flip["before"], flip["after"], flip["count"]) == ("pay", "allow", "deny", 1)
    assert not any(each["key"] for each in done["changes"])
    assert (recorded(), store.current_hash("office"), Agent.objects.count()) == (before, in_force, 1)
    monkeypatch.setattr(apply_api, "PREVIEW_SECONDS", -1)
    assert apply(dry_run=True)["changes"][0]["preview"] is None
    assert changes(apply()) == changes(done)


def test_only_prune_takes_away_what_is_not_listed(apply, call):
    actions.add_group("old", by="test")
    apply()
    actions.pause_agent(Agent.objects.get(name="seller"), True, by="test")
    assert call("read_file")["decision"] == "allow" and ReviewGroup.objects.count() == 3
    assert changes(apply({"agents.yaml": "# None yet.\n"}, prune=True)) == ["delete group old"]
    assert changes(apply(FOLDER, prune=True)) == ["revoke agent mailer"]
    assert not call.agent.keys.live().exists() and Agent.objects.get(name="seller").paused
    assert changes(apply(prune=True)) == []


def test_members_are_as_listed_besides_those_from_single_sign_on(apply):
    apply()
    actions.add_user("cy", roles=["reviewer"], groups=["finance", "legal"], by="test")
    User.objects.filter(username="cy").update(from_claims={"groups": ["finance"]})
    [change] = apply({"groups.yaml": "finance: {members: []}\nlegal:\n"})["changes"]
    assert change["summary"] == "bo leaves" and User.objects.get(username="cy").review_groups.count() == 2


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_token_must_cover_every_change(apply, admin, dry_run):
    needed = {"policies/office", "policies/a-sales", "agents/seller", "groups"}
    for scopes in [*(needed - {one} for one in needed), {"ledger"}]:
        assert apply(api=api_of(admin, scopes=scopes), dry_run=dry_run)["error"]["code"] == "scope"
        assert not store.current_hash("office")
    assert len(changes(apply(api=api_of(admin, scopes=needed)))) == 5
    assert apply(api=api_of(admin, scopes=["ledger"]))["error"]["code"] == "scope"
    one = api_of(admin, scopes=["policies/a-sales"])
    assert changes(apply({"policies/a-sales.yml": SALES + "#"}, one)) == ["change policy a-sales"]
    actions.add_agent("other", policy="office", by="test")
    assert apply(api=one, prune=True, dry_run=dry_run)["error"]["code"] == "scope"


def test_a_personal_key_outlasts_pruning_and_follows_its_user_to_another_group(apply):
    apply({"groups.yaml": "old: {members: [bo], policy: office}"})
    new_key(agent := agent_for(User.objects.get(username="bo")), by="test")
    moved = {"groups.yaml": "old: {members: [], policy: null}\nnew: {members: [bo], policy: a-sales}"}
    assert changes(apply(moved, prune=True)) == ["change group old", "add group new"]
    agent.refresh_from_db()
    assert agent.policy == "a-sales" and agent.keys.live().count() == 1
    assert changes(apply(prune=True)) == []


def test_files_as_people_save_them(tmp_path):
    clean = read_folder(save(tmp_path / "clean", FOLDER))
    saved = {name: text for name, text in FOLDER.items() if "/" in name}
    saved["Agents.YML"] = "\ufeff" + FOLDER["agents.yaml"].replace("\n", "\r\n")
    saved["groups.json"] = '{"finance": {"members": ["bo"]}, "legal": null}'
    litter = ".DS_Store ._a.yaml .git/x.json a.yaml~ #a.yaml# .#a.yaml a.yaml.bak a.yaml.orig README.md"
    assert read_folder(save(tmp_path / "saved", saved | dict.fromkeys(litter.split(), b"\xff"))) == clean


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"agents.yaml": "a:\n  polcy: x\n"}, "agents.yaml:2:3: .*did you mean `policy`"),
        ({"agents.yaml": "", "agents.yml": ""}, "both agents.yaml and agents.yml"),
        ({"office.yaml.txt": ""}, "ends in .txt"),
        ({"big.yaml": bytes(11 * 2**20)}, "10 MiB at most"),
    ],
)
def test_a_bad_file_is_named(tmp_path, files, said):
    with pytest.raises(InvalidInput, match=said):
        read_folder(save(tmp_path, files))


def test_the_command_from_another_machine_and_on_the_host(instance, tmp_path):
    name = unique("applied")
    policy = f"id: {name}\n# ```\nrules:\n  - {{id: pay, when: {{tool: pay}}, decision: allow}}\n"
    folder = save(tmp_path / "gate", {"p.yaml": policy, "agents.yaml": f"{name}: {{policy: {name}}}"})
    token = instance.token(instance.user("admin"))
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "CUSTOS_URL": instance.url, "CUSTOS_TOKEN": token}

    def custos(*words):
        command = [*CUSTOS, "apply", "gate", *words]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True)

    key = custos("--show-keys").stdout.partition("key: ")[2].split()[0]
    assert instance.api(key, "POST", "calls", {"tool": "pay"}).json()["decision"] == "allow"
    assert instance.run("apply", folder).stdout.endswith("The server matches the folder already.\n")
    save(folder, {"p.yaml": policy.replace("allow", "deny"), "agents.yaml": f"{name}-2: {{policy: {name}}}"})
    eventually(lambda: instance.records(tool="pay", decision="allow"))
    report = custos("--dry-run", "--markdown").stdout
    assert report.startswith("````diff\n") and "1  pay: allow -> deny (rule pay)" in report
    assert "\n+  - {id: pay, when: {tool: pay}, decision: deny}\n" in report
    done = custos()
    assert "Made 2 changes" in done.stdout and key[:7] not in done.stdout + done.stderr
    assert instance.api(key, "POST", "calls", {"tool": "pay"}).json()["decision"] == "deny"
    assert [path.name for path in tmp_path.iterdir()] == ["gate"]


def test_a_listed_agent_without_a_key_is_warned_of(apply):
    warning = "agent seller has no working key; `custos agent key NAME` makes one"
    assert warning not in apply()["warnings"] + apply(dry_run=True)["warnings"]
    actions.revoke_agent_keys(Agent.objects.get(name="seller"), by="test")
    assert warning in apply()["warnings"]


def test_imports_and_past_calls_are_read_once_however_many_policies_are_applied(apply):
    more = {f"policies/{number}.yaml": SALES.replace("a-sales", f"p{number}") for number in range(5)}
    [key] = (each["key"] for each in apply(more, show_keys=True)["changes"] if each["key"])
    perform(key, "describe", None, {"tools": [{"name": "mail"}]})  # So each policy names unknown tools.
    with CaptureQueriesContext(connection) as queries:
        assert apply()["changes"] == []
    for table in "policyversion_imports", '"ledger_indexrow"."tool"':
        assert sum(table in query["sql"] for query in queries) == 1


def test_a_dry_run_reads_the_ledger_once_for_busy_and_quiet_policies(apply, call, monkeypatch):
    call.many([{"tool": "read_file"}] * 5)
    recorded()
    monkeypatch.setattr(recorded_calls, "PAGE", 2)
    files = {f"policies/{number}.yaml": f"id: quiet-{number}" for number in range(9)}
    files["policies/office.yaml"] = OFFICE + "# Changed.\n"
    for most, expected in (3, (3, True)), (5, (5, False)):
        monkeypatch.setattr(simulations, "AT_ONCE_CALLS", most)
        with CaptureQueriesContext(connection) as queries:
            done = apply(files, dry_run=True)["changes"]
        seen = {c["name"]: (c["preview"]["calls"], c["preview"]["cut"]) for c in done if c["preview"]}
        assert seen.pop("office") == expected and list(seen.values()) == [(0, False)] * 10
        assert sum('"ledger_indexrow"."ts" >=' in query["sql"] for query in queries) == 3
