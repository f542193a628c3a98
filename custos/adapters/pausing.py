"""Pausing a framework's run at a held call, so that any process can go on with it later."""

from typing import Any

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.guard import Guard
from custos.errors import NotFound
from custos.gate import Gate, Result
from custos.gate.flows import Flow, step
from custos.gate.held_calls import take_changes
from custos.gate.scope import current_scope
from custos.gate.values import plain
from custos.protocol.canonical import canonical, sha256


class PausingGuard(Guard):
    """Asks for a held call under an id made from its `key`, so that a resumed run finds the same card."""

    def _authorizing(self, call: ModelCall, judged: JudgedCall) -> Flow[Result]:
        # A sub-agent waits: to resume it, the tool that it runs inside would have to run again.
        if call.key is None or current_scope.get().in_tool:
            return (yield from super()._authorizing(call, judged))
        id, asked = sha256(canonical(plain(call.key))), (judged.tool, judged.args)
        try:
            result = yield step(self.gate.resume, id, wait=0)
        except NotFound:
            if (yield step(self.gate.check, *asked, **call.options)).decision != "needs_approval":
                return (yield from super()._authorizing(call, judged))
            result = yield step(self.gate.authorize, *asked, id=id, wait=0, **call.options)
        if result.allowed and result.by_id:
            released = result.tool, result.args
            result.tool, result.args = asked
            take_changes(result, *released, result.reason if result.edited else "")
        elif result.status == "pending":
            judged.pause = {"id": id, "tool": result.tool, "reason": result.reason, "url": result.url}
        return result


def guard_for(gate: Gate, *, pause: bool = False, **options: Any) -> Guard:
    """Return the guard of an adapter that takes `pause`."""
    return (PausingGuard if pause else Guard)(gate, **options)
