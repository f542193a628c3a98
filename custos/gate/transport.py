"""How a gate reaches whoever decides: the requests that its flows yield, and the base of the transports."""

from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

import msgspec

from custos.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    RequestFailed,
    TooLarge,
    Unauthorized,
)
from custos.gate.flows import Flow, adrive, drive
from custos.gate.result import Result
from custos.protocol import answers

T = TypeVar("T")
#: One of the types in `ANSWERS`.
Answer = Any

#: The type of each operation's answer. Only an auditor reads a receipt's fields.
ANSWERS: dict[str, Any] = {
    "call": answers.Decided,
    "check": answers.Checked,
    "status": answers.CallStatus,
    "claim": answers.Released,
    "answer": answers.Answered,
    "cancel": answers.Cancelled,
    "outcome": answers.Recorded,
    "taint": answers.SessionTaint,
    "describe": answers.ChangedTools,
    "whoami": answers.Identity,
    "receipt": dict[str, Any],
}
_ERRORS = {
    kind.status: kind for kind in (InvalidInput, Unauthorized, Forbidden, NotFound, Conflict, TooLarge)
}
_encode = msgspec.json.Encoder().encode


class Request(msgspec.Struct, frozen=True):
    """One operation of the agent API. `id` names its call or session."""

    op: str
    id: str | None
    body: dict[str, Any]
    timeout: float | None = None


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        raise InvalidInput("a string holds a lone surrogate", code="lone_surrogate") from None
    except ValueError:
        raise InvalidInput("an integer has too many digits", code="invalid_json") from None


def decode(op: str, status: int, body: bytes | msgspec.Raw) -> Answer | RequestFailed:
    """Return a server's answer to an operation as its type, or the exception that the answer stands for."""
    if status == 200:
        return msgspec.json.decode(body, type=ANSWERS[op])
    return error_from(status, msgspec.json.decode(body))


def error_from(status: int, body: Any) -> RequestFailed:
    error = msgspec.convert(body, answers.Error).error
    return _ERRORS.get(status, RequestFailed)(error.message, code=error.code, status=status)


def status_of(held: Result, status: answers.Status, reason: str = "") -> answers.CallStatus:
    """Return a held call's status, where the client knows it without asking."""
    return answers.CallStatus(held.id, status, reason, held.decision, held.rule, held.policy_hash)


def warn_of_lost_outcome(failure: Exception) -> None:
    """The tool has run, so raising would lose its result and invite a second run."""
    import logging

    logging.getLogger("custos").warning("a call's outcome is not recorded: %s", failure)


class Transport:
    """A way to whoever decides: the server, or a policy and a ledger in this process."""

    def ask(self, request: Request) -> Answer:
        raise NotImplementedError

    async def aask(self, request: Request) -> Answer:
        from custos.gate.threads import DECIDING, WAITING, in_thread

        return await in_thread(WAITING if request.body.get("wait") else DECIDING, self.ask, request)

    def posted(self, request: Request) -> bool:
        """Take a request whose answer nobody needs, if the transport can deliver it without its caller."""
        return False

    def review(self, held: Result, wait: float | None) -> Flow[answers.CallStatus]:
        """The held call's status, once it is settled or `wait` seconds have passed."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def run(self, flow: Flow[T]) -> T:
        return drive(flow, self._perform)

    def arun(self, flow: Flow[T]) -> Coroutine[Any, Any, T]:
        return adrive(flow, self._aperform)

    def _perform(self, step: Any) -> Any:
        return self.ask(step) if type(step) is Request else step.take()

    def _aperform(self, step: Any) -> Awaitable[Any]:
        return self.aask(step) if type(step) is Request else step.atake()
