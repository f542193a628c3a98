"""Work that plain and async callers share is written once, as a flow: a generator that yields its steps.

`drive` takes each step in the caller's thread and `adrive` awaits it. Both send the step's value back in.
"""

import inspect
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

T = TypeVar("T")
Flow = Generator[Any, Any, T]


class Work(NamedTuple):
    """One piece of work in its two forms."""

    take: Callable[[], Any]
    atake: Callable[[], Awaitable[Any]]


def step(method: Any, *given: Any, **named: Any) -> Work:
    """Call a method, or its async twin, whose name begins with `a`."""
    twin = getattr(method.__self__, f"a{method.__name__}")
    return Work(partial(method, *given, **named), partial(twin, *given, **named))


class Invoke(Struct, frozen=True):
    """Call a function where the flow runs. An async driver awaits what it returns, if that is awaitable."""

    take: Callable[[], Any]

    async def atake(self) -> Any:
        value = self.take()
        return await value if inspect.isawaitable(value) else value


class Callback(NamedTuple):
    """Call a function of the user's, plain or async, which may wait for a person."""

    function: Callable[[Any], Any]
    argument: Any

    def take(self) -> Any:
        value = self.function(self.argument)
        if not inspect.iscoroutine(value):
            return value
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:  # This thread may already be inside an event loop.
            return pool.submit(asyncio.run, value).result()

    async def atake(self) -> Any:
        from custos.gate.threads import WAITING, in_thread

        value = await in_thread(WAITING, self.function, self.argument)
        return await value if inspect.isawaitable(value) else value


def drive(flow: Flow[T], take: Callable[[Any], Any] = methodcaller("take")) -> T:
    """Run a flow to its end. Errors and interruptions are thrown into it, so that it can tidy up."""
    stop = None
    try:
        wanted = next(flow)
        while True:
            try:
                value = take(wanted)
            except BaseException as error:
                stop = error if isinstance(error, StopIteration) else stop
                wanted = flow.throw(error)
            else:
                wanted = flow.send(value)
    except StopIteration as end:
        return end.value
    except RuntimeError as error:
        if stop is not None and error.__cause__ is stop:  # What a generator makes of a tool's StopIteration.
            raise stop from None
        raise


async def adrive(flow: Flow[T], take: Callable[[Any], Awaitable[Any]] = methodcaller("atake")) -> T:
    try:
        wanted = next(flow)
        while True:
            try:
                value = await take(wanted)
            except GeneratorExit:
                raise
            except BaseException as error:
                wanted = flow.throw(error)
            else:
                wanted = flow.send(value)
    except StopIteration as end:
        return end.value
