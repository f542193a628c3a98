"""A change to a policy that others import."""

import html
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from accounts.actions import add_agent
from custos.errors import InvalidInput
from policies import checks, store
from policies.actions import publish, republish_importers, roll_back
from policies.importers import ImportGraph
from policies.models import PolicyVersion
from tests.policies.conftest import Caller, send

COMMON = "id: common\nrules: []\n"
STRICT = "id: common\nrules: [{id: no-wiping, when: {tool: wipe}, decision: deny}]\n"


@pytest.fixture
def call(db):
    """An agent of `app`, which imports `common` by way of `team`, and also imports `other`."""
    publish(COMMON, by="test")
    publish("id: other\nrules: []\n", by="test")
    publish('id: team\nrules: [{"@import": common.yaml}]', by="test")
    publish(
        'id: app\nrules: [{"@import": team}, {"@import": other}, {id: rest, decision: allow}]\n'
        "tests: [{name: reads, call: {tool: read}, expect: allow}]",
        by="test",
    )
    return Caller("app", "worker")


def test_importers_are_republished_together_and_keep_their_other_imports(call):
    publish("id: other\nrules: [{id: nothing, decision: deny}]", by="test")
    publish(STRICT, by="test", with_importers=True)
    assert [call(tool)["decision"] for tool in ("wipe", "read")] == ["deny", "allow"]
    assert ImportGraph().outdated == {"app": ["other"]}


def test_an_importer_that_is_left_behind_is_marked_until_it_is_republished(call):
    old = store.current_hash("common")
    publish(STRICT, by="test")
    assert call("wipe")["decision"] == "allow"
    assert ImportGraph().left_behind("common") == ["team", "app"]
    assert "older version of common" in checks.installation_warnings(store.current("app"))[0]
    assert "older version of common" in checks.agent_warnings(call.agent)[0]
    assert republish_importers("common", by="test") and not republish_importers("common", by="test")
    assert (call("wipe")["decision"], checks.agent_warnings(call.agent)) == ("deny", [])
    roll_back(old, by="test")
    assert ImportGraph().left_behind("common") == ["team", "app"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(STRICT.replace("no-wiping", "rest"), "duplicate rule id"), (STRICT.replace("wipe}", "read}"), "reads")],
)
def test_what_would_break_an_importer_is_found_as_it_is_typed_and_publishes_nothing(
    call, as_admin, text, cause
):
    said = html.unescape(send(as_admin, "check", text, name="common").text)
    assert "In <code>app</code>, which imports this" in said and cause in said
    before = store.current_hashes(["common", "team", "app"])
    with pytest.raises(InvalidInput, match=cause):
        publish(text, by="test", with_importers=True)
    assert store.current_hashes(before) == before


def test_the_migration_finds_the_imports_of_stored_versions(call):
    PolicyVersion.imports.through.objects.all().delete()
    import_module("policies.migrations.0003_imports").note_imports(
        apps, SimpleNamespace(connection=connection)
    )
    assert ImportGraph().importers("common") == ["team", "app"]


def test_the_list_of_agents_marks_those_whose_policy_holds_an_older_import(as_admin):
    publish("id: shared\n", by="test")
    publish('id: user\nrules: ["@import": shared]\n', by="test")
    add_agent("behind", policy="user", by="test")
    assert "older import" not in as_admin.get("/agents/").text
    publish("id: shared\n# Changed.\n", by="test")
    assert "older import" in as_admin.get("/agents/").text
