"""Forms only parse. What is allowed is for the actions to say."""

from typing import Any

from django import forms

from accounts.forms import name_field
from accounts.models import ReviewGroup
from approvals.notifications.models import READABLE, Destination, Kind

EVERY_CALL, GROUP = "all", "group:"
ADDRESSES: dict[str, tuple[str, str]] = {
    Kind.EMAIL: ("Mail addresses", "With commas between them. A mailing list works too."),
    Kind.SLACK: ("Incoming webhook URL", "From Slack, or a chat server that takes Slack’s messages."),
    Kind.SLACK_APP: ("Channel ID", "Such as C0123ABCDEF, or the channel’s link. Invite the app to it."),
    Kind.WEBHOOK: ("URL", "Custos posts signed JSON to it."),
}


class DestinationForm(forms.Form):
    name = name_field()
    address = forms.CharField(widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}))
    group = forms.TypedChoiceField(
        label="Tell it about",
        coerce=lambda choice: None if choice == EVERY_CALL else choice.removeprefix(GROUP),
        help_text="Its readers see the names of agents, tools and rules, and any values that a rule shows.",
    )
    tell_decisions = forms.BooleanField(
        label="Also tell it when a call is approved, rejected, cancelled or has expired", required=False
    )

    def __init__(self, data: Any, kind: str, present: Destination | None = None) -> None:
        super().__init__(data)
        if kind != Kind.WEBHOOK:
            del self.fields["tell_decisions"]
        address: Any = self.fields["address"]
        address.label, address.help_text = ADDRESSES[kind]
        groups = set(ReviewGroup.objects.values_list("name", flat=True))
        if present:
            chosen = EVERY_CALL if present.group is None else GROUP + present.group
            self.initial = {"name": present.name, "group": chosen, "tell_decisions": present.tell_decisions}
            groups |= {present.group} if present.group else set()
            if kind in READABLE:
                self.initial["address"] = present.readable_address
            else:
                address.required = False
                address.help_text = f"Leave it empty to keep the present one, at {present.hint}."
        choice: Any = self.fields["group"]
        choice.choices = [
            (GROUP, "Calls with no group"),
            *((GROUP + name, f"Calls for {name}") for name in sorted(groups)),
            (EVERY_CALL, "All held calls, of every group"),
        ]
