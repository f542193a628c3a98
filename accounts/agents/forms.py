"""The forms of the agents' pages."""

from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import Q

from accounts.forms import EditForm, name_field
from accounts.models import User


class AgentForm(EditForm):
    policy = forms.ChoiceField(help_text="Judges every call made with this agent’s keys.")
    owner = forms.ModelChoiceField(
        User.objects.none(),
        label="Owner (optional)",
        required=False,
        empty_label="Nobody",
        help_text="The owner can reset its sessions. A rule with not_owner keeps them from approving.",
    )

    def __init__(self, *args: Any, policies: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields: dict[str, Any] = self.fields
        fields["policy"].choices = [(name, name) for name in policies]
        if (present := self.initial.get("policy")) and present not in policies:
            fields["policy"].choices += [(present, f"{present} (not published)")]
        owners = User.objects.filter(Q(is_active=True) | Q(pk=self.initial.get("owner")))
        fields["owner"].queryset = owners.order_by("folded_name")


class NewAgentForm(AgentForm):
    name = name_field()
    name.help_text = "The ledger and policies know the agent by this name. It can’t be changed."
    field_order = ["name"]


class RotationForm(forms.Form):
    hours = forms.TypedChoiceField(
        label="With a new key, the present ones",
        required=False,
        initial=24,
        empty_value=None,
        coerce=lambda hours: timedelta(hours=int(hours)),
        choices=[
            (0, "end now"),
            (1, "end in an hour"),
            (24, "end in 24 hours"),
            (168, "end in 7 days"),
            ("", "keep working"),
        ],
    )
