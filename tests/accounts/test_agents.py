from datetime import timedelta

import pytest
from django.utils import timezone

from accounts import actions
from accounts.credentials import digest
from accounts.lookups import all_paused
from accounts.models import Agent, AgentKey
from policies.actions import publish
from tests.accounts.steps import recorded, secret_on

pytestmark = pytest.mark.django_db


def test_a_key_is_shown_once_and_stored_hashed(as_admin, agent, reviewer):
    response = as_admin.post("/agents/new/", {"name": "経理", "policy": "office", "owner": reviewer.pk})
    key, added = secret_on(response), Agent.objects.get(name="経理")
    assert (added.owner, added.keys.get().digest) == (reviewer, digest(key))
    assert all(key in snippet.text for snippet in response.context["snippets"])
    assert response["Cache-Control"] == "no-store"
    assert key not in as_admin.get(f"/agents/{added.pk}/").text + str(list(added.keys.values())) + str(
        recorded()
    )


def test_a_taken_name_is_refused_in_the_form(as_admin, agent):
    assert (
        "already an agent named" in as_admin.post("/agents/new/", {"name": "mailer", "policy": "office"}).text
    )


def test_with_no_policy_the_page_says_what_comes_first(as_admin):
    assert "Publish a policy first" in as_admin.get("/agents/new/").text


def test_an_agent_whose_policy_is_missing_is_flagged(as_admin):
    agent, _ = actions.add_agent("early", policy="later", by="test")
    assert "not published" in as_admin.get("/agents/").text
    assert "calls are denied" in as_admin.get(f"/agents/{agent.pk}/").text


@pytest.mark.parametrize("hours, live", [("0", 1), ("24", 2), ("", 2)])
def test_a_new_key_overlaps_with_the_old_as_chosen(as_admin, agent, hours, live):
    old = agent.keys.get()
    as_admin.post(f"/agents/{agent.pk}/keys/", {"hours": hours})
    old.refresh_from_db()
    assert agent.keys.live().count() == live
    if hours:
        assert abs(old.expires_at - timezone.now() - timedelta(hours=int(hours))) < timedelta(minutes=1)
    else:
        assert old.expires_at is None


def test_a_second_rotation_never_lengthens_a_keys_life(agent):
    old = agent.keys.get()
    actions.issue_agent_key(agent, overlap=timedelta(0), by="test")
    actions.issue_agent_key(agent, overlap=timedelta(days=7), by="test")
    assert AgentKey.objects.get(pk=old.pk).state == "expired"


def test_revoking_one_key_leaves_the_other(as_admin, agent):
    old = agent.keys.get()
    new = actions.issue_agent_key(agent, by="test")
    for _ in range(2):
        as_admin.post(f"/agents/keys/{old.pk}/revoke/")
    assert [key.digest for key in agent.keys.live()] == [digest(new)]
    assert [(r["by"], r["detail"]) for r in recorded("key.revoke")] == [("ada", {"key": old.pk})]


def test_policy_and_owner_change_on_the_ledger(as_admin, agent, reviewer):
    publish("version: 1\nid: strict\nrules: []\n", by="test")
    as_admin.post(f"/agents/{agent.pk}/", {"policy": "strict", "owner": reviewer.pk})
    agent.refresh_from_db()
    assert (agent.policy, agent.owner) == ("strict", reviewer)
    assert [r["detail"] for r in recorded("agent.") if r["by"] == "ada"] == [
        {"policy": "strict", "before": "office"},
        {"owner": "rui", "before": None},
    ]


def test_resuming_all_leaves_an_agents_own_pause(as_admin, agent):
    for path in f"{agent.pk}/pause", "pause", "pause":
        as_admin.post(f"/agents/{path}/")
    assert "All agents are paused" in as_admin.get("/users/").text
    as_admin.post("/agents/resume/")
    assert Agent.objects.get().paused and not all_paused()
    actions_ = [r["action"] for r in recorded("agent") if r["by"] == "ada"]
    assert actions_ == ["agent.pause", "agents.pause", "agents.resume"]


def test_the_list_takes_few_queries(as_admin, admin, django_assert_max_num_queries):
    for number in range(30):
        actions.add_agent(f"agent {number}", policy="office", owner=admin, by="test")
    with django_assert_max_num_queries(16):
        assert len(as_admin.get("/agents/").context["page"]) == 30
