"""One proposed call's way through the scan, the rules, and the action for its tool."""

import copy
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from custos.call import Decision, Restrict
from custos.errors import InvalidInput
from custos.lifecycle.verdicts import Judgement
from custos.policy import Verdict
from custos.policy.tightening import restrict
from custos.selection.actions import Action
from custos.selection.arguments import scan_arguments
from custos.selection.proposals import Proposal, propose
from custos.selection.rulebook import Rulebook

_ACTION_KEYS = {"block": "action", "redirect": "to_tool", "transform": "fn"}


class Judged(Struct):
    """A call and where it stands. `report` is its entry in `gate_results`."""

    proposal: Proposal
    judgement: Judgement
    report: dict[str, Any]
    #: The refused call that an action made this one from.
    original: "Judged | None" = None

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    def restrict(self, decision: Decision, reason: str) -> None:
        """Tighten the rules' verdict, in the way that a replay of the ledger repeats."""
        if self.verdict.decision != "deny":
            self.proposal.call.restrict = Restrict(decision, reason[:2000])
            restrict(self.verdict, decision, reason[:2000])


def check_actions(actions: Mapping[str, Action]) -> None:
    for tool, action in actions.items():
        if not isinstance(action, Mapping) or _ACTION_KEYS.get(action.get("action", "")) not in action:
            raise InvalidInput(f"the action for {tool!r} is not one of block(), redirect() or transform()")


class Bench(Struct):
    """What all the calls of one `guard` are judged with."""

    book: Rulebook
    context: dict[str, Any]
    actions: Mapping[str, Action]
    scans: bool
    trace_id: str

    def judge(self, given: Any, default_id: Any) -> Judged:
        judged = self._by_rules(given, default_id)
        action = self.actions.get(judged.proposal.call.tool)
        if action is None or judged.verdict.decision != "deny":
            return judged
        rewritten = _rewritten(action, judged.proposal.fields)
        if rewritten is None:
            dropped = "removed by its transform" if action["action"] == "transform" else judged.verdict.reason
            judged.report.update(action="block", reason=action.get("reason") or dropped)
            return judged
        # Once only: the new call gets the scan and the rules, but no further action.
        again = self._by_rules(rewritten, judged.proposal.fields["id"])
        again.original, again.report["action"] = judged, action["action"]
        return again

    def _by_rules(self, given: Any, default_id: Any) -> Judged:
        proposal = propose(given, self.context, default_id=default_id, trace_id=self.trace_id)
        call = proposal.call
        judged = Judged(
            proposal, self.book.judge(call), {"tool_id": proposal.fields["id"], "tool_name": call.tool}
        )
        if self.scans and (found := scan_arguments(judged.verdict.args)):
            judged.restrict("deny", f"the arguments hold: {', '.join(finding['name'] for finding in found)}")
            judged.report["injection"] = found
        verdict = judged.verdict
        judged.report.update(passed=verdict.decision != "deny", reason=verdict.reason)
        return judged


def _rewritten(action: Action, fields: dict[str, Any]) -> Any:
    if action["action"] == "block":
        return None
    fields = copy.deepcopy(fields)
    if action["action"] == "transform":
        return action["fn"](fields)
    change = action.get("transform_args")
    return {
        **fields,
        "name": action["to_tool"],
        "arguments": change(fields["arguments"]) if change else fields["arguments"],
    }
