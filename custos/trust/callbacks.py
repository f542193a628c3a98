"""Calling a callback of the user's, plain or async, without waiting for it."""

import inspect
from collections.abc import Callable
from typing import Any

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
