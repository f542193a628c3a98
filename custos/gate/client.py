"""The public face of a gate. Every method has an async twin that runs the same flow."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from custos.call import Taint
from custos.errors import CallRefused, InvalidInput
from custos.gate.decorator import Parameters, decorated
from custos.gate.flows import Flow, Invoke
from custos.gate.generators import YieldedOutput, is_lazy
from custos.gate.output import prepare_error
from custos.gate.result import Fingerprints, Result
from custos.gate.scope import Options, current_scope
from custos.gate.transport import Request
from custos.gate.views import Args, SessionView

if TYPE_CHECKING:
    from custos.policy import Policy
    from custos.trust.scanner import Findings

Tool = Callable[..., Any]
Path = str | os.PathLike[str]

TIMEOUT_SECONDS = 15.0


class Gate(SessionView):
    """Make one with `Gate.connect` or `Gate.local`. Threads and tasks may share it.

    `options` are the optional fields of a call: `server`, `risk`, `confidence`, `context`, `trace_id`,
    `vouched`, `restrict`, `token`, `definition`, `user`, `can_ask` and `id`. Of all who ask with
    one `id`, one is allowed, and the others get the status `duplicate`.
    """

    @classmethod
    def connect(
        cls,
        url: str | None = None,
        key: str | None = None,
        *,
        session: str | None = None,
        server: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        transport: Literal["websocket", "http"] = "websocket",
    ) -> Self:
        """A gate on a server. A request is retried for `timeout` seconds, then raises `Unavailable`.

        Without `url` and `key`, it takes CUSTOS_URL and CUSTOS_KEY, and else what `custos login` has kept.
        """
        if transport == "http":
            from custos.gate.http import HttpTransport

            return cls(HttpTransport(url, key, timeout), session=session, server=server)
        from custos.gate.websocket import WebSocketTransport

        return cls(WebSocketTransport(url, key, timeout), session=session, server=server)

    @classmethod
    def local(
        cls,
        policy: Path | Policy,
        ledger: Path | None = None,
        *,
        on_approve: Callable[[Result], Any] | None = None,
        actor: str = "agent",
        session: str | None = None,
        server: str | None = None,
        attest: bool = True,
    ) -> Self:
        """A gate in this process. A held call runs only if `on_approve` returns True for it.

        A process that lives for one call turns `attest` off, and records no start, heartbeat or stop.
        """
        from custos.gate.local import LocalTransport

        return cls(LocalTransport(policy, ledger, on_approve, actor, attest), session=session, server=server)

    # Asking and running in one step.

    def call(
        self,
        tool: str,
        args: Args = None,
        fn: Tool | None = None,
        *,
        tools: Mapping[str, Tool] | None = None,
        **options: Any,
    ) -> Result:
        """Ask, wait for a reviewer if need be, run `fn(**args)` if released, and record the outcome.

        A redirected call runs its new tool from `tools` or from `@gate.tool`, never `fn`.
        """
        if fn is not None and inspect.iscoroutinefunction(fn):
            raise TypeError("fn is async: use acall")
        return self._transport.run(self._call(tool, args, fn, tools, options))

    async def acall(
        self,
        tool: str,
        args: Args = None,
        fn: Tool | None = None,
        *,
        tools: Mapping[str, Tool] | None = None,
        **options: Any,
    ) -> Result:
        return await self._transport.arun(self._call(tool, args, fn, tools, options))

    def _call(
        self, tool: str, args: Args, fn: Tool | None, tools: Mapping[str, Tool] | None, options: Options
    ) -> Flow[Result]:
        session, options = self._session, self._with(options)
        permit = yield from session.authorize(tool, args, None, options)
        if fn is None or not permit.allowed:
            return permit
        fn = fn if permit.tool == tool else self._redirected(permit, tools)
        scope = self._tool_scope(session, options)
        try:
            token = current_scope.set(scope)
            try:
                output = yield Invoke(functools.partial(fn, **permit.args))
            finally:
                current_scope.reset(token)
            if inspect.iscoroutine(output):  # It would run later, unrecorded.
                output.close()
                raise TypeError("fn is async: use acall")
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from session.finish(permit, str(error), True, 0, True)
            prepare_error(error, permit.notice, permit.redact)
            raise
        if is_lazy(output):
            permit.result = YieldedOutput(session, permit, scope).wrap(output)
        else:
            permit.result = permit.masked(output)
            yield from session.finish(permit, output, not permit.allowed, 0, True)
        return permit

    def _redirected(self, permit: Result, tools: Mapping[str, Tool] | None) -> Tool:
        if tools and permit.tool in tools:
            return tools[permit.tool]
        if (known := self._tools.get(permit.tool)) and not known.method_of:
            return lambda **args: known.run(args)
        permit.status = "denied"
        permit.reason = f"the policy redirects this call to {permit.tool}; call that tool instead"
        return lambda **args: None

    def tool(self, function: Tool | str | None = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Decorate a function so that it asks first, in the current conversation.

        It may be plain, async or a generator. A refusal raises `CallRefused`.
        """
        if not callable(function):
            return functools.partial(self.tool, name=function or name, **options)
        if "id" in options:
            raise InvalidInput("an id names one call, so give it to gate.call and not to @gate.tool")
        tool = name or function.__name__
        parameters = self._tools[tool] = Parameters(function)

        def calling(given: tuple[Any, ...], named: dict[str, Any]) -> Flow[Any]:
            gate, (args, run) = self.current(), parameters.split(given, named)
            if not gate.session_named and gate._sessions.several():
                yield from gate._require_no_taint(tool, args)
            result = yield from gate._call(tool, args, run, None, options)
            if not result.allowed:
                raise CallRefused(result)
            return result.result

        return decorated(function, calling, self._transport)

    def _require_no_taint(self, tool: str, args: Args) -> Flow[None]:
        """Refuse to guess a caller's conversation where the gate's own session may be cleaner than that."""
        dry_run = yield from self._own.check(tool, args, self._with({}))
        if self._sessions.shared.tainted or dry_run.scan or dry_run.trusted:
            raise InvalidInput(
                f"this gate has several sessions, so say which one calls {tool}: `with gate.session(id):`",
                code="no_session",
            )

    def check(self, tool: str, args: Args = None, **options: Any) -> Result:
        """What would be decided. Nothing is recorded or released."""
        return self._transport.run(self._session.check(tool, args, self._with(options)))

    async def acheck(self, tool: str, args: Args = None, **options: Any) -> Result:
        return await self._transport.arun(self._session.check(tool, args, self._with(options)))

    # The same in two steps, for code that does not run the tool itself.

    def authorize(self, tool: str, args: Args = None, *, wait: float | None = None, **options: Any) -> Result:
        """Ask, and wait for a reviewer: at most `wait` seconds, after which the status is `pending`.

        If it is allowed, run `result.tool` with `result.args`, once, and then call `finish`.
        """
        return self._transport.run(self._session.authorize(tool, args, wait, self._with(options)))

    async def aauthorize(
        self, tool: str, args: Args = None, *, wait: float | None = None, **options: Any
    ) -> Result:
        return await self._transport.arun(self._session.authorize(tool, args, wait, self._with(options)))

    def resume(self, held: Result | str, *, wait: float | None = None) -> Result:
        """Go on waiting for a pending call, given its result or, in any process, its id."""
        return self._transport.run(self._session.resume(held, wait))

    async def aresume(self, held: Result | str, *, wait: float | None = None) -> Result:
        return await self._transport.arun(self._session.resume(held, wait))

    def answer(self, call_id: str, approved: bool) -> Result:
        """Report the user's answer to a call whose result had `ask`. A yes releases the call."""
        return self._transport.run(self._session.answer(call_id, approved))

    async def aanswer(self, call_id: str, approved: bool) -> Result:
        return await self._transport.arun(self._session.answer(call_id, approved))

    def cancel(self, held: Result | str) -> bool:
        """Withdraw a pending call, given its result or its id. False if it was already settled."""
        return self._transport.run(self._session.cancel(held))

    async def acancel(self, held: Result | str) -> bool:
        return await self._transport.arun(self._session.cancel(held))

    def finish(
        self,
        permit: Result,
        output: Any = None,
        *,
        error: bool = False,
        leg: int = 0,
        paused: bool = False,
        screen: bool = True,
    ) -> Findings | None:
        """Record the outcome, and `screen` the output. If it raises, keep the output from the model."""
        return self._transport.run(self._session.finish(permit, output, error, leg, screen, paused))

    async def afinish(
        self,
        permit: Result,
        output: Any = None,
        *,
        error: bool = False,
        leg: int = 0,
        paused: bool = False,
        screen: bool = True,
    ) -> Findings | None:
        return await self._transport.arun(self._session.finish(permit, output, error, leg, screen, paused))

    def screen(self, permit: Result, output: Any, *, error: bool = False) -> Findings | None:
        """Scan a tool's output and report its taint, or vouch from it, as the policy says."""
        return self._transport.run(self._session.screen(permit, output, error))

    async def ascreen(self, permit: Result, output: Any, *, error: bool = False) -> Findings | None:
        return await self._transport.arun(self._session.screen(permit, output, error))

    # Trust.

    def user(self, text: Any) -> None:
        """The user's own words, which may vouch for arguments. They stay in this process."""
        self._session.vouch_from(text)

    trusted = user

    def untrusted(self, value: Any, source: str = "untrusted content") -> Findings:
        """Scan content that the model is about to read, and taint the session."""
        return self._transport.run(self._session.inspect(value, source))

    async def auntrusted(self, value: Any, source: str = "untrusted content") -> Findings:
        return await self._transport.arun(self._session.inspect(value, source))

    def taint(self, level: Taint, source: str = "", suspicious: int = 0) -> Taint:
        """Raise the session's taint, and return its level."""
        return self._transport.run(self._session.taint(level, source, suspicious))

    async def ataint(self, level: Taint, source: str = "", suspicious: int = 0) -> Taint:
        return await self._transport.arun(self._session.taint(level, source, suspicious))

    def describe(self, tools: Iterable[Mapping[str, Any]]) -> Fingerprints:
        """Report MCP tool definitions. Send each fingerprint with that tool's calls, as `definition`."""
        return self._transport.run(self._session.describe(tools))

    async def adescribe(self, tools: Iterable[Mapping[str, Any]]) -> Fingerprints:
        return await self._transport.arun(self._session.describe(tools))

    def receipt(self, result: Result) -> dict[str, Any]:
        """The server's evidence for one call, once that is sealed."""
        return self._transport.ask(Request("receipt", result.id, {}))

    async def areceipt(self, result: Result) -> dict[str, Any]:
        return await self._transport.aask(Request("receipt", result.id, {}))
