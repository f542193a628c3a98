"""A model's call, the answer that it gets, and the one run that a release allows."""

from __future__ import annotations

import copy
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

from custos.errors import CustosError, InvalidInput
from custos.gate.flows import Flow, Invoke, adrive, drive
from custos.gate.generators import is_lazy
from custos.gate.output import masked, prepare_error
from custos.gate.transport import encode
from custos.gate.values import plain
from custos.protocol import strictjson
from custos.protocol.answers import Redaction
from custos.trust.content import Yielded

WITHHELD = "The tool ran, but Custos could not check its output, so that is withheld. Do not run it again."
FAULT = "Custos could not judge this call. The tool did not run."

_log = logging.getLogger("custos")

#: Turns a framework's tool result into what the model will read, and whether the tool failed.
Reader = Callable[[Any], tuple[Any, bool]]


@dataclass
class ModelCall:
    """A model's call. `args` may be JSON text. A redirect may lead to the tools in `others`."""

    tool: str
    args: Any
    others: Container[str] = ()
    #: False where the framework can only run the call as the model wrote it.
    rewritable: bool = True
    server: str | None = None
    #: What names this call in a run that can pause: the same after a resume, and for no other call.
    key: Any = None

    @property
    def options(self) -> dict[str, Any]:
        return {"server": self.server} if self.server else {}


class Releaser(Protocol):
    """Whoever released a call: it marks the run, and records the outcome."""

    def running(self) -> AbstractContextManager[None]: ...

    def finishing(self, release: Any, output: Any, error: bool) -> Flow[None]: ...


def as_is(result: Any) -> tuple[Any, bool]:
    return result, False


def with_notice(output: Any, notice: str, text_kind: str = "text") -> Any:
    """Return a tool's output followed by `notice`. A list of content blocks gets one of `text_kind`."""
    if output is None or isinstance(output, str):
        return f"{output}\n\n{notice}" if output else notice
    if isinstance(output, list) and all(isinstance(block, dict) and "type" in block for block in output):
        return [*output, {"type": text_kind, "text": notice}]
    return [output, notice]


@dataclass
class JudgedCall:
    """The tool and arguments to run, once; or else `refusal`, for the model."""

    releaser: Releaser
    tool: str
    args: dict[str, Any]
    refusal: str = ""
    #: Tells the model that a reviewer or the policy changed its call.
    notice: str = ""
    #: What the releaser needs back with the outcome.
    release: Any = None
    #: What the policy wants masked in the output.
    redact: Redaction | None = None
    #: What to tell the program, if the run is to pause until a reviewer has decided.
    pause: dict[str, str] | None = None

    @property
    def changed(self) -> bool:
        return bool(self.notice)

    def released(self, tool: str, args: dict[str, Any], notice: str, release: Any) -> None:
        self.tool, self.args, self.notice, self.release = tool, args, notice, release

    def masked(self, result: Any) -> Any:
        """Return a tool's result with its secrets masked. A message keeps the id that ties it to its call."""
        if (safe := masked(result, self.redact)) is not result and type(safe) is type(result):
            for name in getattr(result, "__dict__", {}).keys() & {"tool_call_id", "call_id"}:
                vars(safe)[name] = vars(result)[name]
        return safe

    def deferred(self) -> Self:
        """For a tool whose result comes later, return the call that is finished then, in this one's place."""
        later, self.release = copy.copy(self), None
        return later

    def finishing(self, output: Any, error: bool = False) -> Flow[bool]:
        """Record the outcome and report taint. False means that the model must not see the output."""
        try:
            if self.release is not None:
                yield from self.releaser.finishing(self.release, output, error)
        except CustosError as failure:
            _log.warning("a tool's output is withheld from the model: %s", failure)
            return False
        return True

    def run(self, *how: Any, **more: Any) -> Any:
        return drive(self.running(*how, **more))

    async def arun(self, *how: Any, **more: Any) -> Any:
        return await adrive(self.running(*how, **more))

    def running(
        self,
        execute: Callable[[Self], Any],
        refuse: Callable[[str], Any],
        read: Reader = as_is,
        tell: Callable[[Any, str], Any] = with_notice,
    ) -> Flow[Any]:
        """Return what `execute` does, or what `refuse` makes of the text that the model gets instead.

        `tell` adds the notice of a change to the result.
        """
        if self.refusal:
            return refuse(self.refusal)
        try:
            with self.releaser.running():
                result = yield Invoke(partial(execute, self))
                if isinstance(result, AsyncIterator):
                    result = yield Invoke(partial(_collected, result))
                result = computed(result)
        except GeneratorExit:
            raise
        except BaseException as error:
            if (yield from self.finishing(str(error), True)) or not isinstance(error, Exception):
                prepare_error(error, self.notice, self.redact)
                raise
        else:
            if inspect.isawaitable(result):  # A plain function that starts an async one, for its caller.
                return self.arun(lambda _: result, refuse, read, tell)
            if (yield from self.finishing(*read(result))):
                result = self.masked(result)
                return tell(result, self.notice) if self.notice else result
        return refuse(WITHHELD)


def computed(output: Any, depth: int = 4) -> Any:
    """Return output with lists in place of its generators, which the framework would read after the scan."""
    if is_lazy(output) and isinstance(output, Iterator):
        return Yielded(output)
    if depth and type(output) in (dict, list, tuple):
        old = list(output.values()) if type(output) is dict else output
        new = [item if type(item) is str else computed(item, depth - 1) for item in old]
        if any(one is not other for one, other in zip(new, old, strict=True)):
            return dict(zip(output, new, strict=True)) if type(output) is dict else new
    return output


async def _collected(items: AsyncIterator[Any]) -> list[Any]:
    return Yielded([item async for item in items])


def faulted(fault: Exception) -> str:
    """The refusal for a framework that would swallow this exception, or hang on it."""
    _log.warning("a tool call is refused after a %s", type(fault).__name__)
    return FAULT


def arguments(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = strictjson.loads(given.encode(errors="surrogatepass")) if given.strip() else None
    if given is not None and not isinstance(given, dict):
        raise InvalidInput("the arguments are not a JSON object")
    return given or {}


def as_declared(args: dict[str, Any], declared: Sequence[str]) -> dict[str, Any]:
    """For a tool that takes its only argument under any name, which would get it past a rule on that name."""
    return dict(zip(declared, args.values(), strict=True)) if len(args) == len(declared) == 1 else args


def unjudgeable(cause: InvalidInput) -> str:
    return f"Custos can't judge this call: {cause}. The tool did not run."


@contextmanager
def refusing(judged_calls: list[JudgedCall]) -> Iterator[None]:
    try:
        yield
    except CustosError as failure:
        if isinstance(failure, InvalidInput):
            refusal = unjudgeable(failure)
        else:
            _log.warning("a tool call is refused because Custos can't be asked: %s", failure)
            refusal = "Custos, which must permit each call, is unavailable. The tool did not run."
        for judged in judged_calls:
            judged.refusal = judged.refusal or refusal


def cannot_follow(ask: ModelCall, judged: JudgedCall) -> bool:
    """Refuse a released call that the framework could only run in its original form."""
    if judged.refusal or not judged.changed:
        return False
    if judged.tool != ask.tool and (judged.tool not in ask.others or not ask.rewritable):
        judged.refusal = f"Custos redirects this call to {judged.tool}; call that tool instead."
    elif not ask.rewritable:
        judged.refusal = (
            f"Custos permits this call only with the arguments {encode(plain(judged.args)).decode()}."
        )
    else:
        return False
    judged.refusal += " The tool did not run."
    return True
