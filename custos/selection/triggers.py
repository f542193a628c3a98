"""Triggers: a condition on a context, an action to run when it holds, and the state that this leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from custos.evidence.records import timestamp
from custos.forks import memory_lock

Context = dict[str, Any]


@dataclass
class _Trigger:
    condition: Callable[[Context], object]
    action: Callable[[Context], Any] | None
    metadata: dict[str, Any]
    status: str = "idle"
    fire_count: int = 0
    last_fired: str | None = None

    def state(self) -> dict[str, Any]:
        return {"status": self.status, "fire_count": self.fire_count, "last_fired": self.last_fired}


class TriggerEngine:
    """A trigger is `idle`, then `firing` while its action runs, then `fired` or `failed`."""

    def __init__(self) -> None:
        self._triggers: dict[str, _Trigger] = {}

    def register(
        self,
        name: str,
        condition: Callable[[Context], object],
        action: Callable[[Context], Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> str:
        self._triggers[name] = _Trigger(condition, action, metadata or {})
        return name

    def evaluate(self, context: Context) -> list[dict[str, Any]]:
        """Fire each trigger whose condition holds. One that raises is reported, and the rest still run."""
        reports = []
        # Callbacks run on a copy and with no lock held, so they may use this engine.
        for name, trigger in self._triggers.copy().items():
            try:
                if trigger.condition(context):
                    reports.append({"name": name, **self._fire(trigger, context)})
            except Exception as error:
                trigger.status = "failed"
                reports.append({"name": name, **trigger.state(), "error": str(error)})
        return reports

    def _fire(self, trigger: _Trigger, context: Context) -> dict[str, Any]:
        with memory_lock:
            trigger.status, trigger.last_fired = "firing", timestamp()
            trigger.fire_count += 1
        result = trigger.action(context) if trigger.action else None
        trigger.status = "fired"
        return {**trigger.state(), "result": result}

    def reset(self, name: str) -> None:
        """Back to `idle`. The count stays."""
        if trigger := self._triggers.get(name):
            trigger.status, trigger.last_fired = "idle", None

    def reset_all(self) -> None:
        for name in self._triggers.copy():
            self.reset(name)

    def remove(self, name: str) -> None:
        self._triggers.pop(name, None)

    def summary(self) -> dict[str, Any]:
        states = {
            name: {**one.state(), "metadata": one.metadata} for name, one in self._triggers.copy().items()
        }
        return {"trigger_count": len(states), "triggers": states}
