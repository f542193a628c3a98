"""The current conversation, which decorated tools, adapters and gates with no named session follow."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from custos.protocol.canonical import sha256

Options = dict[str, Any]


class Scope(Struct, frozen=True):
    """A `with` block, or a running tool, and what it says about the calls that are made inside it."""

    session: str | None = None
    #: `user` and `context`.
    options: Options = {}
    #: The sessions of the gate that opened it. None where it speaks for every gate.
    owner: object = None
    #: Whether a gated tool is running. An agent that starts there takes its orders from a model.
    in_tool: bool = False
    outer: Any = None


current_scope: ContextVar[Scope] = ContextVar("custos_scope", default=Scope())  # noqa: B039


def session_name(name: str) -> str:
    """Make a session's id of a conversation's name, which may be too long or hold odd characters."""
    return name if len(name) <= 256 and name.isprintable() else sha256(name.encode(errors="surrogatepass"))


def call_options(user: Any = None, context: Mapping[str, Any] | None = None) -> Options:
    return {name: value for name, value in (("user", user), ("context", context)) if value is not None}


def merged(outer: Options, inner: Options) -> Options:
    """Combine two sets of options. The inner ones win, and `context` is combined key by key."""
    if not (outer and inner):
        return inner or outer
    options = outer | {name: value for name, value in inner.items() if value is not None}
    if isinstance(outer.get("context"), Mapping) and isinstance(inner.get("context"), Mapping):
        options["context"] = {**outer["context"], **inner["context"]}
    return options


def nested(session: str | None, options: Options) -> Scope:
    """Make the scope of a `with` block inside the current one."""
    outer = current_scope.get()
    owner = None if session else outer.owner
    return Scope(session or outer.session, merged(outer.options, options), owner, outer.in_tool, outer)


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def conversation(
    id: str | None = None, *, user: Any = None, context: Mapping[str, Any] | None = None
) -> AbstractContextManager[None]:
    """Return a `with` block whose tool calls belong to the session `id`, and carry `user` and `context`."""
    session = session_name(str(id)) if id else None
    return holding(current_scope, nested(session, call_options(user, context)))
