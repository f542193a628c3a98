"""Turning a Python function's parameters into a call's arguments, and back."""

import inspect
from collections.abc import Callable
from typing import Any

from custos.errors import InvalidInput

Parameter = inspect.Parameter


class Parameters:
    """A function's signature. Defaults count as given, so a policy judges what will really run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        self.receiver = parameters[0].name if parameters and parameters[0].name in ("self", "cls") else None
        self.keywords = next((p.name for p in parameters if p.kind is Parameter.VAR_KEYWORD), None)

    def split(
        self, given: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[..., Any]]:
        """The arguments to ask about, and a function that runs with the ones released."""
        bound = self.signature.bind(*given, **named)
        bound.apply_defaults()
        args = dict(bound.arguments)
        kept = {self.receiver: args.pop(self.receiver)} if self.receiver else {}
        if self.keywords:
            extra = args.pop(self.keywords)
            if clash := extra.keys() & (args.keys() | kept.keys()):
                raise InvalidInput(f"the keyword {clash.pop()!r} hides a parameter of the same name")
            args.update(extra)
        return args, lambda **released: self.run({**released, **kept})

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
