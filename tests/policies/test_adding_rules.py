"""The form that adds a rule, and rules suggested from elsewhere."""

import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accounts.models import ReviewGroup
from custos.call import Actor, Call
from custos.errors import InvalidInput
from custos.policy import decide, describe, load_policy, starters
from policies import adding, drafts, store
from policies.actions import publish
from policies.drafts import Edit
from tests.policies.conftest import OFFICE, send

NEW = {"id": "new", "when": {"tool": "x"}, "decision": "deny"}
TWO = [{"id": "a", "decision": "allow", "reason": "😀"}, {"id": "b", "decision": "deny"}]
LAYOUTS = {
    "flush": "id: p\nrules:\n- id: a\n  decision: allow\n- id: b\n  decision: deny\ntests: []\n",
    "deep": "id: p\nrules:   # é\n      -   id: a\n          decision: allow\n"
    "      -\n        id: b\n        decision: deny",
    "flow": "id: p\nrules: [{id: a, decision: allow}, {id: b, decision: deny},]  # 日本語\n",
    "block text": "id: p # 日本語 😀\nrules:\n  - id: a\n    decision: allow\n    reason: |\n"
    "      one\n      # two\n\n"
    "  - id: b\n    decision: deny\n    reason: >\n      last\n\ndefault: deny\n",
    "alias": "id: p\nrules:\n  - id: a\n    when: &w {tool: t}\n    decision: allow\n"
    "  - id: b\n    decision: deny\n    when: *w\n",
    "json": json.dumps({"id": "p", "rules": TWO}),
    "json with tabs": json.dumps({"id": "p", "rules": TWO}, indent="\t"),
}


def ids(edit):
    return [rule.id for rule in edit.policy.rules]


def is_one_insertion(old, new):
    shared = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    return new.rstrip().endswith(old[shared:].rstrip())


def added_by_form(client, text=OFFICE, **fields):
    answer = send(
        client, "add-rule", text, **{"decision": "deny", "tools": "pay", "place": "last", **fields}
    ).text
    found = re.search(r'data-text="([^"]*)"', answer)
    return load_policy(html.unescape(found[1])) if found else html.unescape(answer)


def test_comments_stay_with_their_rules():
    added = adding.add(Edit("office", OFFICE, ""), NEW, before="reading")
    assert added.text == OFFICE.replace(
        "rules:\n", "rules:\n  - id: new\n    when: {tool: x}\n    decision: deny\n"
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("before", "order"), [("a", "new a b"), ("b", "a new b"), ("", "a b new")])
def test_a_rule_goes_where_it_was_asked_for_in_any_layout(layout, before, order):
    added = adding.add(Edit("p", LAYOUTS[layout], ""), NEW, before=before)
    assert ids(added) == order.split()
    assert is_one_insertion(LAYOUTS[layout], added.text)
    if "json" in layout:
        assert NEW in json.loads(added.text)["rules"]


@pytest.mark.parametrize(
    "text", ["id: p", "id: p\nrules: []  # none\nmode: enforce\n", '{"id": "p"}', '{"id": "p", "rules": []}']
)
def test_the_first_rule_can_be_added(text):
    added = adding.add(Edit("p", text, ""), NEW)
    assert ids(added) == ["new"]
    assert ("# none" in text) == ("# none" in added.text)


@pytest.mark.parametrize("name", starters())
def test_a_rule_fits_at_every_place_of_a_starter(name):
    edit = Edit(name, starters()[name], "")
    for position, before in enumerate([*ids(edit), ""]):
        added = adding.add(edit, NEW, before=before)
        assert ids(added).index("new") == position
        assert is_one_insertion(edit.text, added.text)


def test_ahead_of_an_imported_rule_is_ahead_of_its_import(db):
    publish("id: common\nrules: [{id: shared, decision: deny}]", by="test")
    edit = Edit("p", 'id: p\nrules:\n  - {id: a, decision: allow}\n  - "@import": common\n', "")
    assert ids(adding.add(edit, NEW, before="shared")) == ["a", "new", "shared"]


IMPORTING = 'id: p\nrules:\n  - "@import": one\n  - "@import": none\n  - "@import": two\n'


@pytest.fixture
def imported(db):
    publish("id: inner\nrules: [{id: a, decision: deny}]", by="test")
    publish('id: one\nrules: [{"@import": inner}, {id: b, decision: deny}]', by="test")
    publish("id: none\nrules: []", by="test")
    publish("id: two\nrules: [{id: c, decision: deny}, {id: d, decision: deny}]", by="test")


def test_a_new_rule_overtakes_no_imported_rule_but_the_one_named(imported):
    edit = Edit("p", IMPORTING, "")
    assert ids(adding.add(edit, NEW, before="a")) == ["new", "a", "b", "c", "d"]
    assert ids(adding.add(edit, NEW, before="c")) == ["a", "b", "new", "c", "d"]
    for inside in "bd":
        with pytest.raises(InvalidInput, match="inside an import"):
            adding.add(edit, NEW, before=inside)


