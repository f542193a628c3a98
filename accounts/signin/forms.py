"""The forms for signing in, for passwords, and for the table of claims."""

from typing import Any

from allauth.account import forms as allauth
from django import forms
from django.contrib.auth.password_validation import validate_password

from accounts.forms import name_field
from accounts.models import ROLES, ReviewGroup, User

NEW_PASSWORD = {"autocomplete": "new-password"}
PASSWORD_HELP = "At least 12 characters, and not a common one."


class LoginForm(allauth.LoginForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["login"].widget.attrs.update(autofocus=True, autocapitalize="none", spellcheck="false")
        self.fields["password"].help_text = ""


class ChangePasswordForm(allauth.ChangePasswordForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, label in (
            ("oldpassword", "Current password"),
            ("password1", "New password"),
            ("password2", "Repeat it"),
        ):
            self.fields[name].label = label
            self.fields[name].help_text = PASSWORD_HELP if name == "password1" else ""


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


class MappingForm(forms.Form):
    claim = forms.CharField(
        max_length=256, initial="groups", help_text="Such as groups, roles, realm_access.roles, hd or email."
    )
    value = forms.CharField(max_length=256, help_text="Exactly as the provider sends it.")
    role = forms.ChoiceField(
        label="Gives the role", required=False, choices=[("", "None"), *((role, role) for role in ROLES)]
    )
    group = forms.ModelChoiceField(
        ReviewGroup.objects.all(), label="Gives the review group", required=False, empty_label="None"
    )
