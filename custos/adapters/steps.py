"""Work that plain and async adapters share, written once as a generator of steps."""

from collections.abc import Coroutine, Generator
from typing import Any, NamedTuple, TypeVar

from custos.gate.link import adrive, drive

T = TypeVar("T")


class Step(NamedTuple):
    """A call of a method, or of its async twin, whose name begins with `a`."""

    method: Any
    given: tuple[Any, ...]
    named: dict[str, Any]


Steps = Generator[Step, Any, T]


def step(method: Any, *given: Any, **named: Any) -> Step:
    return Step(method, given, named)


def take(steps: Steps[T]) -> T:
    return drive(steps, lambda one: one.method(*one.given, **one.named))


def atake(steps: Steps[T]) -> Coroutine[Any, Any, T]:
    def twin(one: Step) -> Any:
        return getattr(one.method.__self__, f"a{one.method.__name__}")(*one.given, **one.named)

    return adrive(steps, twin)
