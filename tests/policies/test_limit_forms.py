"""The forms for references, `after`, limits and sequences lose nothing that they don't show."""

import pytest
from django.http import QueryDict

from custos.call import Actor, Call
from custos.errors import InvalidInput
from custos.policy import decide, load_policy
from custos.policy.document import Document
from policies import adding, forms
from policies.actions import publish
from policies.call_forms import TestForm
from policies.drafts import Edit
from policies.importers import ImportGraph
from policies.limit_form import LimitForm
from policies.rule_form import RuleForm
from tests.policies.conftest import send

pytestmark = pytest.mark.django_db
POLICY = load_policy("id: p")


def data_of(text):
    return Document("", text.encode()).read()


def sent_back(make, **changes):
    """The form as a browser would send it, with these fields changed."""
    data = QueryDict(mutable=True)
    for field in make(None):
        value = changes.get(field.name, field.value())
        if value in (None, "") and field.field.required and hasattr(field.field, "choices"):
            value = field.field.choices[0][0]
        data.setlist(field.name, value if isinstance(value, list) else [str(value or "")])
    forms.valid(form := make(data))
    return form


@pytest.mark.parametrize(
    "when",
    [
        "{args.a: {lte: $context.cap}, args.b: {in: $user.groups}, args.c: $user.id}",
        "{args.a: {in: [$user.id, x]}, args.b: {eq: $HOME}}",
        "{after: {tool: [a, b], same: {args.x: args.y, user.id: user.id, tool: args.t}, within: 1h}}",
        "{not: {after: {tool: a}}, after: {tool: b}}",
        "{after: {tool: a, args.n: {gt: 1}}, not: {args.x: 1}}",
    ],
)
def test_a_rule_comes_back_as_it_was(when):
    rule = data_of(f"{{id: r, when: {when}, decision: allow}}")
    assert sent_back(lambda data: RuleForm(data, rule)).rule("r", POLICY) == rule


def test_a_reference_in_quotes_is_not_taken_for_text():
    rule = data_of("{id: r, when: {args.a: {eq: x}}, decision: allow}")
    with pytest.raises(InvalidInput, match="is a reference"):
        sent_back(lambda data: RuleForm(data, rule), value0='"$user.id"').rule("r", POLICY)


def test_a_suggested_rule_for_a_tool_named_like_a_reference_allows_only_that_name():
    edit = Edit("p", "id: p\nrules: []\n", "")
    policy = adding.add(edit, adding.allowing(edit, "$args.x", "")).policy
    decisions = [
        decide(policy, Call(t, {"x": "wipe"}), actor=Actor("a")).decision for t in ("$args.x", "wipe")
    ]
    assert decisions == ["allow", "deny"]


@pytest.mark.parametrize(
    "more", ["", "by: []", "by: args.to", "by: [actor.id, tool], sum: args.n, over: deny"]
)
def test_a_limit_changes_only_in_what_was_typed(more):
    limit = data_of(f"{{id: l, description: d, when: {{tool: a}}, max: 5, per: session, {more}}}")
    assert sent_back(lambda data: LimitForm(data, limit), max="0").limit("l") == limit | {"max": 0}


def test_a_limit_is_for_each_agent_unless_all_count_together():
    def by(**fields):
        return sent_back(lambda data: LimitForm(data, {}), max="1", per="1h", **fields).limit("l").get("by")

    assert (by(), by(shared="on"), by(by="to")) == (None, [], ["actor", "args.to"])


def test_a_sequence_keeps_its_calls_and_they_follow_the_last_ones_user():
    test = data_of("""
        name: n
        actor: bot
        calls:
          - {call: {tool: a, user: kim, server: s}, times: 2, approved: true, outcome: error, rule: r}
          - {call: {tool: b, args: {n: 1}, user: lee}, wait: 1h, expect: deny, actor: other}
          - {call: {tool: c, user: kim}, wait: 2d, times: 3, expect: allow, limit: ""}
    """)

    def after(**changes):
        return sent_back(lambda data: TestForm(data, POLICY, test), **changes).test()

    assert after() == test
    assert [step["call"]["user"] for step in after(user="max")["calls"]] == ["max", "lee", "max"]
    assert [step["call"]["tool"] for step in after(tool0="")["calls"]] == ["b", "c"]


def test_trying_a_call_says_how_full_a_limit_is_and_leaves_out_its_user(as_admin, office, reviewer):
    text = "id: office\ndefault: allow\nlimits: [{id: l, max: 2, per: 1h, over: needs_approval}]"
    said = send(as_admin, "try", text, tool="a", tool0="a", times0="2", user="RUI@example.com").text
    assert "2 of 2 used in the last 1h" in said and "Nobody could approve it" in said
    assert "be tried" in send(as_admin, "try", text, tool="a", tool0="a", wait0="soon").text


def test_an_import_with_references_knows_its_importers():
    text = "id: own\nrules: [{id: own, when: {args.to: $user.id}, decision: allow}]\n"
    publish(text, by="test")
    publish('id: sales\nrules: ["@import": own]\n', by="test")
    assert ImportGraph().importers("own") == ["sales"]
    publish(text + "#", by="test", with_importers=True)
    assert ImportGraph().outdated == {}
