import pytest

from approvals import editing
from approvals.actions import cast_vote
from approvals.models import Approval
from custos.errors import Conflict, Forbidden, InvalidInput, NotFound
from tests.approvals.office import events, status_of


def test_the_agent_runs_the_edit_and_both_hashes_are_recorded(bot, ana):
    held = bot.ask("pay", amount=900)
    edited = cast_vote(held.pk, "approve", by=ana, args={"amount": 90})
    released = bot.claim(held)
    assert (released.tool, released.args, released.edited) == ("pay", {"amount": 90}, True)
    edit, vote, claim = events(type="approval")
    assert (edit["action"], edit["previous_args_hash"]) == ("edit", held.args_hash)
    assert {each["args_hash"] for each in (edit, vote, claim)} == {edited.hash_of(b'{"amount":90}')}


def test_an_edit_that_changes_nothing_is_a_plain_vote(bot, ana, ben):
    held = bot.ask("pay", amount=5000)
    cast_vote(held.pk, "approve", by=ana)
    cast_vote(held.pk, "approve", by=ben, args={"amount": 5000.0})
    assert not bot.claim(held).edited


@pytest.mark.parametrize(
    ("tool", "args", "edit", "why"),
    [
        ("pay", {"amount": 5}, {"amount": 200000}, "far too much"),
        ("pay", {"amount": 5}, {"amount": "200000"}, "could not judge"),
        ("delete", {"path": "a"}, {"path": "keys"}, "keep-keys"),
        ("search", {"limit": 5}, {"limit": 500}, "would rewrite"),
    ],
)
def test_an_edit_that_the_policy_would_not_run_changes_nothing(bot, ana, tool, args, edit, why):
    held = bot.ask(tool, **args)
    with pytest.raises(Forbidden, match=why):
        cast_vote(held.pk, "approve", by=ana, args=edit)
    assert events(type="approval") == []
    assert bot.claim(cast_vote(held.pk, "approve", by=ana)).args == args


def test_an_edit_into_a_stricter_rule_takes_on_its_terms(bot, sam, ana, ben):
    held = bot.ask("pay", amount=5)
    edited = cast_vote(held.pk, "approve", by=sam, args={"amount": 5000})
    assert (edited.status, edited.rule, edited.standing_votes) == ("pending", "large", [])
    with pytest.raises(NotFound):
        cast_vote(held.pk, "deny", by=sam)
    assert cast_vote(held.pk, "approve", by=ana, args_hash=edited.args_hash).status == "pending"
    cast_vote(held.pk, "approve", by=ben, args_hash=edited.args_hash)
    assert bot.claim(held).args == {"amount": 5000}


def test_an_edit_voids_earlier_votes_and_keeps_the_quorum(bot, ana, ben):
    held = bot.ask("pay", amount=5000)
    cast_vote(held.pk, "approve", by=ana)
    edited = cast_vote(held.pk, "approve", by=ben, args={"amount": 5})
    assert (edited.status, edited.quorum, edited.group) == ("pending", 2, "finance")
    for stale in ({"args_hash": held.args_hash}, {}, {"args_hash": held.args_hash, "args": {"amount": 6}}):
        with pytest.raises(Conflict, match="edited"):
            cast_vote(held.pk, "approve", by=ana, **stale)
    cast_vote(held.pk, "approve", by=ana, args_hash=edited.args_hash)
    assert status_of(held) == ("approved", "approved with edited arguments")


def test_only_an_approval_edits(bot, ana):
    with pytest.raises(InvalidInput):
        cast_vote(bot.ask("pay", amount=5).pk, "deny", by=ana, args={})
    assert Approval.objects.get().status == "pending"


def form_for(args, whole=False):
    inputs = editing.inputs(args, whole=whole)
    form = {"editing": str(len(inputs))}
    for each in inputs:
        form |= {each.name: each.text, f"{each.name}-key": each.key}
        form |= {f"{each.name}-is-json": ""} if each.is_json else {}
    return form


@pytest.mark.parametrize("whole", [False, True])
def test_an_untouched_form_gives_back_the_same_arguments(whole):
    args = {
        "a": "\nline\n",
        "crlf": "x\r\ny",
        "bidi": "\u202e\x7f\U000e0041",
        "n": 2**70,
        "": [None, 1.5],
        "json": "5",
    }
    form = {name: text.replace("\n", "\r\n") for name, text in form_for(args, whole).items()}
    assert all(text.isascii() for text in form.values())
    assert repr(editing.parse(form)) == repr(args)


@pytest.mark.parametrize(
    ("form", "why"),
    [
        (
            {"arg-0": "1,000", "arg-1": ""},
            "amount can't be read as JSON .at line 1 column 2.. Write a number as",
        ),
        ({"arg-0": "1", "arg-1": "\0"}, "NUL"),
        ({"editing": "3"}, "is missing"),
        ({"json": "[]"}, "JSON object"),
        ({"json": '{"a": 1, "a": 2}'}, "duplicate key"),
    ],
)
def test_a_mistake_in_the_form_is_named(form, why):
    with pytest.raises(InvalidInput, match=why):
        editing.parse(form_for({"amount": 5, "note": "hi"}) | form)
