"""The form that adds or changes a rule. What it has no field for stays as it is written."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict

from accounts.models import ReviewGroup
from custos.errors import InvalidInput
from custos.policy import Policy
from custos.policy.conditions import WHEN
from custos.policy.describing import describe_condition
from custos.policy.format import ONLY_WITH
from custos.policy.operators import OPERATORS
from policies import adding
from policies.forms import DECISION_WORDS, line
from policies.models import MAX_NAME
from policies.splicing import is_same

CONDITIONS = 5
#: The value of `place` that leaves the choice to the editor, or leaves a rule where it is.
AUTOMATIC = ""
MOST_PLACES = 200

_PARTS = ("argument", "operator", "value")
_NAMES = {"tool": "tools", "actor": "agents"}
_NUMERIC = ("gt", "gte", "lt", "lte")
_LISTS = ("in", "not_in", "host", "command")
_TYPED = ("eq", "ne", "in", "not_in")
_OPERATORS = {name: op.phrase for name, op in OPERATORS.items() if name not in ("type", "exists")}
_OPERATORS |= {"is": "matches (* is a wildcard)", "present": "is present", "missing": "is missing"}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?", re.ASCII)
_ITEM = re.compile(r'\s*("[^"]*"\s*|[^,]+)')


def place_choices(policy: Policy | None, skipping: str | None = None) -> list[tuple[str, str]]:
    """Return the places for a new rule, or for the rule whose id is `skipping`."""
    ids = list(adding.places(policy))[:MOST_PLACES] if policy and adding.takes_rules(policy) else []
    return [
        (AUTOMATIC, "Where it takes effect" if skipping is None else "Where it is"),
        *((f"before {name}", f"Before {name}") for name in ids if name != skipping),
        ("last", "After all rules"),
    ]


class RuleForm(forms.Form):
    """`original` is the rule that is being changed, as it is written."""

    decision = forms.ChoiceField()
    tools = line("Tools", "send_email, read_*", required=True)
    agents = line("Only for these agents", "All agents")
    reason = line("Reason", "Shown to the agent and the reviewer")
    by = forms.ChoiceField(
        label="Who decides",
        required=False,
        choices=[("", "As the policy says"), ("reviewer", "Reviewers"), ("user", "The call’s user")],
    )
    group = forms.ChoiceField(label="Reviewers’ group", required=False)
    quorum = forms.IntegerField(
        label="Approvals needed",
        required=False,
        min_value=1,
        max_value=100,
        widget=forms.NumberInput({"placeholder": "1"}),
    )
    rule_id = line("Rule id", "Made up if empty", most=MAX_NAME)
    place = forms.CharField(required=False, strip=False)
    kept = forms.MultipleChoiceField(label="And when", required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, data: QueryDict | None = None, original: dict[str, Any] | None = None) -> None:
        self.original = original or {}
        initial, self._unshown = _initial(self.original)
        super().__init__(data, auto_id="change-%s" if original else "add-%s", initial=initial)
        groups = {*ReviewGroup.objects.values_list("name", flat=True), initial.get("group") or ""} - {""}
        decision = self.original.get("decision", "allow")
        choices = {
            "decision": (
                DECISION_WORDS | {decision: DECISION_WORDS.get(decision, decision.capitalize())}
            ).items(),
            "group": [("", "No particular group"), *((name, name) for name in sorted(groups))],
            "kept": [
                (key, describe_condition(WHEN.read({key: part}))) for key, part in self._unshown.items()
            ],
        }
        for name, listed in choices.items():
            self.fields[name].choices = list(listed)  # type: ignore[attr-defined]
        if original:
            self.fields["tools"] = line("Tools", "Any tool")
            self.fields["rule_id"] = line("Rule id", required=True, most=MAX_NAME)
        for number in range(CONDITIONS):
            self.fields[f"argument{number}"] = line("Argument", "amount")
            self.fields[f"operator{number}"] = forms.ChoiceField(
                label="Test", required=False, choices=list(_OPERATORS.items())
            )
            self.fields[f"value{number}"] = line("Value", "1000")

    @property
    def conditions(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}{n}"] for part in _PARTS] for n in range(CONDITIONS)]

    def rule(self, rule_id: str, policy: Policy) -> dict[str, Any]:
        """Return the rule for `policy`. Raises InvalidInput rather than leave out anything that was typed."""
        data = self.cleaned_data
        decision = data["decision"]
        rule = {"id": rule_id, **self.original} | {"id": rule_id, "when": self._when(), "decision": decision}
        if decision == "needs_approval":
            rule["approval"] = self._terms(policy)
        if self.changed("reason"):
            rule["reason"] = data["reason"]
        return {
            key: value
            for key, value in rule.items()
            if value not in ("", {}) and decision in ONLY_WITH.get(key, (decision,))
        }

    def changed(self, name: str) -> bool:
        """A browser drops the line breaks of a one-line field, which is no change."""
        return bool(self.cleaned_data[name] != re.sub("[\r\n]", "", self.initial.get(name, "")).strip())

    def _when(self) -> dict[str, Any]:
        data = self.cleaned_data
        entries: list[tuple[str, Any]] = []
        for path, field in _NAMES.items():
            if data[field]:
                entries.append((path, _names(data[field], str(self.fields[field].label))))
        entries += [(key, self._unshown[key]) for key in data["kept"]]
        for argument, operator, value in ([data[field.name] for field in row] for row in self.conditions):
            if argument or value:
                entries.append(_condition(argument, operator, value))
        when: dict[str, Any] = {}
        for path, condition in entries:
            earlier = when.get(path)
            if earlier is None:
                when[path] = condition
            elif type(earlier) is type(condition) is dict and earlier.keys().isdisjoint(condition):
                when[path] = earlier | condition
            else:
                when["all_of"] = [*when.get("all_of", ()), {path: condition}]
        return when

    def _terms(self, policy: Policy) -> dict[str, Any]:
        data, written = self.cleaned_data, self.original.get("approval", {})
        terms = written | {key: data[key] for key in ("by", "group", "quorum")}
        if policy.approval.by == "user" and not data["by"] and (data["group"] or (data["quorum"] or 1) > 1):
            terms["by"] = "reviewer"
        if (terms["by"] or policy.approval.by) != "user":
            terms.pop("lasts", None)
        elif written.get("by") != "user":  # the form has no field to take these away with
            terms = {key: value for key, value in terms.items() if key not in ("not_owner", "escalate")}
        return {key: value for key, value in terms.items() if value not in ("", None)}


def _initial(rule: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields' values for a rule, and the entries of its `when` that no field can hold."""
    initial = {key: rule[key] for key in ("decision", "reason") if key in rule} | {"rule_id": rule.get("id")}
    initial |= {key: rule.get("approval", {}).get(key) for key in ("by", "group", "quorum")}
    rows: list[tuple[str, str, str]] = []
    unshown = {}
    for path, condition in rule.get("when", {}).items():
        # A field holds a condition only if reading the field gives exactly that condition back.
        with suppress(InvalidInput):
            if path in _NAMES and is_same(_names(text := _as_typed(condition, is_list=True), ""), condition):
                initial[_NAMES[path]] = text
                continue
            own = list(_rows(path, condition))
            if own and len(rows) + len(own) <= CONDITIONS:
                rows += own
                continue
        unshown[path] = condition
    for number, row in enumerate(rows):
        initial |= {f"{part}{number}": value for part, value in zip(_PARTS, row, strict=True)}
    return initial | {"kept": list(unshown)}, unshown


