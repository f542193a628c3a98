"""What every adapter does around a tool: ask, run what was released, and report."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from custos.adapters.permits import (
    Ask,
    Permit,
    Reader,
    arguments,
    as_is,
    cannot_follow,
    proposals,
    refusing,
    take_answer,
    take_selection,
)
from custos.adapters.steps import Steps, atake, step, take
from custos.errors import CustosError, InvalidInput
from custos.gate import Gate
from custos.gate.link import encode
from custos.gate.values import plain
from custos.home import home_path
from custos.mcp.recent import Recent
from custos.protocol import requests
from custos.protocol.canonical import sha256

if TYPE_CHECKING:
    from custos.selection.pipeline import DecisionPipeline

NOTES_KEPT, NOTE_SECONDS = 20_000, 24 * 3600

#: The guard of the tool that this code is running inside. An agent started here is a sub-agent.
_enclosing: ContextVar[Guard | None] = ContextVar("custos_enclosing", default=None)
_conversation: ContextVar[str | None] = ContextVar("custos_conversation", default=None)
_notes: weakref.WeakKeyDictionary[Any, Recent[Any]] = weakref.WeakKeyDictionary()
_notes_lock = threading.Lock()


class Ungated(CustosError):
    """This way of using the framework would run tools that Custos can't gate."""


class Blocked(CustosError, RuntimeError):
    """Calls were refused where no refusal can be handed to the model."""


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def conversation(id: str) -> Any:
    """A `with` block whose tool calls belong to the session `id`."""
    return holding(_conversation, id)


def current(own: Guard | None, named: object = None) -> Guard | None:
    """The guard for an agent, which may have none of its own but run inside a gated tool."""
    return own.now(named) if own else _enclosing.get()


@functools.lru_cache(1)
def _default_pipeline(home: Path) -> DecisionPipeline:
    """Shared, as `guard_agent_output` makes a guard for each turn and would open the files each time."""
    from custos.selection.pipeline import DecisionPipeline

    return DecisionPipeline()


class Guard:
    """A gate, a pipeline or both. `selection` holds `DecisionPipeline.guard`'s keywords."""

    def __init__(
        self,
        gate: Gate | None = None,
        *,
        vouch: bool = True,
        pipeline: DecisionPipeline | None = None,
        **selection: Any,
    ) -> None:
        if selection.get("rules") is not None and pipeline is None:
            pipeline = _default_pipeline(home_path().absolute())
        if not isinstance(gate, Gate) and (gate is not None or pipeline is None):
            raise InvalidInput("give a Gate, or pipeline= or rules=")
        if pipeline is None and (unknown := selection.keys() - {"rules"}):
            raise InvalidInput(f"{min(unknown)}= needs pipeline= or rules=")
        self.vouch, self.pipeline, self._selection = vouch, pipeline, {"top_k": None, **selection}
        self.gate: Any = None
        if pipeline:
            pipeline.guard([], **self._selection)  # Bad rules are the developer's to hear of, and now.
            gate = gate or pipeline._gate
        if gate:
            self._use(gate)

    def _use(self, gate: Gate) -> None:
        self.gate = gate
        if self.pipeline:
            self.pipeline = copy.copy(self.pipeline)
            self.pipeline._gate = gate

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # Sessions.

    def now(self, named: object = None) -> Self:
        """This guard in the present session. `named` is the framework's name for the conversation."""
        if self.gate is None:
            return self
        outer = _enclosing.get()
        chosen = _conversation.get() or (None if self.gate.session_named else named)
        name = outer.gate.session_id if outer and outer.gate else "" if chosen is None else str(chosen)
        if not name or name == self.gate.session_id:
            return self
        if len(name) > 256 or not name.isprintable():
            name = sha256(name.encode(errors="surrogatepass"))
        guard = copy.copy(self)
        guard._use(self.gate.session(name))
        return guard

    def running(self) -> Any:
        """A `with` block in which a released tool runs."""
        return holding(_enclosing, self)

    def note(self, key: Hashable, value: Any) -> None:
        """Keep something for this session, in bounded memory that all guards of one gate share."""
        with _notes_lock:
            self._notebook().put((self.gate and self.gate.session_id, key), value)

    def noted(self, key: Hashable) -> Any:
        with _notes_lock:
            return self._notebook().get((self.gate and self.gate.session_id, key))

    def _notebook(self) -> Recent[Any]:
        owner = self.gate._link if self.gate else self.pipeline
        if owner not in _notes:
            _notes[owner] = Recent(NOTES_KEPT, NOTE_SECONDS)
        return _notes[owner]

    def hear(self, texts: Iterable[Any]) -> None:
        """Vouch from the user's words. A sub-agent's "user" is a model, whose words vouch for nothing."""
        if self.gate is None or not self.vouch or _enclosing.get():
            return
        for text in texts:
            if isinstance(text, str) and not self.noted(key := ("heard", hash(text))):
                self.gate.user(text)
                self.note(key, True)

    # Asking.

    def admit(self, asks: Sequence[Ask]) -> list[Permit]:
        """A permit for each of a turn's calls. Whatever goes wrong in Custos is a refusal."""
        return take(self._admitting(asks))

    async def aadmit(self, asks: Sequence[Ask]) -> list[Permit]:
        return await atake(self._admitting(asks))

    def _admitting(self, asks: Sequence[Ask]) -> Steps[list[Permit]]:
        permits = [self._read(ask) for ask in asks]
        if self.pipeline:
            with refusing(permits):
                chosen = yield step(self.pipeline.guard, proposals(asks, permits), **self._selection)
                take_selection(permits, chosen)
        try:
            for ask, permit in zip(asks, permits, strict=True):
                if not self.pipeline and not permit.refusal:
                    with refusing([permit]):
                        answer = yield step(self.gate.authorize, permit.tool, permit.args, **ask.options)
                        take_answer(permit, answer)
                if cannot_follow(ask, permit):
                    yield step(permit.finish, None, True)
        except GeneratorExit:
            raise
        except BaseException:
            for permit in permits:
                if permit.release and not permit.refusal:  # It will never run.
                    yield step(permit.finish, None, True)
            raise
        return permits

    def run(
        self, ask: Ask, execute: Callable[[Permit], Any], refuse: Callable[[str], Any], read: Reader = as_is
    ) -> Any:
        return self.admit([ask])[0].run(execute, refuse, read)

    async def arun(
        self, ask: Ask, execute: Callable[[Permit], Any], refuse: Callable[[str], Any], read: Reader = as_is
    ) -> Any:
        return await (await self.aadmit([ask]))[0].arun(execute, refuse, read)

    def _read(self, ask: Ask) -> Permit:
        permit = Permit(self, ask.tool, {})
        with refusing([permit]):
            permit.args = arguments(ask.args)
            if self.pipeline:  # One malformed call would make it refuse the whole turn.
                requests.parse_call(encode({"tool": ask.tool, "args": plain(permit.args)}))
        return permit
