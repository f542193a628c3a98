"""Stepping into a framework where it has no hook that can stop a tool."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def intercept(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Send calls of `owner.name` to the decorated function, with the original as its first argument.

    A release that lacks the function fails here, at import, rather than running its tools ungated.
    """
    if not hasattr(owner, name):
        raise ImportError(f"Custos can't gate this release: {owner.__name__}.{name} is gone")
    stored = inspect.getattr_static(owner, name)
    original = getattr(stored, "__func__", stored)

    def install(replacement: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            return replacement(original, *given, **named)

        async def acall(*given: Any, **named: Any) -> Any:
            return await replacement(original, *given, **named)

        wrapper: Any = functools.wraps(original)(acall if inspect.iscoroutinefunction(original) else call)
        setattr(owner, name, wrapper if original is stored else type(stored)(wrapper))
        return replacement

    return install


def for_each_subclass(base: type, prepare: Callable[[type], None]) -> None:
    """Call `prepare` with `base` and each of its subclasses, also those that are defined later."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, /, **named: Any) -> None:
        if own:
            own.__func__(kind, **named)
        else:
            super(base, kind).__init_subclass__(**named)  # type: ignore[arg-type]
        prepare(kind)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment, method-assign]
    kinds: list[Any] = [base]
    for kind in kinds:
        prepare(kind)
        kinds += [subclass for subclass in kind.__subclasses__() if subclass not in kinds]
