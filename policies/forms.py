"""The editor's forms."""

from typing import Any

from django import forms

from custos.errors import InvalidInput
from custos.policy import starters
from policies.actions import MAX_KEEP_DAYS
from policies.models import MAX_NAME

DECISION_WORDS = {"allow": "Allow", "needs_approval": "Hold for approval", "deny": "Deny"}
PERIODS = [(24, "Last 24 hours"), (1, "Last hour"), (7 * 24, "Last 7 days"), (30 * 24, "Last 30 days")]


#: The ids of the editor's lists of real names.
TOOL_NAMES, ARGUMENT_NAMES = "tool-names", "argument-names"


def line(
    label: str, example: str = "", *, required: bool = False, most: int = 2000, offers: str = ""
) -> forms.Field:
    attrs = {"placeholder": example, "autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
    widget = forms.TextInput(attrs | ({"list": offers} if offers else {}))
    return forms.CharField(label=label, required=required, max_length=most, widget=widget)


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
