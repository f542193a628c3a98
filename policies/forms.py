"""The editor's forms."""

import json
import re
from typing import Any

import msgspec
from django import forms
from django.http import QueryDict

from custos.call import TAINTS, Call
from custos.errors import InvalidInput
from custos.policy import Policy, starters
from custos.protocol import strictjson
from policies.actions import MAX_KEEP_DAYS
from policies.models import MAX_NAME

DECISION_WORDS = {"allow": "Allow", "needs_approval": "Hold for approval", "deny": "Deny"}
PERIODS = [(24, "Last 24 hours"), (1, "Last hour"), (7 * 24, "Last 7 days"), (30 * 24, "Last 30 days")]


def line(
    label: str, example: str = "", *, required: bool = False, most: int = 2000, **more: Any
) -> forms.Field:
    attrs = {"placeholder": example, "autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
    return forms.CharField(
        label=label, required=required, max_length=most, widget=forms.TextInput(attrs), **more
    )


class NewPolicyForm(forms.Form):
    name = line("Id", "support-agent", required=True, most=MAX_NAME)
    starter = forms.ChoiceField(
        label="Start from",
        required=False,
        choices=lambda: [
            ("", "Empty: deny everything"),
            *((name, name.replace("-", " ").capitalize()) for name in starters()),
        ],
    )


class TryForm(forms.Form):
    tool = line("Tool", "send_email", required=True, most=MAX_NAME)
    args = forms.CharField(
        label="Arguments, as JSON",
        required=False,
        widget=forms.Textarea({"rows": 3, "placeholder": '{"to": "ops@example.com"}', "spellcheck": "false"}),
    )
    agent = line("Agent", "agent", most=MAX_NAME)
    taint = forms.ChoiceField(label="Session taint", required=False, choices=[(one, one) for one in TAINTS])
    more = line("Other fields of the call, as JSON", '{"server": "mail", "vouched": ["to"]}', most=100_000)

    def call(self) -> Call:
        try:
            return msgspec.convert(self._written_call(), Call)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"An agent could not send this call: {error}.") from None

    def _written_call(self) -> dict[str, Any]:
        args = self._object("args")
        own = {"tool": self.cleaned_data["tool"]} | ({"args": args} if args else {})
        return own | {
            key: value for key, value in self._object("more").items() if key not in ("tool", "args")
        }

    def _object(self, field: str) -> dict[str, Any]:
        subject = "The arguments" if field == "args" else "The call’s other fields"
        example = self.fields[field].widget.attrs["placeholder"]
        try:
            value = strictjson.loads(self.cleaned_data[field].encode() or b"{}")
        except InvalidInput as error:
            if error.code != "invalid_json":
                raise InvalidInput(f"{subject} can’t be used: {error}.") from None
            where = re.search(r"line (\d+),? column (\d+)", str(error))
            at = f" at line {where[1]}, column {where[2]}" if where else ""
            advice = f"Put names and text in straight double quotes, as in `{example}`."
            raise InvalidInput(f"{subject} are not valid JSON{at}. {advice}") from None
        if not isinstance(value, dict):
            raise InvalidInput(f"{subject} must be an object in braces, such as `{example}`.")
        return value


class TestForm(TryForm):
    """Adds or changes an entry of `tests:`. `original` is that entry as it is written."""

    __test__ = False  # not one for pytest

    test_name = line("Name", "What this test shows")
    expect = forms.ChoiceField(label="Expected decision", choices=list(DECISION_WORDS.items()))
    rule = forms.ChoiceField(label="Decided by", required=False)

    def __init__(self, data: QueryDict | None, policy: Policy, original: dict[str, Any]) -> None:
        self.original = original
        more = dict(original.get("call", {}))
        tool, args, actor = more.pop("tool", ""), more.pop("args", None), original.get("actor", "")
        initial = {
            "test_name": original.get("name"),
            "tool": tool,
            "args": json.dumps(args, ensure_ascii=False) if args else "",
            "more": json.dumps(more, ensure_ascii=False) if more else "",
            "agent": actor["id"] if isinstance(actor, dict) else actor,
            "taint": original.get("taint"),
            "expect": original.get("expect"),
            "rule": f"={original['rule']}" if "rule" in original else "",
        }
        super().__init__(data, auto_id="test-%s", initial=initial)
        # A rule's id follows `=`, since the default's id is empty, and so is the choice of any rule.
        ids = dict.fromkeys((*(rule.id for rule in policy.rules), original.get("rule", ""), ""))
        choices = [("", "Any rule"), *((f"={name}", name or "The default") for name in ids)]
        self.fields["rule"].choices = choices  # type: ignore[attr-defined]

    def test(self) -> dict[str, Any]:
        data, actor = self.cleaned_data, self.original.get("actor")
        test = {
            "name": data["test_name"],
            "call": self._written_call(),
            "actor": actor | {"id": data["agent"] or "agent"} if isinstance(actor, dict) else data["agent"],
            "taint": "" if data["taint"] == "clean" else data["taint"],
            "expect": data["expect"],
        }
        rule = {"rule": data["rule"][1:]} if data["rule"] else {}
        return {key: value for key, value in test.items() if value} | rule


class PreviewForm(forms.Form):
    hours = forms.TypedChoiceField(label="Period", choices=PERIODS, coerce=int)


class InputLogForm(forms.Form):
    days = forms.IntegerField(label="Days to keep each call", min_value=1, max_value=MAX_KEEP_DAYS)


def valid(form: forms.Form) -> dict[str, Any]:
    """The form's cleaned data, or InvalidInput that names the first bad field."""
    for field in form:
        if field.errors:
            raise InvalidInput(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data
