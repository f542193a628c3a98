"""The fields for the `when` of a rule or a limit. What they can't hold stays as it is written."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict

from custos.errors import InvalidInput
from custos.policy.conditions import WHEN
from custos.policy.describing import describe_condition
from custos.policy.operators import OPERATORS
from custos.policy.references import texts_in
from policies.forms import ARGUMENT_NAMES, TOOL_NAMES, line
from policies.splicing import is_same

CONDITIONS = 5

_PARTS = ("argument", "operator", "value")
_NAMES = {"tool": "tools", "actor": "agents"}
_ROOTS = ("args.", "context.", "user.", "actor.", "server.", "$")
_NUMERIC = ("gt", "gte", "lt", "lte")
_LISTS = ("in", "not_in", "host", "command")
_TYPED = ("eq", "ne", "in", "not_in")
_OPERATORS = {name: op.phrase for name, op in OPERATORS.items() if name not in ("type", "exists")}
_OPERATORS |= {"is": "matches (* is a wildcard)", "present": "is present", "missing": "is missing"}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?", re.ASCII)
_ITEM = re.compile(r'\s*("[^"]*"\s*|[^,]+)')


class ConditionForm(forms.Form):
    """`original` is the entry that is being changed, as written. `initial` fills a subclass's fields."""

    tools = line("Tools", "Any tool", offers=TOOL_NAMES)
    agents = line("Only for these agents", "All agents")
    after = forms.ChoiceField(
        label="Earlier in the session",
        required=False,
        choices=[("", "Does not matter"), ("after", "Only after"), ("not", "Only if there was no")],
    )
    after_tools = line("Earlier call of", "quote", offers=TOOL_NAMES)
    after_same = line("With the same arguments (earlier = this)", "customer, item = sku")
    after_within = line("Within", "The whole session, or 1h")
    kept = forms.MultipleChoiceField(label="And when", required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, data: QueryDict | None, original: dict[str, Any], ids: str, **initial: Any) -> None:
        self.original = original
        shown, self._unshown = _initial(original.get("when", {}))
        super().__init__(data, auto_id=f"{ids}-%s", initial=initial | shown)
        kept = [(key, describe_condition(WHEN.read({key: part}))) for key, part in self._unshown.items()]
        self.offer("kept", kept)
        for number in range(CONDITIONS):
            self.fields[f"argument{number}"] = line("Argument", "amount", offers=ARGUMENT_NAMES)
            self.fields[f"operator{number}"] = forms.ChoiceField(
                label="Test", required=False, choices=list(_OPERATORS.items())
            )
            self.fields[f"value{number}"] = line("Value", "1000, or $user.id")

    @property
    def conditions(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}{n}"] for part in _PARTS] for n in range(CONDITIONS)]

    def offer(self, name: str, choices: Any) -> None:
        self.fields[name].choices = list(choices)  # type: ignore[attr-defined]

    def changed(self, name: str) -> bool:
        """A browser drops the line breaks of a one-line field, which is no change."""
        return bool(self.cleaned_data[name] != re.sub("[\r\n]", "", self.initial.get(name, "")).strip())

    def when(self) -> dict[str, Any]:
        data = self.cleaned_data
        entries: list[tuple[str, Any]] = []
        for path, field in _NAMES.items():
            if data[field]:
                entries.append((path, _names(data[field], str(self.fields[field].label))))
        entries += [(key, self._unshown[key]) for key in data["kept"]]
        for argument, operator, value in ([data[field.name] for field in row] for row in self.conditions):
            if argument or value:
                entries.append(_condition(argument, operator, value))
        if data["after"]:
            entries.append(_after(data))
        when: dict[str, Any] = {}
        for path, condition in entries:
            earlier = when.get(path)
            if earlier is None:
                when[path] = condition
            elif path not in ("after", "not") and _can_merge(earlier, condition):
                when[path] = earlier | condition
            else:
                when["all_of"] = [*when.get("all_of", ()), {path: condition}]
        return when


def _can_merge(first: Any, second: Any) -> bool:
    return type(first) is type(second) is dict and first.keys().isdisjoint(second)


