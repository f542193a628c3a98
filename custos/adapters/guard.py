"""What every adapter does around a tool: find the session, ask the gate, and report the outcome."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from msgspec.structs import replace

from custos.adapters.calls import JudgedCall, ModelCall, arguments, cannot_follow, refusing
from custos.errors import InvalidInput
from custos.forks import memory_lock
from custos.gate import Gate, Result
from custos.gate.flows import Flow, adrive, drive, step
from custos.gate.scope import current_scope, holding, session_name
from custos.gate.values import copied
from custos.mcp.recent import Recent

NOTES_KEPT, NOTE_SECONDS = 20_000, 24 * 3600

#: The guard of the tool that this code is running inside. An agent started here is a sub-agent.
_enclosing: ContextVar[Guard | None] = ContextVar("custos_enclosing", default=None)
_notes: weakref.WeakKeyDictionary[Any, Recent[Any]] = weakref.WeakKeyDictionary()


def current(own: Guard | None, named: object = None) -> Guard | None:
    """Return the guard for an agent, which may have none of its own but run inside a gated tool."""
    return own.in_session(named) if own else _enclosing.get()


class Guard:
    """An adapter's use of a gate. `user` and `context` go with each call whose conversation gives none."""

    #: Whether a turn's calls must be judged together, because they are ranked against each other.
    ranks = False
    #: A subclass may have none.
    gate: Any

    def __init__(
        self, gate: Gate, *, vouch: bool = True, user: Any = None, context: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(gate, Gate):
            raise InvalidInput("give a Gate")
        self.vouch = vouch
        self._use(
            gate if user is None and context is None else gate.with_defaults(user=user, context=context)
        )

    def _use(self, gate: Gate) -> None:
        self.gate = gate

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # Sessions.

    def in_session(self, named: object = None) -> Self:
        """Return this guard in the present session. `named` is the framework's name for the conversation."""
        if self.gate is None:
            return self
        outer, scope = _enclosing.get(), current_scope.get()
        if outer and outer.gate:
            name = outer.gate.session_id
        else:
            name = scope.session or (
                "" if self.gate.session_named or named is None else session_name(str(named))
            )
        if not (name or scope.options):
            return self
        guard = copy.copy(self)
        guard._use(self.gate.session(name or self.gate.session_id, **scope.options))
        return guard

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark a `with` block in which a released tool runs."""
        scope = self.gate.tool_scope() if self.gate else replace(current_scope.get(), in_tool=True)
        with holding(_enclosing, self), holding(current_scope, scope):
            yield

    def note(self, key: Hashable, value: Any) -> None:
        """Keep something for this session, in bounded memory that all guards of one gate share."""
        with memory_lock:
            self._notes().put((self.gate and self.gate.session_id, key), value)

    def noted(self, key: Hashable) -> Any:
        with memory_lock:
            return self._notes().get((self.gate and self.gate.session_id, key))

    def _notes(self) -> Recent[Any]:
        if (owner := self._notes_owner()) not in _notes:
            _notes[owner] = Recent(NOTES_KEPT, NOTE_SECONDS)
        return _notes[owner]

    def _notes_owner(self) -> object:
        return self.gate._transport

    def vouch_from(self, texts: Iterable[Any]) -> None:
        """Vouch from the user's words. A sub-agent's "user" is a model, whose words vouch for nothing."""
        if self.gate is None or not self.vouch or current_scope.get().in_tool:
            return
        for text in texts:
            if isinstance(text, str) and not self.noted(key := ("said", hash(text))):
                self.gate.user(text)
                self.note(key, True)

    # Asking.

    def judge(self, calls: Sequence[ModelCall]) -> list[JudgedCall]:
        """Ask about each of a turn's calls. Whatever goes wrong in Custos is a refusal."""
        return drive(self.judging(calls))

    async def ajudge(self, calls: Sequence[ModelCall]) -> list[JudgedCall]:
        return await adrive(self.judging(calls))

    def judging(self, calls: Sequence[ModelCall]) -> Flow[list[JudgedCall]]:
        judged_calls = [JudgedCall(self, call.tool, {}) for call in calls]
        pairs = list(zip(calls, judged_calls, strict=True))
        for call, judged in pairs:
            with refusing([judged]):
                judged.args = copied(arguments(call.args))
        try:
            yield from self._asking(pairs)
            for call, judged in pairs:
                if cannot_follow(call, judged):
                    yield from judged.finishing(None, True)
        except GeneratorExit:
            raise
        except BaseException:
            for judged in judged_calls:
                if judged.release and not judged.refusal:  # It will never run.
                    yield from judged.finishing(None, True)
            raise
        return judged_calls

    def _asking(self, pairs: list[tuple[ModelCall, JudgedCall]]) -> Flow[None]:
        for call, judged in pairs:
            if not judged.refusal:
                with refusing([judged]):
                    result = yield from self._authorizing(call, judged)
                    judged.refusal, judged.redact = result.refusal, result.redact
                    if result.allowed:
                        judged.released(result.tool, result.args, result.notice, result)

    def _authorizing(self, call: ModelCall, judged: JudgedCall) -> Flow[Result]:
        return (yield step(self.gate.authorize, judged.tool, judged.args, **call.options))

    def finishing(self, release: Any, output: Any, error: bool) -> Flow[None]:
        yield step(self.gate.finish, release, output, error=error)

    def run(self, call: ModelCall, *how: Callable[..., Any], **more: Callable[..., Any]) -> Any:
        """Judge one call, and go on as `JudgedCall.run` does."""
        return self.judge([call])[0].run(*how, **more)

    async def arun(self, call: ModelCall, *how: Callable[..., Any], **more: Callable[..., Any]) -> Any:
        return await (await self.ajudge([call]))[0].arun(*how, **more)
