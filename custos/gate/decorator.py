"""The parts of `@gate.tool`: the wrapper, and turning a function's parameters into arguments and back."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from custos.errors import InvalidInput
from custos.gate.flows import Flow
from custos.gate.transport import Transport

Parameter = inspect.Parameter


def decorated(
    function: Callable[..., Any], calling: Callable[[Any, Any], Flow[Any]], transport: Transport
) -> Callable[..., Any]:
    """Return a function of the same kind as `function` that runs the flow `calling(given, named)`."""

    def gated(*given: Any, **named: Any) -> Any:
        return transport.run(calling(given, named))

    async def agated(*given: Any, **named: Any) -> Any:
        return await transport.arun(calling(given, named))

    async def yielding(*given: Any, **named: Any) -> AsyncGenerator[Any, Any]:
        output: Any = await agated(*given, **named)
        if not hasattr(output, "asend"):  # The call was redirected to another kind of tool.
            yield output
            return
        async with aclosing(output):
            resumed = output.asend(None)
            while True:
                try:
                    item = await resumed
                except StopAsyncIteration:
                    return
                try:
                    resumed = output.asend((yield item))
                except Exception as error:
                    resumed = output.athrow(error)

    if inspect.isasyncgenfunction(function):
        return functools.wraps(function)(yielding)
    return functools.wraps(function)(agated if inspect.iscoroutinefunction(function) else gated)


class Parameters:
    """A function's signature. Defaults count as given, so a policy judges what will really run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        is_method = parameters and parameters[0].name in ("self", "cls") and not owner.endswith("<locals>")
        #: The qualified name of the class, if this looks like a method.
        self.method_of = owner if is_method else ""
        self.keywords = next((p.name for p in parameters if p.kind is Parameter.VAR_KEYWORD), None)

    def split(
        self, given: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[..., Any]]:
        """The arguments to ask about, and a function that runs with the ones released."""
        bound = self.signature.bind(*given, **named)
        bound.apply_defaults()
        args = dict(bound.arguments)
        first = next(iter(args), "")
        kept = {first: args.pop(first)} if self.method_of and self._is_receiver(args[first]) else {}
        if self.keywords:
            extra = args.pop(self.keywords)
            if clash := extra.keys() & (args.keys() | kept.keys()):
                raise InvalidInput(f"the keyword {clash.pop()!r} hides a parameter of the same name")
            args.update(extra)
        return args, lambda **released: self.run({**released, **kept})

    def _is_receiver(self, value: Any) -> bool:
        """Only a method's own object or class goes unjudged, never a value that just has such a name."""
        kinds = type(value).__mro__ + (value.__mro__ if isinstance(value, type) else ())
        return any(kind.__qualname__ == self.method_of for kind in kinds)

    def run(self, args: dict[str, Any]) -> Any:
        given = []
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                given.extend(args.pop(name, ()))
            elif parameter.kind < Parameter.VAR_POSITIONAL:
                given.append(args.pop(name, parameter.default))
                if given[-1] is Parameter.empty:
                    raise TypeError(f"the released arguments lack {name!r}")
        return self.function(*given, **args)
