"""A session's history, for `after`: each call that a rule may ask about leaves a mark on a counter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import json

from custos.lifecycle.limits import start_of
from custos.lifecycle.state import Share, State

if TYPE_CHECKING:
    from custos.call import Call
    from custos.policy.facts import Facts, History
    from custos.policy.policy import Policy


def _key(state: State, call: Call, name: str, values: list[str]) -> str:
    return state.blind(json.encode(("after", state.actor.id, call.session, name, values)))


class Reader:
    """Answers the rules' questions about a call's session. A held call does not see its own marks."""

    def __init__(self, state: State, call: Call, now: float, held: tuple[Share, ...] = ()) -> None:
        self._state, self._call, self._now, self._held = state, call, now, held
        self.answers: list[bool] = []

    def __call__(self, name: str, values: list[str], within: float | None) -> bool:
        key = _key(self._state, self._call, name, values)
        own = any(share.key == key for share in self._held) if self._held else False
        self.answers.append(found := self._state.counted(key, start_of(within, self._now), self._now) > own)
        return found


def again(answers: tuple[bool, ...]) -> History:
    """Return a history that gives a `Reader`'s answers again, in their order."""
    rest = iter(answers)
    return lambda name, values, within: next(rest, False)


def marks(
    state: State, policy: Policy, facts: Facts
) -> tuple[tuple[Share, ...], tuple[tuple[str, float | None], ...]]:
    """Return the marks that a call leaves from its decision, and those that it leaves if it ends `ok`."""
    begun, if_ok = [], []
    for kind in policy.remembered:
        if (values := kind.values(facts)) is not None:
            key = _key(state, facts.call, kind.name, values)
            if kind.begun:
                begun.append(Share(key, 1, kind.seconds))
            else:
                if_ok.append((key, kind.seconds))
    return tuple(begun), tuple(if_ok)
