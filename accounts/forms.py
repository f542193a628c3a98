"""Forms only parse. What is allowed is for the actions to say."""

from typing import Any

from django import forms
from django.contrib.auth.password_validation import validate_password

from accounts.models import User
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
