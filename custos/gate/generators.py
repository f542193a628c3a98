"""Tools that yield their output. Each item is screened and masked before the caller gets it."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from custos.gate.flows import Flow, Invoke
from custos.gate.output import prepare_error
from custos.gate.result import Result
from custos.gate.scope import Scope, current_scope, holding

if TYPE_CHECKING:
    from custos.gate.session import GateSession
    from custos.trust.unfinished import WaitingItems

#: How much text on each side of a break between two items is also read as one.
OVERLAP = 256
_ENDED = object()


def is_lazy(output: Any) -> bool:
    """Say whether a tool's output is still to be computed: a generator, or an iterator such as `map`."""
    kind = type(output)
    return kind is AsyncGeneratorType or (
        kind.__module__ in ("builtins", "itertools") and "__next__" in vars(kind)
    )


class YieldedOutput:
    def __init__(self, session: GateSession, permit: Result, scope: Scope) -> None:
        self._session, self._permit, self._scope = session, permit, scope
        self._tail, self._finished = "", False
        self._waiting: WaitingItems | None = None
        if permit.redact:
            from custos.trust import unfinished

            self._waiting = unfinished.WaitingItems(permit.redact)
        #: Items that the caller has yet to get, and what the tool raised after them.
        self._ready: deque[Any] = deque()
        self._error: Exception | None = None

    def wrap(self, output: Any) -> Any:
        """Return a generator of the same kind as `output` that yields the same items."""
        # Each is run to its first `yield`, so that closing it unread still records the outcome.
        if isinstance(output, AsyncGeneratorType):
            aitems = self._aitems(output)
            with suppress(StopIteration):
                aitems.asend(None).send(None)
            return aitems
        items = self._items(output if isinstance(output, GeneratorType) else (item for item in output))
        next(items)
        return items

    def _items(self, source: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        run, returned = self._session.transport.run, []

        def advance(method: Any, *given: Any) -> Any:
            try:
                return method(*given)
            except StopIteration as end:
                returned.append(end.value)
                return _ENDED

        read, reply = partial(advance, source.send, None), None
        try:
            yield None
            while (item := run(self._next(read, reply))) is not _ENDED:
                try:
                    reply = None if (sent := (yield item)) is None else partial(advance, source.send, sent)
                except Exception as error:
                    reply = partial(advance, source.throw, error)
            run(self._screen(returned[0]))
            return self._permit.masked(returned[0])
        finally:
            run(self._close(source.close))

    async def _aitems(self, source: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        run = self._session.transport.arun

        async def advance(method: Any, *given: Any) -> Any:
            try:
                return await method(*given)
            except StopAsyncIteration:
                return _ENDED

        read, reply = partial(advance, source.asend, None), None
        try:
            yield None
            while (item := await run(self._next(read, reply))) is not _ENDED:
                try:
                    reply = None if (sent := (yield item)) is None else partial(advance, source.asend, sent)
                except Exception as error:
                    reply = partial(advance, source.athrow, error)
        finally:
            await run(self._close(source.aclose))

    def _next(self, read: Any, reply: Any) -> Flow[Any]:
        """`reply` resumes the tool with what the caller sent or threw, and `read` with nothing."""
        if reply and (self._ready or self._waiting):
            raise RuntimeError("this generator was read ahead to mask secrets, so it takes no send or throw")
        while not self._ready:
            self._ready += yield from self._read(reply or read)
            reply = None
        if (item := self._ready.popleft()) is _ENDED and self._error:
            raise self._error
        return item

    def _read(self, resume: Any) -> Flow[list[Any]]:
        """Run the tool to its next item, and return those that the caller may now have."""
        try:
            item = yield from self._in_tool(resume)
        except Exception as error:
            item, self._error = _ENDED, error
        if item is _ENDED:
            return [*(self._waiting.rest() if self._waiting else ()), _ENDED]
        yield from self._screen(item)
        return [item] if self._waiting is None else self._waiting.add(item)

    def _close(self, close: Any) -> Flow[None]:
        yield from self._in_tool(close)
        yield from self._finish(None, False)

    def _in_tool(self, work: Any) -> Flow[Any]:
        try:
            with holding(current_scope, self._scope):
                return (yield Invoke(work))
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self._finish(str(error), True)
            prepare_error(error, self._permit.notice, self._permit.redact)
            raise

    def _finish(self, output: Any, error: bool) -> Flow[None]:
        if not self._finished:
            self._finished = True
            yield from self._session.finish(self._permit, output, error, 0, error)

    def _screen(self, item: Any) -> Flow[None]:
        if item is not None:
            yield from self._session.screen(self._permit, item, False)
        if self._permit.scan and item is not None:
            from custos.trust.content import texts
            from custos.trust.scanner import scan

            text = "".join(texts(item))
            if self._tail and scan(across := self._tail + text[:OVERLAP]).injection:
                yield from self._session.screen(self._permit, across, False)
            self._tail = (self._tail + text)[-OVERLAP:]
