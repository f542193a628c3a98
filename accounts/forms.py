"""Forms only parse. What is allowed is for the actions to say."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib.auth.password_validation import validate_password
from django.db.models import Q
from django.utils.html import format_html

from accounts.credentials import digest
from accounts.models import ReviewGroup, User
from accounts.names import MAX_NAME

NEW_PASSWORD = {"autocomplete": "new-password"}
PASSWORD_HELP = "At least 12 characters, and not a common one."


def name_field(label: str = "Name", **attrs: str) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "autocapitalize": "none", "dir": "auto", **attrs})
    return forms.CharField(label=label, max_length=MAX_NAME, widget=widget)


class PasswordForm(forms.Form):
    password1 = forms.CharField(
        label="New password", strip=False, help_text=PASSWORD_HELP, widget=forms.PasswordInput(NEW_PASSWORD)
    )
    password2 = forms.CharField(label="Repeat it", strip=False, widget=forms.PasswordInput(NEW_PASSWORD))

    def __init__(self, *args: Any, user: User | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.user = user

    def clean(self) -> None:
        data = self.cleaned_data
        if "password1" in data and "password2" in data:
            if data["password1"] != data["password2"]:
                self.add_error("password2", "The two passwords differ.")
            try:
                validate_password(data["password1"], self.user or User(username=data.get("username", "")))
            except forms.ValidationError as error:
                self.add_error("password1", error)


class FirstAdminForm(PasswordForm):
    username = name_field("Username", autocomplete="username")
    field_order = ["username"]


class ResetForm(forms.Form):
    who = forms.CharField(
        label="Username or email address",
        max_length=254,
        widget=forms.TextInput({"autocomplete": "username", "autocapitalize": "none"}),
    )


class EditForm(forms.Form):
    """Refuses to overwrite what someone else has changed since the page was loaded."""

    seen = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["seen"] = digest(repr(self.initial))

    def clean(self) -> None:
        if self.cleaned_data.get("seen") not in ("", self.initial["seen"]):
            raise forms.ValidationError("Someone changed this while you were editing. Open the page again.")


class UserForm(EditForm):
    email = forms.EmailField(
        label="Email address (optional)", required=False, help_text="For password resets."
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


class AgentForm(EditForm):
    policy = forms.ChoiceField(help_text="Judges every call made with this agent’s keys.")
    owner = forms.ModelChoiceField(
        User.objects.none(),
        label="Owner (optional)",
        required=False,
        empty_label="Nobody",
        help_text="A rule with not_owner keeps this person from approving the agent’s calls.",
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