def _rows(path: str, condition: Any) -> Iterator[tuple[str, str, str]]:
    argument = path.removeprefix("args.")
    for operator, operand in condition.items() if isinstance(condition, dict) else [("is", condition)]:
        expected = (path, operand if operator == "is" else {operator: operand})
        if operator == "exists":
            row = (argument, "present" if operand else "missing", "")
        else:
            row = (argument, operator, _as_typed(operand, is_list=operator in (*_LISTS, "is")))
        if row[1] not in _OPERATORS or not is_same(_condition(*row), expected):
            raise InvalidInput("no row can hold this")
        yield row


def _as_typed(value: Any, *, is_list: bool) -> str:
    if is_list and isinstance(value, list):
        return ", ".join(_as_typed(item, is_list=True) for item in value)
    if not isinstance(value, str):
        return json.dumps(value)
    if not value.isprintable() or len(value) > 1000:
        raise InvalidInput("no field can hold this")
    is_bare = value and _scalar(value.strip(), typed=True) == value and not (is_list and "," in value)
    return value if is_bare else f'"{value}"'


def _items(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _names(text: str, label: str, *, typed: bool = False) -> Any:
    names = [_scalar(item, typed=typed) for item in _items(text)]
    if not names:
        raise InvalidInput(f"{label}: give a name.")
    return names[0] if len(names) == 1 else names


def _scalar(text: str, *, typed: bool) -> Any:
    """In quotes a value is always text; otherwise `5` is a number and `true` a boolean, where that fits."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1]
    return json.loads(text) if typed and (text in ("true", "false") or _NUMBER.fullmatch(text)) else text


def _condition(argument: str, operator: str, value: str) -> tuple[str, Any]:
    if not argument:
        raise InvalidInput(f"Which argument is {value!r} for?")
    path = argument if argument.startswith(("args.", "context.", "user.")) else f"args.{argument}"
    if operator in ("present", "missing"):
        return path, {"exists": operator == "present"}
    if not value:
        raise InvalidInput(f"Give a value to test {argument} against.")
    if operator in _NUMERIC and not _NUMBER.fullmatch(value):
        raise InvalidInput(f"Write {value!r} as a plain number, such as 1000 or 0.5.")
    if operator == "is":
        return path, _names(value, argument, typed=True)
    typed = operator in _NUMERIC + _TYPED
    if operator in _LISTS:
        return path, {operator: [_scalar(item, typed=typed) for item in _items(value)]}
    return path, {operator: _scalar(value, typed=typed)}
