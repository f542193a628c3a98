"""The admin API, tokens' limits, and the check that each action makes itself."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.test import Client

from accounts import actions, links
from accounts.models import UserToken
from custos.errors import Forbidden
from tests.accounts.steps import bearer, recorded, secret_on, signed_in
from tests.agent_api.in_process import report


def api_of(user, **limits):
    token = actions.issue_user_token(user, by="test", **limits)

    def ask(method, path, body=None):
        client = Client(headers={"Authorization": f"Bearer {token}"}, enforce_csrf_checks=True)
        return getattr(client, method)(f"/api/v1/{path}", body or "", content_type="application/json")

    return ask


@pytest.fixture
def api(admin):
    return api_of(admin)


def test_each_action_refuses_a_user_without_the_right(reviewer, auditor, agent):
    group = actions.add_group("ops", by="test")
    actions.issue_user_token(auditor, by="test")
    for action, args, options in [
        (actions.add_agent, ["a"], {"policy": "p"}),
        (actions.change_agent, [agent], {"owner": reviewer}),
        (actions.issue_agent_key, [agent], {}),
        (actions.revoke_agent_keys, [agent], {}),
        (actions.pause_agent, [agent, True], {}),
        (actions.pause_all, [True], {}),
        (actions.reset_session, [agent, "s"], {}),
        (actions.add_user, ["u"], {"roles": []}),
        (actions.change_user, [reviewer], {"roles": ["admin"]}),
        (actions.set_password, [auditor, "a long enough phrase"], {}),
        (actions.add_group, ["g"], {}),
        (actions.set_group_policy, [group, "office"], {}),
        (actions.delete_group, [group], {}),
        (actions.revoke_user_token, [auditor.tokens.get()], {}),
        (actions.connect_identity, [auditor, None], {}),
        *((each, [auditor], {}) for each in (actions.deactivate_user, actions.reactivate_user)),
        *((each, [auditor], {}) for each in (actions.issue_user_token, links.password_link)),
        *((each, [auditor], {}) for each in (actions.queue_password_mail, actions.remove_second_factor)),
        (actions.disconnect_identity, [auditor], {}),
    ]:
        with pytest.raises(Forbidden):
            action(*args, **options, by=reviewer)


def test_an_agent_belongs_to_whoever_adds_it_unless_they_say_otherwise(api, admin, as_admin, agent):
    assert api("post", "agents", {"name": "a", "policy": "office"}).json()["owner"] == "ada"
    assert api("post", "agents", {"name": "b", "policy": "office", "owner": None}).json()["owner"] is None
    assert f'<option value="{admin.pk}" selected>' in as_admin.get("/agents/new/").text


def test_a_change_is_on_the_ledger_under_its_user_and_token(api, admin, agent):
    assert api("patch", "agents/mailer", {"paused": True, "policy": "other"}).json()["state"] == "paused"
    changes = [(r["action"], r["detail"].get("by_token")) for r in recorded("agent.") if r["by"] == "ada"]
    assert changes == [("agent.policy", admin.tokens.get().pk), ("agent.pause", admin.tokens.get().pk)]


def test_users_and_groups_are_managed_and_a_refused_change_changes_nothing(api):
    assert "/welcome/" in api("post", "users", {"name": "kim", "groups": ["ops"]}).json()["link"]
    assert api("patch", "users/KIM", {"roles": ["auditor"]}).json()["groups"] == ["ops"]
    assert api("get", "groups").json() == {"items": [{"name": "ops", "members": ["kim"], "policy": None}]}
    assert api("patch", "users/kim", {"active": False}).json()["roles"] == []
    assert api("patch", "users/ada", {"email": "a@example.com", "active": False}).status_code == 409
    assert api("get", "users/ada").json()["email"] == ""


def test_a_session_is_listed_and_reset(api, agent):
    report(agent, "a/b c", level="high", source="web")
    assert [row["session"] for row in api("get", "agents/mailer/sessions").json()["items"]] == ["a/b c"]
    statuses = [
        api("delete", f"agents/mailer/sessions?session=a/b+c&level={level}").status_code
        for level in ("low", "high", "high")
    ]
    assert statuses == [409, 200, 404]


@pytest.mark.parametrize(
    "method, path, body",
    [
        ("post", "agents", {"name": "a", "policy": "p", "ownr": "ada"}),
        ("post", "agents", "{not json"),
        ("post", "agents/mailer/keys", {"overlap": 10**30}),
        ("delete", "agents/mailer/keys", {"number": 1}),
        ("delete", "agents/mailer/keys?key=1", None),
        ("put", "pause", {"paused": "no"}),
        ("post", "users", {"name": "a\0b"}),
        ("post", "users/ada/tokens", {"scopes": ["everything"]}),
    ],
)
def test_bad_input_is_refused_in_words(api, agent, method, path, body):
    response = api(method, path, body)
    assert response.status_code == 400 and response.json()["error"]["message"]
    assert agent.keys.live().count() == 1


def test_a_token_reaches_only_its_scopes(admin, agent):
    actions.add_agent("mailer/2", policy="office", by="test")
    api = api_of(admin, scopes=["agents/mailer", "pause"])
    assert [api("get", path).status_code for path in ("agents/mailer", "pause")] == [200, 200]
    for path in "agents", "agents/mailer/2", "users", "approvals":
        assert api("get", path).json()["error"]["code"] == "scope"


def test_a_token_makes_none_that_reaches_further_or_lasts_longer(admin):
    api = api_of(admin, scopes=["users"], lifetime=timedelta(hours=1))
    parent = admin.tokens.get()
    assert api("post", "users/ada/tokens", {"scopes": ["agents"]}).status_code == 403
    made = UserToken.objects.get(pk=api("post", "users/ada/tokens").json()["number"])
    assert (made.scopes, made.expires_at) == (["users"], parent.expires_at)


def test_tokens_that_an_admin_made_for_others_end_with_the_role(api, admin, reviewer):
    assert bearer(api("post", "users/rui/tokens").json()["token"]) == reviewer
    actions.add_user("next", roles=["admin"], by="test")
    actions.change_user(admin, roles=[], by="test")
    assert reviewer.tokens.get().state == "revoked" and admin.tokens.get().state == "active"


def test_the_account_page_makes_a_limited_token(admin):
    form = {"name": "ci", "days": 7, "scope": "policies", "only": "office"}
    assert secret_on(signed_in(admin).post("/account/tokens/", form))
    assert admin.tokens.get().scopes == ["policies/office"]


def test_tokens_from_before_the_admin_api_keep_only_their_old_reach(api):
    import_module("accounts.migrations.0003_scopes_forms_and_claims").limit_older_tokens(apps, None)
    assert api("get", "agents").json()["error"]["code"] == "scope"
    assert UserToken.objects.get().scopes == ["approvals", "metrics"]
