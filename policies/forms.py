"""The editor's forms."""

import json
import re
from typing import Any

import msgspec
from django import forms
from django.http import QueryDict

from custos.call import TAINTS, Call
from custos.errors import InvalidInput
from custos.policy import starters
from custos.policy.operators import OPERATORS
from custos.protocol import strictjson
from policies.actions import MAX_KEEP_DAYS
from policies.models import MAX_NAME

CONDITIONS = 3
_NUMERIC = ("gt", "gte", "lt", "lte")
_LISTS = ("in", "not_in", "host", "command")
_TYPED = ("eq", "ne", "in", "not_in")
_OPERATORS = [
    (name, operator.phrase) for name, operator in OPERATORS.items() if name not in ("type", "exists")
]
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?", re.ASCII)
_ITEM = re.compile(r'\s*("[^"]*"\s*|[^,]+)')

PERIODS = [(24, "Last 24 hours"), (1, "Last hour"), (7 * 24, "Last 7 days"), (30 * 24, "Last 30 days")]


def _line(
    label: str, example: str = "", *, required: bool = False, most: int = 2000, **more: Any
) -> forms.Field:
    attrs = {"placeholder": example, "autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
    return forms.CharField(
        label=label, required=required, max_length=most, widget=forms.TextInput(attrs), **more
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _scalar(text: str, *, typed: bool) -> Any:
    """In quotes a value is always text; otherwise `5` is a number and `true` a boolean, where that fits."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1]
    return json.loads(text) if typed and (text in ("true", "false") or _NUMBER.fullmatch(text)) else text


class NewPolicyForm(forms.Form):
    name = _line("Id", "support-agent", required=True, most=MAX_NAME)
    starter = forms.ChoiceField(
        label="Start from",
        required=False,
        choices=lambda: [
            ("", "Empty: deny everything"),
            *((name, name.replace("-", " ").capitalize()) for name in starters()),
        ],
    )


class RuleForm(forms.Form):
    decision = forms.ChoiceField(
        choices=[("allow", "Allow"), ("needs_approval", "Hold for approval"), ("deny", "Deny")]
    )
    tools = _line("Tools", "send_email, read_*", required=True)
    agents = _line("Only for these agents", "All agents")
    reason = _line("Reason", "Shown to the agent and the reviewer")
    group = _line("Reviewers' group", "Any reviewer", most=MAX_NAME)
    quorum = forms.IntegerField(
        label="Approvals needed", required=False, min_value=1, max_value=100, initial=1
    )
    rule_id = _line("Rule id", "Made up if empty", most=MAX_NAME)
    before = forms.CharField(required=False, strip=False)

    def __init__(self, data: QueryDict | None = None) -> None:
        super().__init__(data, auto_id="add-%s")
        for number in range(CONDITIONS):
            self.fields[f"argument{number}"] = _line("Argument", "amount")
            self.fields[f"operator{number}"] = forms.ChoiceField(
                label="Test",
                required=False,
                choices=[*_OPERATORS, ("present", "is present"), ("missing", "is missing")],
            )
            self.fields[f"value{number}"] = _line("Value", "1000")

    @property
    def conditions(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}{n}"] for part in ("argument", "operator", "value")] for n in range(CONDITIONS)]

    def rule(self) -> dict[str, Any]:
        """The rule without its id. Raises InvalidInput rather than leave out anything that was typed."""
        data = self.cleaned_data
        when: dict[str, Any] = {}
        for path, field in (("tool", "tools"), ("actor", "agents")):
            names = [_scalar(item, typed=False) for item in _items(data[field])]
            if data[field] and not names:
                raise InvalidInput(f"{self.fields[field].label}: give a name.")
            if names:
                when[path] = names[0] if len(names) == 1 else names
        for argument, operator, value in ([data[field.name] for field in row] for row in self.conditions):
            if argument or value:
                path, condition = _condition(argument, operator, value)
                if path in when:
                    when.setdefault("all_of", []).append({path: condition})
                else:
                    when[path] = condition
        rule = {"when": when, "decision": data["decision"]}
        terms = {key: data[key] for key in ("group", "quorum") if data[key] not in ("", None, 1)}
        if terms and data["decision"] == "needs_approval":
            rule["approval"] = terms
        return rule | ({"reason": data["reason"]} if data["reason"] else {})


def _condition(argument: str, operator: str, value: str) -> tuple[str, dict[str, Any]]:
    if not argument:
        raise InvalidInput(f"Which argument is {value!r} for?")
    path = argument if argument.startswith(("args.", "context.")) else f"args.{argument}"
    if operator in ("present", "missing"):
        return path, {"exists": operator == "present"}
    if not value:
        raise InvalidInput(f"Give a value to test {argument} against.")
    if operator in _NUMERIC and not _NUMBER.fullmatch(value):
        raise InvalidInput(f"Write {value!r} as a plain number, such as 1000 or 0.5.")
    typed = operator in _NUMERIC + _TYPED
    if operator in _LISTS:
        return path, {operator: [_scalar(item, typed=typed) for item in _items(value)]}
    return path, {operator: _scalar(value, typed=typed)}


class TryForm(forms.Form):
    tool = _line("Tool", "send_email", required=True, most=MAX_NAME)
    args = forms.CharField(
        label="Arguments, as JSON",
        required=False,
        widget=forms.Textarea({"rows": 3, "placeholder": '{"to": "ops@example.com"}', "spellcheck": "false"}),
    )
    agent = _line("Agent", "agent", most=MAX_NAME)
    taint = forms.ChoiceField(label="Session taint", required=False, choices=[(one, one) for one in TAINTS])
    more = _line("Other fields of the call, as JSON", '{"server": "mail", "vouched": ["to"]}', most=100_000)

    def __init__(self, data: QueryDict | None = None) -> None:
        super().__init__(data, auto_id="try-%s")

    def call(self) -> Call:
        fields = self._object("more") | {"tool": self.cleaned_data["tool"], "args": self._object("args")}
        try:
            return msgspec.convert(fields, Call)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"Not a call: {error}") from None

    def _object(self, field: str) -> dict[str, Any]:
        try:
            value = strictjson.loads(self.cleaned_data[field].encode() or b"{}")
        except InvalidInput as error:
            raise InvalidInput(f"{self.fields[field].label}: {error}") from None
        if not isinstance(value, dict):
            raise InvalidInput(f"{self.fields[field].label}: expected an object in braces.")
        return value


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
