"""The forms for a call and the calls before it: "Try a call", and an entry of `tests:`."""

import json
import re
from typing import Any

from django import forms
from django.http import QueryDict

from custos.call import TAINTS
from custos.errors import InvalidInput
from custos.policy import Policy, PolicyTest
from custos.policy.format import TEST
from custos.policy.problems import Refused
from custos.protocol import strictjson
from policies.condition_form import split_items
from policies.forms import DECISION_WORDS, TOOL_NAMES, line
from policies.models import MAX_NAME

Json = dict[str, Any]

FEWEST_ROWS, MOST_ROWS = 5, 50
#: How an earlier call goes on: the choice's words, and its entries in a sequence.
_ENDINGS: dict[str, tuple[str, Json]] = {
    "": ("Runs, or waits if held", {}),
    "approved": ("Runs, approved if held", {"approved": True}),
    "rejected": ("Is rejected if held", {"approved": False}),
    "error": ("Fails", {"outcome": "error"}),
    "running": ("Is still running", {"outcome": "running"}),
}
_ROW = ("tool", "args", "times", "ending", "wait", "expect")
#: What a new earlier call takes from the last call.
_SHARED_FIELDS = ("user", "session", "context", "server")
_OF_THE_WHOLE_TEST = ("name", "actor", "taint")


