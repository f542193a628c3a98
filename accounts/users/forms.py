"""The forms of the users' pages."""

from datetime import timedelta
from typing import Any

from django import forms
from django.utils.html import format_html

from accounts.forms import EditForm, name_field
from accounts.models import ReviewGroup
from accounts.users.tokens import AREAS


class UserForm(EditForm):
    email = forms.EmailField(
        label="Email address (optional)",
        required=False,
        help_text="For password resets. An invited user can also come in by single sign-on with it.",
    )
    roles = forms.MultipleChoiceField(
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=[
            (role, format_html('{}<span class="help">{}</span>', role.capitalize(), summary))
            for role, summary in [
                ("admin", "Manages policies, agents and users. Reads the ledger."),
                ("reviewer", "Sees held calls with their arguments, and decides them."),
                ("auditor", "Reads and verifies the ledger. Never sees arguments."),
            ]
        ],
    )
    groups = forms.ModelMultipleChoiceField(
        ReviewGroup.objects.all(), label="Review groups", required=False, widget=forms.CheckboxSelectMultiple
    )

    def changes(self) -> dict[str, Any]:
        data = self.cleaned_data
        return {"email": data["email"], "roles": data["roles"], "groups": [g.name for g in data["groups"]]}


class NewUserForm(UserForm):
    name = name_field("Username")
    field_order = ["name"]


class GroupForm(forms.Form):
    name = name_field()


class TokenForm(forms.Form):
    name = name_field()
    days = forms.TypedChoiceField(
        label="Expires",
        initial=90,
        coerce=lambda days: timedelta(days=int(days)),
        choices=[(7, "in 7 days"), (30, "in 30 days"), (90, "in 90 days"), (365, "in a year"), (0, "never")],
    )
    scope = forms.ChoiceField(
        label="Reaches", required=False, choices=[("", "everything"), *((a, a) for a in AREAS)]
    )
    only = forms.CharField(label="Only this agent or policy (optional)", required=False, max_length=256)

    def scopes(self) -> list[str]:
        area, name = self.cleaned_data["scope"], self.cleaned_data["only"]
        return [scope] if (scope := f"{area}/{name}" if name else area) else []