def _initial(when: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields' values, and the entries that no field can hold."""
    initial: dict[str, Any] = {}
    rows: list[tuple[str, str, str]] = []
    unshown = {}
    for path, condition in when.items():
        # A field holds a condition only if reading the field gives exactly that condition back.
        with suppress(InvalidInput):
            if path in _NAMES and is_same(_names(text := _as_typed(condition, is_list=True), ""), condition):
                initial[_NAMES[path]] = text
                continue
            if "after" not in initial and (history := _after_fields(path, condition)):
                initial |= history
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
    argument = as_argument(path)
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


def split_items(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _names(text: str, label: str, *, typed: bool = False) -> Any:
    names = [_scalar(item, typed=typed) for item in split_items(text)]
    if not names:
        raise InvalidInput(f"{label}: give a name.")
    return names[0] if len(names) == 1 else names


def _scalar(text: str, *, typed: bool) -> Any:
    """In quotes a value is always text; otherwise `5` is a number and `true` a boolean, where that fits."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        if is_reference(text[1:-1]):
            raise InvalidInput(f"Even in quotes, {text} is a reference. To match that text, use a regex.")
        return text[1:-1]
    return json.loads(text) if typed and (text in ("true", "false") or _NUMBER.fullmatch(text)) else text


def _condition(argument: str, operator: str, value: str) -> tuple[str, Any]:
    if not argument:
        raise InvalidInput(f"Which argument is {value!r} for?")
    path = as_path(argument)
    if operator in ("present", "missing"):
        return path, {"exists": operator == "present"}
    if not value:
        raise InvalidInput(f"Give a value to test {argument} against.")
    if is_reference(value):
        return path, value if operator == "is" else {operator: value}
    if operator in _NUMERIC:
        return path, {operator: as_number(value)}
    if operator == "is":
        return path, _names(value, argument, typed=True)
    typed = operator in _TYPED
    if operator in _LISTS:
        return path, {operator: [_scalar(item, typed=typed) for item in split_items(value)]}
    return path, {operator: _scalar(value, typed=typed)}


def is_reference(text: str) -> bool:
    return any(texts_in(text)) and "," not in text


def as_number(text: str) -> int | float:
    if not _NUMBER.fullmatch(text):
        raise InvalidInput(f"Write {text!r} as a plain number, such as 1000 or 0.5.")
    return json.loads(text)


def as_path(argument: str) -> str:
    """Return the path for a name as typed: `amount` is an argument, and `user.id` and `$tool` are not."""
    return argument.removeprefix("$") if argument.startswith(_ROOTS) else f"args.{argument}"


def as_argument(path: str) -> str:
    """Return what to type for a path."""
    return next((each for each in (path.removeprefix("args."), path) if as_path(each) == path), f"${path}")


def _after(data: dict[str, Any]) -> tuple[str, Any]:
    after = {"tool": _names(data["after_tools"], "Earlier call of")}
    pairs = [
        [as_path(side.strip()) for side in item.split("=", 1)] for item in split_items(data["after_same"])
    ]
    if len(same := {pair[0]: pair[-1] for pair in pairs}) < len(pairs):
        raise InvalidInput("Name each argument of the earlier call once.")
    after |= {key: value for key, value in (("same", same), ("within", data["after_within"])) if value}
    return ("after", after) if data["after"] == "after" else ("not", {"after": after})


def _after_fields(path: str, condition: Any) -> dict[str, Any] | None:
    """Return the fields' values for an entry of `when`, if reading them gives exactly that entry back."""
    after = condition if path == "after" else condition.get("after") if path == "not" else None
    if not after or "tool" not in after:
        return None
    pairs = (dict.fromkeys(map(as_argument, pair)) for pair in after.get("same", {}).items())
    fields = {
        "after": path,
        "after_tools": _as_typed(after["tool"], is_list=True),
        "after_same": ", ".join(" = ".join(pair) for pair in pairs),
        "after_within": str(after.get("within", "")),
    }
    return fields if is_same(_after(fields), (path, condition)) else None
