"""One request to a model, and its reply.

The caller runs every call that it is shown, so it is shown only released ones. Refused calls and their
refusals go back into the history on its next request. If all of a reply's calls are refused the caller
would stop there, so the refusals go to the model at once, and the caller gets the next reply.
"""

import json
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple

from custos.adapters.calls import JudgedCall, ModelCall, with_notice
from custos.adapters.errors import Blocked
from custos.adapters.guard import Guard
from custos.adapters.results import ToolResult, expect, reporting
from custos.errors import InvalidInput
from custos.gate.flows import Flow, Invoke, adrive, drive
from custos.gate.values import plain

Json = dict[str, Any]

#: How often one request may go back to a model that makes only refused calls.
FOLLOW_UPS = 3


class Turn(NamedTuple):
    """What really happened in place of a message that the caller was shown."""

    messages: list[Json]
    refusals: list[Json]
    #: The user's last words before it. Some servers number their calls, so an id alone could be another's.
    said: str | None


def checked_mode(on_blocked: str) -> str:
    if on_blocked not in ("tell", "skip", "error"):
        raise InvalidInput('on_blocked is "tell", "skip" or "error"')
    return on_blocked


def json_text(args: Json) -> str:
    return json.dumps(plain(args), ensure_ascii=False)


def texts(content: Any) -> list[str]:
    """The typed text of a message's content: no documents, images or tool results."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if isinstance(part, dict) and "text" in part]


def _total(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {name: _total(one.get(name), value) for name, value in other.items()}
    return one + other if type(one) is int and type(other) is int else other


class Exchange:
    """A subclass speaks one API. `reply` is the model's latest, whole or as far as it has streamed."""

    history_field: ClassVar[str] = "messages"
    usage_field: ClassVar[str] = "usage"

    def __init__(self, guard: Guard, body: Json, on_blocked: str) -> None:
        self.guard, self.body, self.on_blocked = guard.in_session(), body, on_blocked
        self.history: list[Json] = self.read_history()
        self.said = self.user_texts()
        #: The wholly refused turns of this exchange, with their refusals.
        self.hidden: list[Json] = []
        self.reply: Json = {}
        self.broken = self.streaming = False
        self._follow_ups = 0
        self._usage: Any = None

    # What an API defines.

    def read_history(self) -> list[Json]:
        return self.body.get(self.history_field) or []

    def user_texts(self) -> list[str]:
        return [
            text for one in self.history if one.get("role") == "user" for text in texts(one.get("content"))
        ]

    def results(self) -> list[ToolResult]:
        raise NotImplementedError

    def keys(self, message: Json) -> list[Hashable]:
        """The keys of the calls in a message of the history."""
        raise NotImplementedError

    def add_refusals(self, history: list[Json], at: int, turn: Turn) -> None:
        """Put a turn's refusals among the results that begin at `history[at]`."""
        raise NotImplementedError

    def add_notice(self, holder: Json, notice: str) -> None:
        """Add the notice of a changed call to its result, which is this exchange's own copy."""
        holder["content"] = with_notice(holder.get("content"), notice)

    def hosted(self) -> list[ToolResult]:
        """What the provider's own tools gave the model. They can't be stopped, but they taint."""
        return []

    def calls(self) -> list[Json]:
        """The reply's calls, which `rewrite` changes in place."""
        raise NotImplementedError

    def ask(self, call: Json) -> ModelCall:
        raise NotImplementedError

    def key(self, call: Json) -> Hashable:
        return call.get("id")

    def rewrite(self, call: Json, judged: JudgedCall) -> None:
        raise NotImplementedError

    def spoken(self) -> list[Json]:
        """A copy of the reply as history."""
        raise NotImplementedError

    def refusal(self, call: Json, text: str) -> Json:
        raise NotImplementedError

    def answers(self, refusals: list[Json]) -> list[Json]:
        """Refusals as messages of their own."""
        return refusals

    def show(self, refused: list[Json], notice: str) -> None:
        """Take the refused calls out of the reply. With a notice none is left, and the turn ends on it."""
        raise NotImplementedError

    def wants_json(self) -> bool:
        raise NotImplementedError

    def feed(self, event: Json) -> Iterable[Json]:
        """Add a streamed event to `reply`. Returns what may be passed on before the calls are judged."""
        raise NotImplementedError

    def closing(self) -> Iterable[Json]:
        """The events that were held back, as they are after `show`."""
        raise NotImplementedError

    # The request.

    def preparing(self) -> Flow[Json]:
        """Report the results in the history, and return the request as the model is to get it."""
        for result, notice in (yield from reporting(self.guard, self.results())):
            if result.holder is not None:
                self.add_notice(result.holder, notice)
        self.guard.vouch_from(self.said)
        history = self.restore()
        if history != self.history:
            self.history, self.body = history, {**self.body, self.history_field: history}
        return self.body

    def restore(self) -> list[Json]:
        history, met = list(self.history), set[Hashable]()
        for at in reversed(range(len(history))):
            keys = self.keys(history[at])
            turn = self.guard.noted(("turn", keys[0])) if keys and keys[0] not in met else None
            met.update(keys)
            if turn and self.belongs(turn):
                self.add_refusals(history, at + 1, turn)
                history[at : at + 1] = turn.messages
        return history

    def belongs(self, turn: Turn) -> bool:
        return turn.said is None or turn.said in self.said

    def follow_up(self) -> Json:
        return {**self.body, self.history_field: self.history + self.hidden}

    # The reply.

    def whole(self, reply: Json, send: Callable[[Json], Any]) -> Flow[Json]:
        """Return the reply that the caller gets. `send` is plain or async, as the flow's driver is."""
        self.reply = reply
        while (yield from self._settling()):
            self.reply = yield Invoke(partial(send, self.follow_up()))
        return self.reply

    def streamed(self, events: Iterator[Json], send: Callable[[Json], Iterator[Json]]) -> Iterator[Json]:
        self.streaming = True
        while True:
            self.reply = {}
            for event in events:
                yield from self.feed(event)
            if self.broken or not self.reply:
                return
            if not drive(self._settling()):
                break
            events = send(self.follow_up())
        yield from self.closing()

    async def astreamed(
        self, events: AsyncIterator[Json], send: Callable[[Json], AsyncIterator[Json]]
    ) -> AsyncIterator[Json]:
        self.streaming = True
        while True:
            self.reply = {}
            async for event in events:
                for passed in self.feed(event):
                    yield passed
            if self.broken or not self.reply:
                return
            if not await adrive(self._settling()):
                break
            events = send(self.follow_up())
        for event in self.closing():
            yield event

    def judging(self) -> Flow[list[JudgedCall]]:
        yield from reporting(self.guard, self.hosted())
        asks = [self.ask(call) for call in self.calls()]
        return (yield from self.guard.judging(asks)) if asks else []

    def _settling(self) -> Flow[bool]:
        """Judge the reply's calls and apply the answers to it. True if the model is to be asked again."""
        judged_calls = yield from self.judging()
        pairs = list(zip(self.calls(), judged_calls, strict=True))
        for call, judged in pairs:
            if judged.changed and not judged.refusal:
                self.rewrite(call, judged)
        released = [(self.key(call), judged) for call, judged in pairs if not judged.refusal]
        refused = [call for call, judged in pairs if judged.refusal]
        refusals = [self.refusal(call, judged.refusal) for call, judged in pairs if judged.refusal]
        if usage := self.reply.get(self.usage_field):
            self._usage = self.reply[self.usage_field] = _total(self._usage, usage)
        notice = ""
        if refused and not released:
            if self.on_blocked == "tell" and self._follow_ups < FOLLOW_UPS:
                self._follow_ups += 1
                self.hidden += self.spoken() + self.answers(refusals)
                return True
            notice = "\n".join(f"{judged.tool}: {judged.refusal}" for judged in judged_calls)
            if self.on_blocked == "error" or self.wants_json():
                raise Blocked(notice)
        turn = None
        if refused or self.hidden:
            turn = Turn(self.hidden + self.spoken(), refusals, self.said[-1] if self.said else None)
        expect(self.guard, released)
        self.show(refused, notice)
        self.remember(turn, [key for key, _ in released])
        return False

    def remember(self, turn: Turn | None, released: list[Hashable]) -> None:
        if released:
            self.guard.note(("turn", released[0]), turn)


def without(items: list[Json], refused: list[Json]) -> list[Json]:
    gone = set(map(id, refused))
    return [item for item in items if id(item) not in gone]
