"""An adapter's guard that puts a `DecisionPipeline` between the model and the gate."""

import asyncio
import copy
import functools
from pathlib import Path
from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall, refusing
from custos.adapters.guard import Guard
from custos.errors import InvalidInput
from custos.gate import Gate
from custos.gate.flows import Flow, Work, step
from custos.gate.result import change_notice
from custos.gate.scope import call_options, current_scope, merged
from custos.gate.transport import encode
from custos.gate.values import plain
from custos.home import home_path
from custos.protocol import requests
from custos.selection.pipeline import DecisionPipeline


@functools.lru_cache(1)
def _default_pipeline(home: Path) -> DecisionPipeline:
    """Shared, as `guard_agent_output` makes a guard for each turn and would open the files each time."""
    return DecisionPipeline()


class SelectingGuard(Guard):
    """`selection` holds the keywords of `DecisionPipeline.guard`. The gate is optional."""

    ranks = True

    def __init__(
        self,
        gate: Gate | None,
        pipeline: DecisionPipeline | None,
        *,
        vouch: bool = True,
        user: Any = None,
        **selection: Any,
    ) -> None:
        self._pipeline = pipeline or _default_pipeline(home_path().absolute())
        self._selection: dict[str, Any] = {"top_k": None, **selection}
        self._pipeline.guard([], **self._selection)  # Bad rules are the developer's to hear of, and now.
        self.gate, self.vouch = None, vouch
        if gate := self._pipeline._gate if gate is None else gate:
            super().__init__(gate, vouch=vouch, user=user)
        elif user is not None:
            raise InvalidInput("user= needs a Gate")

    def _use(self, gate: Gate) -> None:
        self._pipeline = copy.copy(self._pipeline)
        self.gate = self._pipeline._gate = gate

    def _notes_owner(self) -> object:
        return super()._notes_owner() if self.gate else self._pipeline

    def _asking(self, pairs: list[tuple[ModelCall, JudgedCall]]) -> Flow[None]:
        proposals, judged_calls = [], [judged for _, judged in pairs]
        for position, (call, judged) in enumerate(pairs):
            with refusing([judged]):  # One malformed call would make the pipeline refuse the whole turn.
                requests.parse_call(encode({"tool": judged.tool, "args": plain(judged.args)}))
            if not judged.refusal:
                proposals.append(
                    {"id": str(position), "name": call.tool, "arguments": judged.args} | call.options
                )
        selection = merged(self._selection, call_options(context=current_scope.get().options.get("context")))
        with refusing(judged_calls):
            self._take(judged_calls, (yield step(self._pipeline.guard, proposals, **selection)))

    def _take(self, judged_calls: list[JudgedCall], result: dict[str, Any]) -> None:
        reasons = {report["tool_id"]: report["reason"] for report in result["gate_results"]}
        reasons |= {entry["id"]: entry["reason"] for entry in result["rejected"]}
        for entry in result["selected"]:
            judged, tool, args = judged_calls[int(entry["id"])], entry["name"], entry["arguments"]
            # The gate knows a reviewer's comment, and only this knows what the pipeline's own rules changed.
            from_gate = self._pipeline._permits.get(entry["call_id"])
            notice = from_gate.notice if from_gate and from_gate.edited else ""
            notice = notice or change_notice((judged.tool, plain(judged.args)), (tool, plain(args)))
            judged.released(tool, args, notice, entry)
            judged.redact = from_gate.redact if from_gate is not None else None
        for position, judged in enumerate(judged_calls):
            if judged.release is None and not judged.refusal:
                reason = reasons.get(str(position)) or "it was not selected"
                worded = reason.endswith("The tool did not run.")
                judged.refusal = (
                    reason if worded else f"Custos denied this call: {reason}. The tool did not run."
                )

    def finishing(self, release: Any, output: Any, error: bool) -> Flow[None]:
        finish = functools.partial(self._pipeline.finish, release, output, error=error)
        yield Work(finish, functools.partial(asyncio.to_thread, finish))
