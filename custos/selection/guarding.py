"""One `guard`: its calls judged and ranked, and then its result in cascade's shape."""

from collections.abc import Iterable
from typing import Any

from custos.gate import Result
from custos.selection.judging import Bench, Judged
from custos.selection.recording import BELOW_TOP_K
from custos.selection.store import Store
from custos.selection.strategies import Candidate, Strategy


class Round:
    def __init__(self, tool_calls: Iterable[Any], bench: Bench, strategy: Strategy, store: Store) -> None:
        self.bench, self.strategy = bench, strategy
        self._judged: list[Judged] = []
        #: The calls that the rules passed, best first; and all the others, which are only recorded.
        self.ranked: list[Judged] = []
        self.refused: list[Judged] = []
        passed = []
        for position, given in enumerate(tool_calls):
            self._judged.append(one := bench.judge(given, f"tc_{position}"))
            if one.original:
                self.refused.append(one.original)
            if one.report["passed"]:  # Learned scores enter only here, after the rules have spoken.
                tool, confidence = one.verdict.tool, one.proposal.call.confidence or 0.0
                passed.append(Candidate(position, tool, confidence + store.score(tool)))
            else:
                self.refused.append(one)
        self._ranking = strategy.rank(passed, store.counts)
        for candidate in self._ranking:
            self.ranked.append(one := self._judged[candidate.id])
            if not strategy.admits(candidate):
                one.restrict("deny", "scored below min_score")

    def result(self, answers: list[Result]) -> dict[str, Any]:
        selected, rejected = [], []
        for candidate, judged, answer in zip(self._ranking, self.ranked, answers, strict=True):
            entry = {
                "id": judged.proposal.fields["id"],
                "name": answer.tool,
                "confidence": judged.proposal.call.confidence or 0.0,
                "score": candidate.score,
                "pressure": candidate.pressure,
            }
            if answer.allowed:
                selected.append({**entry, "arguments": answer.args, "call_id": answer.id})
                if answer.notice:
                    selected[-1]["notice"] = answer.notice
                continue
            outranked = judged.verdict.reason == BELOW_TOP_K or not self.strategy.admits(candidate)
            reason = judged.verdict.reason if judged.verdict.decision == "deny" else answer.refusal
            rejected.append({**entry, "reason": reason})
            if not outranked:
                judged.report.update(passed=False, reason=reason)
        details = self.bench.book.details
        reports = [judged.report | {"details": details(judged.proposal.call)} for judged in self._judged]
        return {
            "passed": not reports or any(report["passed"] for report in reports),
            "selected": selected,
            "rejected": rejected,
            "gate_results": reports,
            "strategy": self.strategy.name,
            "top_k": self.strategy.top_k,
            "audit_id": self.bench.trace_id,
        }
