"""A model's call, the answer that it gets, and the one run that this permits."""

from __future__ import annotations

import copy
import inspect
import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from custos.errors import CustosError, InvalidInput
from custos.gate import Result
from custos.gate.link import encode
from custos.gate.values import plain
from custos.protocol import strictjson

if TYPE_CHECKING:
    from custos.adapters.guard import Guard

WITHHELD = "The tool ran, but Custos could not check its output, so that is withheld. Do not run it again."
FAULT = "Custos could not judge this call. The tool did not run."

_log = logging.getLogger("custos")

#: Turns a framework's tool result into what the model will read, and whether the tool failed.
Reader = Callable[[Any], tuple[Any, bool]]


@dataclass
class Ask:
    """A model's call. `args` may be JSON text. A redirect may lead to the tools in `others`."""

    tool: str
    args: Any
    others: Container[str] = ()
    #: False where the framework can only run the call as the model wrote it.
    rewritable: bool = True
    server: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"server": self.server} if self.server else {}


@dataclass
class Permit:
    """The tool and arguments to run, once; or else `refusal`, for the model."""

    guard: Guard
    tool: str
    args: dict[str, Any]
    refusal: str = ""
    changed: bool = False
    #: The gate's result, or the pipeline's selected entry.
    release: Any = None

    def deferred(self) -> Self:
        """For a tool whose result comes later: the permit that is finished then, in this one's place."""
        later, self.release = copy.copy(self), None
        return later

    def finish(self, output: Any, error: bool = False) -> bool:
        """Record the outcome and report taint. False means that the model must not see the output."""
        if self.release is None:
            return True
        try:
            (self.guard.pipeline or self.guard.gate).finish(self.release, output, error=error)
        except CustosError as failure:
            return _withheld(failure)
        return True

    async def afinish(self, output: Any, error: bool = False) -> bool:
        if self.guard.pipeline or self.release is None:
            from asyncio import to_thread

            return await to_thread(self.finish, output, error)
        try:
            await self.guard.gate.afinish(self.release, output, error=error)
        except CustosError as failure:
            return _withheld(failure)
        return True

    def run(self, execute: Callable[[Self], Any], refuse: Callable[[str], Any], read: Reader) -> Any:
        """What `execute` returns, or what `refuse` makes of the text that the model gets instead."""
        if self.refusal:
            return refuse(self.refusal)
        try:
            with self.guard.running():
                result = execute(self)
        except BaseException as error:
            if self.finish(str(error), True) or not isinstance(error, Exception):
                raise
        else:
            if inspect.isawaitable(result):  # A plain function that starts an async one, for its caller.
                return self.arun(lambda _: result, refuse, read)
            if self.finish(*read(result)):
                return result
        return refuse(WITHHELD)

    async def arun(self, execute: Callable[[Self], Any], refuse: Callable[[str], Any], read: Reader) -> Any:
        if self.refusal:
            return refuse(self.refusal)
        try:
            with self.guard.running():
                result = execute(self)
                result = await result if inspect.isawaitable(result) else result
        except GeneratorExit:
            raise
        except BaseException as error:
            if await self.afinish(str(error), True) or not isinstance(error, Exception):
                raise
        else:
            if await self.afinish(*read(result)):
                return result
        return refuse(WITHHELD)


def as_is(result: Any) -> tuple[Any, bool]:
    return result, False


def _withheld(failure: CustosError) -> bool:
    _log.warning("a tool's output is withheld from the model: %s", failure)
    return False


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


@contextmanager
def refusing(permits: list[Permit]) -> Iterator[None]:
    try:
        yield
    except CustosError as failure:
        if isinstance(failure, InvalidInput):
            refusal = f"Custos can't judge this call: {failure}. The tool did not run."
        else:
            _log.warning("a tool call is refused because Custos can't be asked: %s", failure)
            refusal = "Custos, which must permit each call, is unavailable. The tool did not run."
        for permit in permits:
            permit.refusal = permit.refusal or refusal


def take_answer(permit: Permit, result: Result) -> None:
    permit.refusal = result.refusal
    if result.allowed:
        _release(permit, result.tool, result.args, result)


def _release(permit: Permit, tool: str, args: dict[str, Any], release: Any) -> None:
    # The gate hands back the caller's own objects wherever it changed nothing.
    same = args.keys() == permit.args.keys() and all(args[name] is permit.args[name] for name in args)
    permit.changed = tool != permit.tool or not (same or encode(plain(args)) == encode(plain(permit.args)))
    permit.tool, permit.args, permit.release = tool, args, release


def proposals(asks: Sequence[Ask], permits: list[Permit]) -> list[dict[str, Any]]:
    return [
        {"id": str(position), "name": permit.tool, "arguments": permit.args, **asks[position].options}
        for position, permit in enumerate(permits)
        if not permit.refusal
    ]


def take_selection(permits: list[Permit], result: dict[str, Any]) -> None:
    reasons = {report["tool_id"]: report["reason"] for report in result["gate_results"]}
    reasons |= {entry["id"]: entry["reason"] for entry in result["rejected"]}
    for entry in result["selected"]:
        _release(permits[int(entry["id"])], entry["name"], entry["arguments"], entry)
    for position, permit in enumerate(permits):
        if permit.release is None and not permit.refusal:
            reason = reasons.get(str(position)) or "it was not selected"
            worded = reason.endswith("The tool did not run.")
            permit.refusal = reason if worded else f"Custos denied this call: {reason}. The tool did not run."


def cannot_follow(ask: Ask, permit: Permit) -> bool:
    """Refuse a released call that the framework could only run in its original form."""
    if permit.refusal or not permit.changed:
        return False
    if permit.tool != ask.tool and (permit.tool not in ask.others or not ask.rewritable):
        permit.refusal = f"Custos redirects this call to {permit.tool}; call that tool instead."
    elif not ask.rewritable:
        permit.refusal = (
            f"Custos permits this call only with the arguments {encode(plain(permit.args)).decode()}."
        )
    else:
        return False
    permit.refusal += " The tool did not run."
    return True
