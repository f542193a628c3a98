"""The form that adds or changes a rule. What it has no field for stays as it is written."""

from typing import Any

from django import forms
from django.http import QueryDict

from accounts.models import ReviewGroup
from custos.policy import Policy
from custos.policy.format import ONLY_WITH
from policies import adding
from policies.condition_form import ConditionForm
from policies.forms import DECISION_WORDS, TOOL_NAMES, line
from policies.models import MAX_NAME

#: The value of `place` that leaves the choice to the editor, or leaves a rule where it is.
AUTOMATIC = ""
MOST_PLACES = 200


def place_choices(policy: Policy | None, skipping: str | None = None) -> list[tuple[str, str]]:
    """Return the places for a new rule, or for the rule whose id is `skipping`."""
    ids = list(adding.places(policy))[:MOST_PLACES] if policy and adding.takes_rules(policy) else []
    return [
        (AUTOMATIC, "Where it takes effect" if skipping is None else "Where it is"),
        *((f"before {name}", f"Before {name}") for name in ids if name != skipping),
        ("last", "After all rules"),
    ]


def group_choices(chosen: str | None) -> list[tuple[str, str]]:
    groups = {*ReviewGroup.objects.values_list("name", flat=True), chosen or ""} - {""}
    return [("", "No particular group"), *((name, name) for name in sorted(groups))]


class RuleForm(ConditionForm):
    """`original` is the rule that is being changed, as it is written."""

    decision = forms.ChoiceField()
    reason = line("Reason", "Shown to the agent and the reviewer")
    by = forms.ChoiceField(
        label="Who decides",
        required=False,
        choices=[("", "As the policy says"), ("reviewer", "Reviewers"), ("user", "The call’s user")],
    )
    group = forms.ChoiceField(label="Reviewers’ group", required=False)
    quorum = forms.IntegerField(
        label="Approvals needed",
        required=False,
        min_value=1,
        max_value=100,
        widget=forms.NumberInput({"placeholder": "1"}),
    )
    rule_id = line("Rule id", "Made up if empty", most=MAX_NAME)
    place = forms.CharField(required=False, strip=False)

    def __init__(self, data: QueryDict | None = None, original: dict[str, Any] | None = None) -> None:
        rule = original or {}
        initial: dict[str, Any] = {key: rule[key] for key in ("decision", "reason") if key in rule}
        initial |= {key: rule.get("approval", {}).get(key) for key in ("by", "group", "quorum")}
        super().__init__(data, rule, "change" if rule else "add", rule_id=rule.get("id"), **initial)
        own = rule.get("decision", "allow")
        self.offer("decision", (DECISION_WORDS | {own: DECISION_WORDS.get(own, own.capitalize())}).items())
        self.offer("group", group_choices(initial["group"]))
        if rule:
            self.fields["rule_id"] = line("Rule id", required=True, most=MAX_NAME)
        else:
            self.fields["tools"] = line("Tools", "send_email, read_*", required=True, offers=TOOL_NAMES)

    def rule(self, rule_id: str, policy: Policy) -> dict[str, Any]:
        """Return the rule for `policy`. Raises InvalidInput rather than leave out anything that was typed."""
        data = self.cleaned_data
        decision = data["decision"]
        rule = {"id": rule_id, **self.original} | {"id": rule_id, "when": self.when(), "decision": decision}
        if decision == "needs_approval":
            rule["approval"] = self._terms(policy)
        if self.changed("reason"):
            rule["reason"] = data["reason"]
        return {
            key: value
            for key, value in rule.items()
            if value not in ("", {}) and decision in ONLY_WITH.get(key, (decision,))
        }

    def _terms(self, policy: Policy) -> dict[str, Any]:
        data, written = self.cleaned_data, self.original.get("approval", {})
        terms = written | {key: data[key] for key in ("by", "group", "quorum")}
        if policy.approval.by == "user" and not data["by"] and (data["group"] or (data["quorum"] or 1) > 1):
            terms["by"] = "reviewer"
        if (terms["by"] or policy.approval.by) != "user":
            terms.pop("lasts", None)
        elif written.get("by") != "user":  # the form has no field to take these away with
            terms = {key: value for key, value in terms.items() if key not in ("not_owner", "escalate")}
        return {key: value for key, value in terms.items() if value not in ("", None)}
