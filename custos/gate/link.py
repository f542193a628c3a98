"""A gate's conversation with its judge, written once as generators and driven by threads or by asyncio."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, NamedTuple, TypeVar

import msgspec

from custos.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    RequestFailed,
    TooLarge,
    Unauthorized,
)
from custos.gate.result import Result

T = TypeVar("T")
Step = TypeVar("Step")
Answer = dict[str, Any]

_ERRORS = {
    kind.status: kind for kind in (InvalidInput, Unauthorized, Forbidden, NotFound, Conflict, TooLarge)
}
_encode = msgspec.json.Encoder().encode


class Request(NamedTuple):
    """One operation of the agent API. `id` names its call or session."""

    op: str
    id: str | None
    body: dict[str, Any]
    timeout: float | None = None
    #: For a local gate, which keeps nothing of a call once it is released.
    trace_id: str = ""


class Callback(NamedTuple):
    """A function of the user's, plain or async, whose value the flow needs."""

    function: Callable[[Result], Any]
    argument: Result


Flow = Generator[Request | Callback, Any, T]


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        raise InvalidInput("a string holds a lone surrogate", code="lone_surrogate") from None


def error_from(status: int, body: Answer) -> RequestFailed:
    error = body["error"]
    return _ERRORS.get(status, RequestFailed)(error["message"], code=error["code"], status=status)


def warn_of_lost_outcome(failure: Exception) -> None:
    """The tool has run, so raising would lose its result and invite a second run."""
    import logging

    logging.getLogger("custos").warning("a call's outcome is not recorded: %s", failure)


class Link:
    """A way to whoever decides: the server, or a policy and a ledger in this process."""

    def ask(self, request: Request) -> Answer:
        raise NotImplementedError

    async def aask(self, request: Request) -> Answer:
        from custos.gate.threads import DECIDING, WAITING, in_thread

        return await in_thread(WAITING if request.body.get("wait") else DECIDING, self.ask, request)

    def posted(self, request: Request) -> bool:
        """Take a request whose answer nobody needs, if this link can deliver it without its caller."""
        return False

    def review(self, held: Result, wait: float | None) -> Flow[Answer]:
        """The held call's status, once it is settled or `wait` seconds have passed."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def run(self, flow: Flow[T]) -> T:
        return drive(flow, self._perform)

    def arun(self, flow: Flow[T]) -> Coroutine[Any, Any, T]:
        return adrive(flow, self._aperform)

    def _perform(self, step: Request | Callback) -> Any:
        return self.ask(step) if isinstance(step, Request) else _call_back(step)

    def _aperform(self, step: Request | Callback) -> Awaitable[Any]:
        return self.aask(step) if isinstance(step, Request) else _acall_back(step)


def drive(flow: Generator[Step, Any, T], take: Callable[[Step], Any]) -> T:
    """Send a flow what `take` makes of each step. Errors and interruptions are thrown in, to tidy up."""
    try:
        step = next(flow)
        while True:
            try:
                answer = take(step)
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(answer)
    except StopIteration as end:
        return end.value


async def adrive(flow: Generator[Step, Any, T], take: Callable[[Step], Awaitable[Any]]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                answer = await take(step)
            except GeneratorExit:
                raise
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(answer)
    except StopIteration as end:
        return end.value


def _call_back(step: Callback) -> Any:
    value = step.function(step.argument)
    if not inspect.iscoroutine(value):
        return value
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:  # This thread may already be inside an event loop.
        return pool.submit(asyncio.run, value).result()


async def _acall_back(step: Callback) -> Any:
    from custos.gate.threads import WAITING, in_thread

    # A plain callback may wait on a person, which must not stop the loop.
    value = await in_thread(WAITING, step.function, step.argument)
    return await value if inspect.isawaitable(value) else value
