"""Which session a gate's calls belong to, and the `user` and `context` that go with them."""

from collections.abc import Mapping
from typing import Any, Self

from custos.evidence.records import new_id
from custos.gate.decorator import Parameters
from custos.gate.scope import Options, Scope, call_options, current_scope, merged, nested
from custos.gate.session import GateSession, Sessions
from custos.gate.transport import Transport

Args = Mapping[str, Any] | None


class SessionView:
    """The base of `Gate`. Each `session` is a copy that shares the transport and the decorated tools."""

    def __init__(
        self, transport: Transport, *, session: str | None = None, server: str | None = None
    ) -> None:
        self._transport = transport
        self._sessions = Sessions(transport, server)
        self._own = self._sessions.get(session or new_id())
        #: Whether the caller chose the session, or it was drawn at random.
        self.session_named = bool(session)
        #: `user` and `context`: the session's, and those that the current conversation may replace.
        self._options: Options = {}
        self._defaults: Options = {}
        self._tools: dict[str, Parameters] = {}
        self._is_view = False

    @property
    def session_id(self) -> str:
        return self._session.id

    @property
    def _session(self) -> GateSession:
        """The named session, or else the current conversation's, or else the gate's own."""
        scope = current_scope.get()
        if self.session_named or not scope.session or scope.owner not in (None, self._sessions):
            return self._own
        return self._sessions.get(scope.session)

    def _with(self, options: Options) -> Options:
        ambient = current_scope.get().options
        if self._defaults or ambient or self._options:
            return merged(merged(merged(self._defaults, ambient), self._options), options)
        return options

    def _view(self, **changes: Any) -> Self:
        gate = object.__new__(type(self))
        gate.__dict__.update(self.__dict__, _is_view=True, **changes)
        return gate

    def session(self, id: str, *, user: Any = None, context: Args = None) -> Self:
        """Return this gate for one conversation, with its own taint and vouching text.

        `user` (an id, or a mapping of `id` and `groups`) and `context` go with each of its calls.
        As a `with` block, it makes that conversation the current one.
        """
        options = merged(self._options, call_options(user, context))
        return self._view(_own=self._sessions.get(id), session_named=True, _options=options)

    def with_defaults(self, *, user: Any = None, context: Args = None) -> Self:
        """Return this gate with a `user` and `context` for the calls whose conversation gives none."""
        return self._view(_defaults=merged(self._defaults, call_options(user, context)))

    def current(self) -> Self:
        """Return this gate in the current conversation, or unchanged if there is none."""
        scope = current_scope.get()
        if not scope.session:
            return self
        session = self._sessions.get(scope.session)
        options = merged(self._options, scope.options)
        return self._view(_own=session, session_named=True, _options=options)

    def tool_scope(self) -> Scope:
        """Make the scope in which a tool runs that this gate released."""
        return self._tool_scope(self._session, self._with({}))

    def _tool_scope(self, session: GateSession, options: Options) -> Scope:
        inherited = call_options(options.get("user"), options.get("context")) if options else options
        return Scope(session.id, inherited, self._sessions, True, current_scope.get())

    def close(self) -> None:
        """Close the connection or ledger, which all of this gate's sessions share."""
        self._transport.close()

    def __enter__(self) -> Self:
        if self._is_view:
            current_scope.set(nested(self.session_id, self._options))
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_view:
            self.close()
        elif outer := current_scope.get().outer:
            current_scope.set(outer)
