"""Cedar policies, through `cedarpy`."""

import json
from typing import Any

from custos.call import Decision
from custos.policy.facts import Facts, as_input
from custos.policy.model import Ruling
from custos.policy.problems import refuse

# Cedar's JSON takes these keys for an entity or an extension value, which an agent must not be able to forge.
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})


class Cedar:
    def __init__(self, text: str, default: Decision) -> None:
        try:
            import cedarpy
        except ImportError:
            raise refuse(
                "cedarpy is not installed", "install Custos with its `cedar` extra", "cedar"
            ) from None
        try:
            self._policies = cedarpy.PolicySet.from_str(text)
            parsed = json.loads(cedarpy.policies_to_json_str(text))
        except ValueError as error:
            raise refuse(f"invalid Cedar: {str(error)[:500]}", "check its syntax", "cedar") from None
        if parsed["templates"]:
            raise refuse("a template never applies here", "replace ?principal and ?resource", "cedar")
        self._authorize = cedarpy.is_authorized
        self._rulings = {key: _ruling(key, policy) for key, policy in parsed["staticPolicies"].items()}
        self._default = Ruling(default, "", f"no Cedar policy matched; the default is {default}")

    def __call__(self, facts: Facts) -> Ruling:
        request = {
            "principal": {"type": "Actor", "id": facts.actor.id},
            "action": {"type": "Action", "id": facts.tool},
            "resource": {"type": "Server", "id": facts.call.server or "unknown"},
            "context": _for_cedar(as_input(facts)),
        }
        answer = self._authorize(request, self._policies, [])
        # Cedar skips a policy that fails, even a forbid. Its messages may quote arguments.
        if answer.diagnostics.errors or answer.decision.name == "NoDecision":
            return Ruling("deny", "", "Cedar could not judge the call: a value is missing or of another type")
        keys = sorted(answer.diagnostics.reasons, key=lambda key: (len(key), key))
        rulings = [self._rulings[key] for key in keys]
        return max(rulings, key=lambda ruling: ruling.decision != "allow", default=self._default)


def _ruling(key: str, policy: dict[str, Any]) -> Ruling:
    notes = policy.get("annotations", {})
    name = (notes.get("id") or key)[:256]
    decision: Decision = "allow" if policy["effect"] == "permit" else "deny"
    if notes.keys() - {"id", "reason", "decision", "description"}:
        raise refuse(
            f"{name} has an unknown annotation", "use @id, @reason, @decision or @description", "cedar"
        )
    if "decision" in notes:
        if (decision, notes["decision"]) != ("allow", "needs_approval"):
            raise refuse(
                f"{name} has an unknown @decision", 'a permit takes @decision("needs_approval")', "cedar"
            )
        decision = "needs_approval"
    return Ruling(decision, name, (notes.get("reason") or f"{decision} by Cedar policy {name}")[:2000])


def _for_cedar(value: Any) -> Any:
    """Cedar has no null and no float. A number that it can't hold becomes text, which can't be ordered."""
    if isinstance(value, dict):
        if not _ESCAPES.isdisjoint(value):
            raise ValueError("reserved key")
        return {key: _for_cedar(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_for_cedar(item) for item in value if item is not None]
    if type(value) not in (int, float):
        return value
    if abs(value) < 2**63 and value == int(value):
        return int(value)
    if abs(value) < 9e14 and round(value, 4) == value:
        return {"__extn": {"fn": "decimal", "arg": f"{value:.4f}"}}
    return repr(value)
