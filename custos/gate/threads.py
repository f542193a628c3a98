"""Threads for a gate's asyncio callers. The loop's own few must not all end up waiting for reviewers."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

#: How many threads may decide at once, and so share one flush.
DECIDING = 32
#: How many may wait for a person. A pool starts a thread only when it has none idle.
WAITING = 4096


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "custos")


def in_thread(pool_size: int, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(_pool(pool_size), context.run, function, *args)


os.register_at_fork(after_in_child=_pool.cache_clear)
