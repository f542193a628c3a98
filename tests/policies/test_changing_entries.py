"""Moving, changing and removing rules and tests without typing YAML."""

import html
import json
import re

import pytest
from django.http import QueryDict

from custos.errors import InvalidInput
from custos.policy import starters
from policies import entries, forms
from policies.call_forms import TestForm
from policies.drafts import Edit
from policies.rule_form import RuleForm
from tests.policies.conftest import OFFICE, send
from tests.policies.test_adding_rules import LAYOUTS, ids


def as_posted(form, **changes):
    """What a browser sends for an untouched form, with some fields changed."""
    data = QueryDict(mutable=True)
    for name, value in ({field.name: field.value() for field in form} | changes).items():
        data.setlist(name, value if isinstance(value, list) else ["" if value is None else str(value)])
    return data


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rules_are_moved_changed_and_removed_in_any_layout(layout):
    edit = Edit("p", LAYOUTS[layout], "")
    moved = entries.move(edit, "rules", 0, 1)
    assert ids(moved) == ["b", "a"]
    for index, left in enumerate("ba"):
        rest = entries.remove(edit, "rules", index)
        assert (ids(rest), ids(entries.remove(rest, "rules", 0))) == ([left], [])
        rule = {"id": "c", "when": {"tool": "é"}, "decision": "needs_approval"}
        changed = entries.change(edit, "rules", index, rule)
        assert entries.written(changed, "rules")[index] == rule
        if "json" in layout:
            assert rule in json.loads(changed.text)["rules"]


def test_comments_move_with_their_rule_and_outlive_a_change():
    edit = Edit("office", OFFICE, "")
    assert (
        "needs_approval\n\n  # Reading is harmless.\n  - id: reading"
        in entries.move(edit, "rules", 0, 1).text
    )
    rule = entries.written(edit, "rules")[2] | {"decision": "deny"}
    assert entries.change(edit, "rules", 2, rule).text == OFFICE.removesuffix("allow\n") + "deny\n"


@pytest.mark.parametrize("name", starters())
def test_every_entry_of_a_starter_can_be_moved_removed_and_saved_unchanged(db, name):
    edit = Edit(name, starters()[name], "")
    rules = entries.written(edit, "rules")
    for index, rule in enumerate(rules):
        assert ids(entries.move(edit, "rules", index, 0))[0] == rule["id"]
        assert rule["id"] not in ids(entries.remove(edit, "rules", index))
        form = RuleForm(as_posted(RuleForm(None, rule)), rule)
        forms.valid(form)
        assert entries.change(edit, "rules", index, form.rule(rule["id"], edit.policy)).text == edit.text
    for test in entries.written(edit, "tests"):
        form = TestForm(as_posted(TestForm(None, edit.policy, test)), edit.policy, test)
        forms.valid(form)
        assert form.test() == test


def test_a_change_keeps_what_the_form_has_no_field_for(db):
    rule = {
        "id": "r",
        "description": "why",
        "when": {"tool": "pay", "args.n": {"gt": 1}, "args.a": {"eq": [1]}, "not": {"args.b": "5"}},
        "decision": "needs_approval",
        "approval": {"timeout": "5m"},
    }
    policy, blank = Edit("p", "id: p", "").policy, RuleForm(None, rule)

    def saved(**changes):
        form = RuleForm(as_posted(blank, **changes), rule)
        forms.valid(form)
        return form.rule("r", policy)

    when = rule["when"] | {"args.n": {"gt": 2}}
    assert saved(value0="2", quorum=2) == rule | {"when": when, "approval": {"timeout": "5m", "quorum": 2}}
    assert list(saved(kept=["not"])["when"]) == ["tool", "not", "args.n"]
    assert "approval" not in saved(decision="deny")


def test_a_click_on_a_stale_row_changes_nothing(as_admin, office):
    tested = OFFICE + "tests:\n  - {call: {tool: a}, expect: deny}\n  - {call: {tool: b}, expect: deny}\n"
    policy = Edit("office", tested, "").policy
    key = entries.test_key(0, policy.tests[0])
    answer = send(as_admin, "entry", tested, do=f"remove tests {key}").text
    shorter = html.unescape(re.search(r'data-text="([^"]*)"', answer)[1])
    assert "no longer has this test" in send(as_admin, "entry", shorter, do=f"remove tests {key}").text
    with pytest.raises(InvalidInput, match="duplicate rule id"):
        entries.change(Edit("office", OFFICE, ""), "rules", 0, {"id": "payments", "decision": "deny"})
