"""The form that adds or changes a limit."""

from typing import Any

from django import forms
from django.http import QueryDict

from policies.condition_form import ConditionForm, as_argument, as_number, as_path, split_items
from policies.forms import ARGUMENT_NAMES, line
from policies.models import MAX_NAME


class LimitForm(ConditionForm):
    sum = line("Add up", "An argument; if empty, calls are counted", offers=ARGUMENT_NAMES)
    max = line("At most", "2000", required=True)
    per = line("Per", "24h, 7d or session", required=True)
    shared = forms.BooleanField(label="All agents of this policy count together", required=False)
    by = line("A count for each", "customer, or user.id", offers=ARGUMENT_NAMES)
    over = forms.ChoiceField(
        label="A call over it",
        choices=[("deny", "Deny"), ("needs_approval", "Hold for approval")],
    )
    reason = line("Reason", "Shown to the agent and the reviewer")
    limit_id = line("Limit id", "Made up if empty", most=MAX_NAME)

    def __init__(self, data: QueryDict | None, original: dict[str, Any]) -> None:
        by = original.get("by", ["actor"])
        paths = [by] if isinstance(by, str) else by
        others = [path for path in paths if path not in ("actor", "actor.id")]
        initial: dict[str, str] = {
            key: str(original[key]) for key in ("max", "per", "over", "reason") if key in original
        }
        initial |= {
            "sum": as_argument(original["sum"]) if "sum" in original else "",
            "by": ", ".join(map(as_argument, others)),
        }
        shared = len(others) == len(paths)
        super().__init__(data, original, "limit", limit_id=original.get("id", ""), shared=shared, **initial)

    def limit(self, limit_id: str) -> dict[str, Any]:
        """Return the limit. A field that was not touched keeps its entry as it is written."""
        data = self.cleaned_data
        by = ["actor"] * (not data["shared"]) + [*map(as_path, split_items(data["by"]))]
        typed = {
            "sum": data["sum"] and as_path(data["sum"]),
            "max": as_number(data["max"]),
            "per": data["per"],
            "by": "" if by == ["actor"] else by,
            "over": "" if data["over"] == "deny" else data["over"],
            "reason": data["reason"],
        }
        regrouped = data["shared"] != self.initial["shared"]
        limit = {"id": limit_id, **self.original} | {"id": limit_id, "when": self.when()}
        limit |= {
            key: value for key, value in typed.items() if self.changed(key) or (key == "by" and regrouped)
        }
        return {key: value for key, value in limit.items() if value not in ("", {})}