def test_the_form_offers_only_places_that_exist(imported, as_admin):
    text = send(as_admin, "check", IMPORTING, name="p").text
    assert [name for name in "abcd" if f">Before {name}<" in text] == ["a", "c"]


def test_cascade_policies_are_edited_as_text():
    with pytest.raises(InvalidInput, match="own format"):
        adding.add(Edit("p", "name: p\nrules:\n  - {field: name, op: eq, value: x}\n", ""), NEW)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text(
        st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("*?[:#,'\" \n"), min_size=1
    )
)
def test_a_suggested_rule_allows_exactly_the_tool_that_an_agent_named(tool):
    edit = Edit("p", "id: p\nrules: []\n", "")
    policy = adding.add(edit, adding.allowing(edit, tool, "mailer")).policy
    assert decide(policy, Call(tool), actor=Actor("mailer")).decision == "allow"
    assert decide(policy, Call(tool + "x"), actor=Actor("mailer")).decision == "deny"
    assert decide(policy, Call(tool), actor=Actor("other")).decision == "deny"


def test_a_suggestion_opens_a_draft_with_its_preview_and_publishes_nothing(as_admin, call, office):
    fields = {"suggest_tool": "pay", "suggest_agent": "mailer", "before_rule": "large-payments"}
    assert as_admin.post("/policies/suggest/", fields).url == "/policies/edit/office/?preview"
    assert ids(drafts.resume("office", by="ada"))[:3] == ["reading", "allow-pay-for-mailer", "large-payments"]
    assert store.current_hash("office") == office.hash
    assert "already in your draft" in as_admin.post("/policies/suggest/", fields, follow=True).text
    assert len(ids(drafts.resume("office", by="ada"))) == 4


@pytest.mark.parametrize(
    ("operator", "value", "meaning"),
    [
        ("gt", "1000.5", "is more than 1000.5"),
        ("eq", "5", "equals 5"),
        ("eq", '"5"', 'equals "5"'),
        ("eq", "007", 'equals "007"'),
        ("eq", "NO", 'equals "NO"'),
        ("prefix", "12", 'starts with "12"'),
        ("in", 'a, "b, c", 3', 'is one of ["a", "b, c", 3]'),
        ("regex", r"^\d{2,3}$", r'matches the regex "^\\d{2,3}$"'),
        ("missing", "", "is missing"),
    ],
)
def test_the_form_writes_what_was_typed(as_admin, office, operator, value, meaning):
    policy = added_by_form(as_admin, argument0="x", operator0=operator, value0=value)
    assert describe(policy.rules[-1]) == f'tool is "pay" and args.x {meaning}'


def test_two_conditions_on_one_argument_both_hold(as_admin, office):
    ReviewGroup.objects.create(name="finance")
    low, high = (
        {"argument0": "n", "operator0": "gt", "value0": "1"},
        {"argument2": "n", "operator2": "gt", "value2": "2"},
    )
    rule = added_by_form(as_admin, decision="needs_approval", group="finance", quorum=2, **low, **high).rules[
        -1
    ]
    assert "more than 1" in describe(rule)
    assert "more than 2" in describe(rule)
    assert (rule.id, rule.approval.group, rule.approval.quorum) == ("hold-pay", "finance", 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"argument0": "n", "operator0": "gt", "value0": "1,000"}, "plain number"),
        ({"operator0": "eq", "value0": "x"}, "Which argument"),
        ({"argument0": "n", "operator0": "regex", "value0": "("}, "regex"),
        ({"decision": "needs_approval", "group": "finanse"}, "not one of the available"),
        ({"tools": " , "}, "give a name"),
        ({"rule_id": "reading"}, "duplicate rule id"),
        ({"place": "before gone"}, "no rule 'gone'"),
        ({"text": "rules: ["}, "Fix the errors"),
    ],
)
def test_the_form_refuses_rather_than_write_a_wider_rule(as_admin, office, fields, cause):
    assert cause in added_by_form(as_admin, **fields)


GUARDED = """id: office
rules:
  - {id: never-abroad, when: {tool: pay, args.abroad: true}, decision: deny}
  - {id: reading, when: {tool: read_*}, decision: allow}
  - {id: large, when: {tool: pay, args.amount: {gt: 1000}}, decision: needs_approval}
  - {id: rest, decision: deny}
"""


@pytest.mark.parametrize(
    ("decision", "tools", "ahead_of"),
    [
        ("needs_approval", "pay", "large"),
        ("allow", "pay", "large"),
        ("deny", "read_mail", "reading"),
        ("needs_approval", "list_*", "rest"),
    ],
)
def test_the_proposed_place_takes_effect_and_hides_no_narrower_denial(
    as_admin, office, decision, tools, ahead_of
):
    order = [
        rule.id
        for rule in added_by_form(
            as_admin, GUARDED, decision=decision, tools=tools, rule_id="new", place=""
        ).rules
    ]
    assert order[order.index("new") + 1] == ahead_of
