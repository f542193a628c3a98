"""Parts for any app's forms. Forms only parse: what is allowed is for the actions to say."""

from typing import Any

from django import forms

from accounts.credentials import digest
from accounts.names import MAX_NAME


def name_field(label: str = "Name", **attrs: str) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "autocapitalize": "none", "dir": "auto", **attrs})
    return forms.CharField(label=label, max_length=MAX_NAME, widget=widget)


class EditForm(forms.Form):
    """Refuses to overwrite what someone else has changed since the page was loaded."""

    seen = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["seen"] = digest(repr(self.initial))

    def clean(self) -> None:
        if self.cleaned_data.get("seen") not in ("", self.initial["seen"]):
            raise forms.ValidationError("Someone changed this while you were editing. Open the page again.")