class TryForm(forms.Form):
    """`original` is the test that fills the form. What the form has no field for stays as it is written."""

    tool = line("Tool", "send_email", required=True, most=MAX_NAME, offers=TOOL_NAMES)
    args = forms.CharField(
        label="Arguments, as JSON",
        required=False,
        widget=forms.Textarea({"rows": 3, "placeholder": '{"to": "ops@example.com"}', "spellcheck": "false"}),
    )
    user = line("User", "Whom the call is for", most=MAX_NAME)
    groups = line("The user’s groups", "support, leads")
    agent = line("Agent", "agent", most=MAX_NAME)
    taint = forms.ChoiceField(label="Session taint", required=False, choices=[(one, one) for one in TAINTS])
    more = line("Other fields of the call, as JSON", '{"server": "mail", "vouched": ["to"]}', most=100_000)

    def __init__(self, data: QueryDict | None = None, original: Json | None = None, ids: str = "try") -> None:
        self.original = original = original or {}
        own = {key: value for key, value in original.items() if key not in _OF_THE_WHOLE_TEST}
        steps: list[Json] = original.get("calls", [own])
        self._earlier, self._last = steps[:-1], steps[-1]
        if len(self._earlier) >= MOST_ROWS:
            raise InvalidInput("This sequence is too long for the form. Change it in the text.")
        super().__init__(data, auto_id=f"{ids}-%s", initial=self._initial())
        self._rows = range(max(FEWEST_ROWS, len(self._earlier) + 2))
        for n in self._rows:
            endings = [(key, words) for key, (words, _) in _ENDINGS.items()]
            self.fields |= {
                f"tool{n}": line("Earlier tool", "quote", most=MAX_NAME, offers=TOOL_NAMES),
                f"args{n}": line("Its arguments", '{"item": "A7"}', most=100_000),
                f"times{n}": forms.IntegerField(
                    label="Times", required=False, min_value=1, widget=forms.NumberInput({"placeholder": "1"})
                ),
                f"ending{n}": forms.ChoiceField(label="How it goes", required=False, choices=endings),
                f"wait{n}": line("Then wait", "No time, or 2h"),
                f"expect{n}": forms.ChoiceField(
                    label="It must get",
                    required=False,
                    choices=[("", "Any decision"), *DECISION_WORDS.items()],
                ),
            }

    @property
    def earlier_rows(self) -> list[dict[str, forms.BoundField]]:
        return [{part: self[f"{part}{n}"] for part in _ROW} for n in self._rows]

    def tried(self) -> PolicyTest:
        """Return the calls, read as those of a test are."""
        try:
            return TEST.read(self._test({"expect": "allow"}))
        except Refused as refused:
            fault = refused.faults[0]
            raise InvalidInput(f"This can’t be tried: {fault.message} ({fault.hint}).") from None

    def _initial(self) -> Json:
        more, actor = dict(self._last.get("call", {})), self.original.get("actor", "")
        initial = {"tool": more.pop("tool", ""), "args": _as_json(more.pop("args", None))}
        user = {"id": more["user"]} if isinstance(more.get("user"), str) else more.get("user") or {}
        groups = user.get("groups", [])
        if user.keys() <= {"id", "groups"} and split_items(", ".join(groups)) == groups:
            more.pop("user", None)
            initial |= {"user": user.get("id", ""), "groups": ", ".join(groups)}
        initial |= {"more": _as_json(more), "taint": self.original.get("taint")}
        initial["agent"] = actor["id"] if isinstance(actor, dict) else actor
        for n, (step, following) in enumerate(
            zip(self._earlier, [*self._earlier, self._last][1:], strict=True)
        ):
            ending = next(
                (key for key, (_, says) in _ENDINGS.items() if says and says.items() <= step.items()), ""
            )
            row = (step["call"]["tool"], _as_json(step["call"].get("args")), step.get("times"), ending)
            values = (*row, following.get("wait"), step.get("expect"))
            initial |= {f"{part}{n}": value for part, value in zip(_ROW, values, strict=True)}
        return initial

    def _test(self, expected: Json, name: str = "") -> Json:
        """Return the entry for `tests:`. `expected` replaces those entries of its last call; None removes."""
        data, actor = self.cleaned_data, self.original.get("actor")
        whole = {
            "name": name,
            "actor": actor | {"id": data["agent"] or "agent"} if isinstance(actor, dict) else data["agent"],
            "taint": "" if data["taint"] == "clean" else data["taint"],
        }
        call, steps, wait = self._call(), [], None
        for n in self._rows:
            if data[f"tool{n}"]:
                steps.append(self._earlier_step(n, call) | {"wait": wait})
                wait = data[f"wait{n}"] or None
            elif data[f"args{n}"]:
                raise InvalidInput(f"Earlier call {n + 1} has arguments, but no tool.")
        steps.append(self._last | {"call": call, "wait": wait} | expected)
        steps = [{key: value for key, value in step.items() if value is not None} for step in steps]
        is_sequence = len(steps) > 1 or "calls" in self.original
        return {key: value for key, value in whole.items() if value} | (
            {"calls": steps} if is_sequence else steps[0]
        )

    def _call(self) -> Json:
        data = self.cleaned_data
        call = self._object("more", "The call’s other fields")
        if data["groups"] and not data["user"]:
            raise InvalidInput("Name the user who is in these groups.")
        if data["user"]:
            call["user"] = (
                {"id": data["user"], "groups": split_items(data["groups"])}
                if data["groups"]
                else data["user"]
            )
        return _with(data["tool"], self._object("args", "The arguments"), call)

    def _earlier_step(self, n: int, last_call: Json) -> Json:
        data = self.cleaned_data
        step = dict(self._earlier[n]) if n < len(self._earlier) else {"call": {}}
        call = dict(step["call"])
        for key in _SHARED_FIELDS:  # What the call had in common with the last one, it goes on having.
            if n >= len(self._earlier) or call.get(key) == self._last["call"].get(key):
                call[key] = last_call.get(key)
        args = self._object(f"args{n}", f"The arguments of earlier call {n + 1}")
        step["call"] = _with(data[f"tool{n}"], args, {k: v for k, v in call.items() if v is not None})
        if data[f"ending{n}"] != self.initial.get(f"ending{n}", ""):
            step |= {"approved": None, "outcome": None} | _ENDINGS[data[f"ending{n}"]][1]
        return step | {"times": data[f"times{n}"], "expect": data[f"expect{n}"] or None}

    def _object(self, field: str, subject: str) -> Json:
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
    """Adds or changes an entry of `tests:`."""

    __test__ = False  # not one for pytest

    test_name = line("Name", "What this test shows")
    expect = forms.ChoiceField(label="Expected decision", choices=list(DECISION_WORDS.items()))
    rule = forms.ChoiceField(label="Decided by", required=False)
    limit = forms.ChoiceField(label="Denied or held by the limit", required=False)

    def __init__(self, data: QueryDict | None, policy: Policy, original: Json) -> None:
        super().__init__(data, original, "test")
        self.initial.update(test_name=original.get("name"), expect=self._last.get("expect"))
        self._offer_ids("rule", [rule.id for rule in policy.rules], "Any rule", "The default")
        self._offer_ids("limit", [limit.id for limit in policy.limits], "Any or none", "None")

    def _offer_ids(self, key: str, ids: list[str], unset: str, empty: str) -> None:
        """An id follows `=`, since an empty id means something, and the choice of any is empty too."""
        self.initial[key] = f"={self._last[key]}" if key in self._last else ""
        names = dict.fromkeys((*ids, self._last.get(key, ""), ""))
        choices = [("", unset), *((f"={name}", name or empty) for name in names)]
        self.fields[key].choices = choices  # type: ignore[attr-defined]

    def test(self) -> Json:
        data = self.cleaned_data
        origins = {key: data[key][1:] if data[key] else None for key in ("rule", "limit")}
        return self._test({"expect": data["expect"], **origins}, data["test_name"])


def _as_json(value: Json | None) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def _with(tool: str, args: Json, fields: Json) -> Json:
    others = {key: value for key, value in fields.items() if key not in ("tool", "args")}
    return {"tool": tool} | ({"args": args} if args else {}) | others
