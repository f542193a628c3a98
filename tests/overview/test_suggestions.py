import re
from html import unescape

import pytest

from approvals.actions import cast_vote
from approvals.models import Approval
from custos.call import Actor, Call
from custos.lifecycle.verdicts import CHANGED
from custos.policy import decide
from custos_site.overview import holds
from decisions.models import ToolDefinition
from policies import drafts, store
from policies.actions import publish
from tests.overview.steps import page

HOLD = "{id: look, when: {tool: pay}, decision: needs_approval}"
SMALL = "{id: look, when: {tool: pay, args.n: {lt: 100}}, decision: needs_approval}"


@pytest.fixture(autouse=True)
def short_habits(monkeypatch):
    monkeypatch.setattr(holds, "HABIT", 2)


def policy(*rules, top=""):
    listed = "".join(f"\n  - {rule}" for rule in rules)
    publish(f"version: 1\nid: office\n{top}\nrules:{listed}\n", by="root")


@pytest.fixture
def habit(bot, sam):
    policy(HOLD)
    for n in range(2):
        cast_vote(bot.ask("pay", n=n).pk, "approve", by=sam)


def suggested(admin):
    return [(agent, habit.tool, habit.rule) for agent, habit in page(admin).context["suggestions"]]


def test_a_suggestion_opens_as_a_draft_and_goes_once_published(habit, admin, auditor, sam, client):
    text = page(admin).text
    assert "Always approved" not in page(auditor).text + page(sam).text
    fields = {name: unescape(value) for name, value in re.findall(r'name="(\w+_\w+)" value="(.*?)"', text)}
    client.force_login(admin)
    opened = client.post(re.search(r'action="(/policies/suggest/.*?)"', text)[1], fields)
    assert opened["Location"] == "/policies/edit/office/?preview"
    draft = drafts.resume("office", by="admin")
    assert decide(draft.policy, Call("pay"), actor=Actor("bot")).decision == "allow"
    assert decide(draft.policy, Call("pay"), actor=Actor("other")).decision == "needs_approval"
    assert decide(store.current("office"), Call("pay"), actor=Actor("bot")).decision == "needs_approval"
    publish(draft.text, by="admin")
    assert suggested(admin) == []


@pytest.mark.parametrize(
    "change",
    [{"quorum": 2}, {"taint": "low"}, {"reason": CHANGED}, {"risk": "critical"}, {"decision": ""}],
    ids=str,
)
def test_only_plain_approvals_are_evidence(habit, admin, change):
    assert suggested(admin) == [("bot", "pay", "look")]
    Approval.objects.update(**change)
    assert suggested(admin) == []


@pytest.mark.parametrize("vote, options", [("deny", {}), ("approve", {"args": {"n": 1}})])
def test_one_denial_or_edit_in_the_month_ends_it(habit, bot, sam, admin, vote, options):
    cast_vote(bot.ask("pay", n=7).pk, vote, by=sam, **options)
    assert suggested(admin) == []


@pytest.mark.parametrize(
    "rules, top",
    [
        ([HOLD[:-1] + ", approval: {quorum: 2}}"], ""),
        ([HOLD[:-1] + ", approval: {not_owner: true}}"], ""),
        ([HOLD], "approval: {quorum: 2}"),
        ([HOLD], "tools: {pay: {risk: critical}}"),
        ([HOLD], "mode: shadow"),
        ([SMALL], ""),
        (
            [SMALL, "{id: x, when: {tool: p*}, decision: needs_approval, approval: {quorum: 2}}"],
            "default: allow",
        ),
        ([SMALL, "{id: x, when: {server: bank}, decision: deny}"], "default: allow"),
        ([SMALL, "{id: x, when: {tool: pay}, decision: transform, set: {args.n: 1}}"], "default: allow"),
        (["{id: look, when: {tool: pay}, decision: allow}"], ""),
        (["{id: other, when: {tool: pay}, decision: needs_approval}"], ""),
    ],
)
def test_no_rule_is_suggested_that_would_lift_anything_else(habit, admin, rules, top):
    policy(*rules, top=top)
    assert suggested(admin) == []


@pytest.mark.parametrize(
    "rules, top",
    [
        (["{id: x, when: {tool: pay, args.n: {gt: 9}}, decision: deny}", HOLD], ""),
        ([HOLD, "{id: x, when: {tool: '*'}, decision: deny}"], ""),
        ([SMALL, "{id: x, when: {actor: other}, decision: deny}"], "default: allow"),
    ],
)
def test_rules_that_it_leaves_alone_do_not_stop_it(habit, admin, rules, top):
    policy(*rules, top=top)
    assert suggested(admin) == [("bot", "pay", "look")]


def test_no_rule_is_suggested_that_would_overtake_an_imported_denial(habit, admin):
    denial = "{id: x, when: {tool: pay, args.n: {gt: 9}}, decision: deny}"
    for rules, expected in (f"{denial}, {HOLD}", []), (HOLD, [("bot", "pay", "look")]):
        publish(f"id: common\nrules: [{rules}]", by="root")
        policy('"@import": common')
        assert suggested(admin) == expected


def test_the_default_can_be_what_holds(habit, admin):
    policy("{id: x, when: {tool: other}, decision: deny}", top="default: needs_approval")
    Approval.objects.update(rule="")
    assert suggested(admin) == [("bot", "pay", "")]


def test_a_tool_whose_definition_has_changed_is_not_suggested(habit, bot, admin):
    ToolDefinition.objects.create(agent=bot.agent, name="pay", accepted_hash="a", offered_hash="b")
    assert suggested(admin) == []
