from urllib.parse import urlencode

import pytest

from accounts import actions, sessions
from accounts.models import AgentSession
from ledger.recording import record
from tests.accounts.steps import race, recorded, signed_in
from tests.agent_api.in_process import report
from tests.ledger.events import event

pytestmark = pytest.mark.django_db

SOURCE = "https://example.com/?secret=hunter2"


def level(agent, key="s"):
    return sessions.levels({(agent.pk, key)}).get((agent.pk, key), "clean")


def page(client, key="s", **more):
    return client.get("/sessions/timeline/", {"agent": "mailer", "session": key, **more})


def decided(tool, **fields):
    decision = event("", actor={"id": "mailer"}, session="s", call_id=tool, tool=tool, decision="allow")
    del decision["type"]
    record({**decision, "policy": {"id": "office", "rule": "r", "reason": ""}, **fields})


def test_taint_only_rises_and_each_rise_is_recorded_once(agent):
    reports = ["clean", "low", "low", "critical", "high", "clean"]
    answers = [report(agent, "s", level=reported, source="web") for reported in reports]
    assert answers == ["clean", "low", "low", "critical", "critical", "critical"]
    assert [r["level"] for r in recorded(type="taint")] == ["low", "critical"]


def test_three_suspicious_items_make_it_high(agent):
    answers = [report(agent, "s", level="low", source="web", suspicious=1) for _ in range(3)]
    assert answers == ["low", "low", "high"]
    assert report(agent, "s", level="low", source="web", suspicious=2**70) == "high"


def test_agents_do_not_share_a_session_and_a_clean_one_has_no_row(agent):
    other, _ = actions.add_agent("other", policy="office", by="test")
    report(agent, "s", level="high", source="web")
    report(other, "s", level="clean", source="web")
    pairs = {(other.pk, "s"), (agent.pk, "s"), *((agent.pk, str(number)) for number in range(600))}
    assert sessions.levels(pairs) == {(agent.pk, "s"): "high"}
    assert AgentSession.objects.count() == 1


def test_a_source_is_in_neither_the_row_nor_the_ledger_in_clear(agent):
    report(agent, "s", level="low", source=SOURCE)
    assert sessions.sources(agent, "s") == [SOURCE]
    assert b"hunter2" not in bytes(AgentSession.objects.get().sources) + str(recorded()).encode()


def test_a_flood_of_sources_is_bounded_and_hides_none_that_raised_the_level(agent):
    for number in range(60):
        report(agent, "s", level="critical" if number == 40 else "low", source=f"page {number}")
    kept = sessions.sources(agent, "s")
    assert (len(kept), kept[0], kept[-1]) == (sessions.MAX_SOURCES + 1, "page 0", "page 40")


@pytest.mark.django_db(transaction=True)
def test_racing_reports_lose_nothing(agent):
    for key in "abc":
        reports = ["low", "critical", "low", "high"]
        race(*(lambda r=r, k=key: report(agent, k, level=r, source=r, suspicious=1) for r in reports))
        assert (level(agent, key), agent.sessions.get(key=key).suspicious) == ("critical", 4)


def test_an_admin_resets_a_session_on_the_ledger_and_its_timeline(agent, as_admin):
    report(agent, "s", level="high", source="web", suspicious=3)
    as_admin.post("/sessions/reset/?agent=mailer&session=s", {"seen": "high"})
    assert level(agent) == "clean" and sessions.sources(agent, "s") == []
    assert [(r["by"], r["detail"]) for r in recorded("session.reset")] == [("ada", {"before": "high"})]
    assert [r["type"] for r in page(as_admin).context["records"]] == ["admin", "taint"]
    assert report(agent, "s", level="low", source="web", suspicious=1) == "low"


def test_a_reset_does_not_wipe_an_injection_that_the_admin_has_not_seen(agent, as_admin):
    report(agent, "s", level="critical", source="web")
    response = as_admin.post("/sessions/reset/?agent=mailer&session=s", {"seen": "low"}, follow=True)
    assert "now critical" in response.text and level(agent) == "critical"


