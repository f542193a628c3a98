"""Calling the user's callbacks, plain or async, from plain or async code."""

import inspect
from collections.abc import Callable
from typing import Any

from custos.gate.link import Callback, Flow, Link

# The loop holds tasks only weakly.
_running: set[Any] = set()


def notify(callback: Callable[[Any], Any] | None, argument: Any) -> None:
    """Call a callback whose answer is not needed. An async one joins the running loop, if there is one."""
    if callback is None or not inspect.iscoroutine(started := callback(argument)):
        return
    import asyncio

    try:
        task = asyncio.get_running_loop().create_task(started)
    except RuntimeError:
        task = None
    if task is None:
        asyncio.run(started)
    else:
        _running.add(task)
        task.add_done_callback(_running.discard)


async def anotify(callback: Callable[[Any], Any] | None, argument: Any) -> None:
    if callback is not None and inspect.isawaitable(started := callback(argument)):
        await started


def ask(callback: Callable[..., Any], *arguments: Any) -> Any:
    """Wait for a callback's answer, as a gate does."""
    return Link().run(_asking(callback, arguments))


async def aask(callback: Callable[..., Any], *arguments: Any) -> Any:
    return await Link().arun(_asking(callback, arguments))


def _asking(callback: Callable[..., Any], arguments: Any) -> Flow[Any]:
    return (yield Callback(lambda _: callback(*arguments), arguments))