def test_auditors_do_not_see_sources(agent, admin, reviewer, auditor):
    report(agent, "s", level="low", source=SOURCE)
    assert ["hunter2" in page(signed_in(user)).text for user in (admin, reviewer, auditor)] == [
        True,
        True,
        False,
    ]


def test_a_reviewer_does_not_see_calls_held_for_other_groups(agent, reviewer, auditor):
    actions.change_user(reviewer, groups=["ops"], by="test")
    decided("read_file")
    for tool, group in ("restart", "ops"), ("pay_salary", "finance"), ("send_mail", None):
        decided(tool, decision="needs_approval", approval={"group": group})
    recorded()
    assert [r["tool"] for r in page(signed_in(reviewer)).context["records"]] == [
        "send_mail",
        "restart",
        "read_file",
    ]
    assert "pay_salary" in page(signed_in(auditor)).text


def test_an_agents_text_stays_visible_text(agent, as_admin):
    nasty = "<i>{{ 7 }}&x=/\u202e"
    report(agent, nasty, level="low", source=nasty)
    decided(nasty, session=nasty)
    recorded()
    listed = as_admin.get("/sessions/").text
    assert urlencode({"session": nasty}).replace("+", "%20") in listed
    for text, times in (listed, 1), (page(as_admin, nasty).text, 3):
        assert text.count("&lt;i&gt;{{ 7 }}&amp;x=/⟨U+202E⟩") == times
        assert "<i>" not in text and "\u202e" not in text


def test_the_list_and_the_timeline_are_paged_without_a_gap(agent, as_admin, django_assert_max_num_queries):
    for number in range(70):
        report(agent, str(number), level="low", source="web")
        decided(str(number))
    recorded()
    with django_assert_max_num_queries(14):
        first = as_admin.get("/sessions/").context
    rest = as_admin.get("/sessions/", {"before": first["older"]}).context
    assert [int(s.key) for s in first["sessions"] + rest["sessions"]] == list(range(70))[::-1]
    first = page(as_admin).context
    rest = page(as_admin, before=first["older"]).context
    assert [int(r["tool"]) for r in first["records"] + rest["records"]] == list(range(70))[::-1]


@pytest.mark.parametrize(
    "filters, keys",
    [
        ({"level": "high"}, ["b"]),
        ({"agent": "mailer"}, ["b", "a"]),
        ({"agent": "x"}, []),
        ({"session": "a"}, ["a"]),
    ],
)
def test_the_list_is_filtered(agent, as_admin, filters, keys):
    report(agent, "a", level="low", source="web")
    report(agent, "b", level="high", source="web")
    assert [s.key for s in as_admin.get("/sessions/", filters).context["sessions"]] == keys


@pytest.mark.parametrize("before", ["x", "-1", "9" * 30, "²"])
def test_a_bad_page_marker_is_refused(agent, as_admin, before):
    assert as_admin.get("/sessions/", {"before": before}).status_code == 400


def test_an_unknown_session_is_not_called_clean(agent, as_admin):
    response = page(as_admin, "never seen")
    assert response.status_code == 404 and "Unknown session" in response.text and "clean" not in response.text


def test_an_owner_with_no_role_reaches_only_their_own_agents_sessions(agent):
    owner = actions.add_user("dev", roles=[], by="test")
    own, client = actions.add_agent("laptop", policy="office", owner=owner, by="test")[0], signed_in(owner)
    for each in agent, own:
        report(each, "s", level="high", source="web")
    assert [row.agent for row in client.get("/sessions/").context["sessions"]] == [own]
    for name, status in ("mailer", 404), ("laptop", 302):
        assert client.post(f"/sessions/reset/?agent={name}&session=s").status_code == status
    assert [row.agent for row in AgentSession.objects.all()] == [agent]
