"""The public face of a gate. Every method has an async twin that runs the same flow."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from custos.call import Taint
from custos.errors import CallRefused
from custos.evidence.records import new_id
from custos.gate.conversation import Conversation
from custos.gate.decorator import Parameters
from custos.gate.link import Link, Request
from custos.gate.result import Result

if TYPE_CHECKING:
    from custos.policy import Policy
    from custos.trust.scanner import Findings

Tool = Callable[..., Any]
Args = Mapping[str, Any] | None
Path = str | os.PathLike[str]

#: Past this, the least recently used session forgets its vouching text. Its taint stays.
SESSIONS_KEPT = 4096
TIMEOUT_SECONDS = 15.0


class Gate:
    """Make one with `Gate.connect` or `Gate.local`. Threads and tasks may share it.

    `options` are the optional fields of a call: `server`, `risk`, `confidence`, `context`, `trace_id`,
    `vouched`, `restrict`, `token`, `definition`, `user` and `can_ask`.
    """

    def __init__(self, link: Link, *, session: str | None = None, server: str | None = None) -> None:
        self._link = link
        self._conversations = functools.lru_cache(SESSIONS_KEPT)(lambda id: Conversation(link, id, server))
        self._talk = self._conversations(session or new_id())
        #: Whether the caller chose the session, or it was drawn at random.
        self.session_named = bool(session)
        self._options: dict[str, Any] = {}
        self._tools: dict[str, Parameters] = {}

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
        """A gate on a server. A request is retried for `timeout` seconds, then raises `Unavailable`."""
        if transport == "http":
            from custos.gate.oneshot import HttpLink

            return cls(HttpLink(url, key, timeout), session=session, server=server)
        from custos.gate.stream import StreamLink

        return cls(StreamLink(url, key, timeout), session=session, server=server)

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
        from custos.gate.local import LocalLink

        return cls(LocalLink(policy, ledger, on_approve, actor, attest), session=session, server=server)

    @property
    def session_id(self) -> str:
        return self._talk.session

    def session(self, id: str, *, user: Any = None, context: Args = None) -> Self:
        """Return this gate for one conversation, with its own taint and vouching text.

        `user` (an id, or a mapping of `id` and `groups`) and `context` go with each of its calls.
        """
        given = {name: value for name, value in (("user", user), ("context", context)) if value is not None}
        gate = object.__new__(type(self))
        gate.__dict__.update(self.__dict__, _talk=self._conversations(id), session_named=True)
        gate._options = self._options | given
        return gate

    def close(self) -> None:
        """Close the connection or ledger, which all of this gate's sessions share."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        permit = self._link.run(self._talk.authorize(tool, args, None, self._options | options))
        if fn is None or not permit.allowed:
            return permit
        fn = fn if permit.tool == tool else self._redirected(permit, tools)
        try:
            permit.result = fn(**permit.args)
            if inspect.iscoroutine(permit.result):  # It would run later, unrecorded.
                permit.result.close()
                raise TypeError("fn is async: use acall")
        except BaseException as error:
            self.finish(permit, str(error), error=True)
            raise
        self.finish(permit, permit.result, error=not permit.allowed)
        return permit

    async def acall(
        self,
        tool: str,
        args: Args = None,
        fn: Tool | None = None,
        *,
        tools: Mapping[str, Tool] | None = None,
        **options: Any,
    ) -> Result:
        permit = await self._link.arun(self._talk.authorize(tool, args, None, self._options | options))
        if fn is None or not permit.allowed:
            return permit
        fn = fn if permit.tool == tool else self._redirected(permit, tools)
        try:
            output = fn(**permit.args)
            permit.result = await output if inspect.isawaitable(output) else output
        except GeneratorExit:
            raise
        except BaseException as error:
            await self.afinish(permit, str(error), error=True)
            raise
        await self.afinish(permit, permit.result, error=not permit.allowed)
        return permit

    def _redirected(self, permit: Result, tools: Mapping[str, Tool] | None) -> Tool:
        if tools and permit.tool in tools:
            return tools[permit.tool]
        if (known := self._tools.get(permit.tool)) and not known.receiver:
            return lambda **args: known.run(args)
        permit.status = "denied"
        permit.reason = f"the policy redirects this call to {permit.tool}; call that tool instead"
        return lambda **args: None

    def tool(self, function: Tool | str | None = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Decorate a function, plain or async, so that it asks first. A refusal raises `CallRefused`."""
        if not callable(function):
            return functools.partial(self.tool, name=function or name, **options)
        tool = name or function.__name__
        parameters = self._tools[tool] = Parameters(function)

        @functools.wraps(function)
        def gated(*given: Any, **named: Any) -> Any:
            return _value(self.call(tool, *parameters.split(given, named), **options))

        @functools.wraps(function)
        async def agated(*given: Any, **named: Any) -> Any:
            return _value(await self.acall(tool, *parameters.split(given, named), **options))

        return agated if inspect.iscoroutinefunction(function) else gated

    def check(self, tool: str, args: Args = None, **options: Any) -> Result:
        """What would be decided. Nothing is recorded or released."""
        return self._link.run(self._talk.check(tool, args, self._options | options))

    async def acheck(self, tool: str, args: Args = None, **options: Any) -> Result:
        return await self._link.arun(self._talk.check(tool, args, self._options | options))

    # The same in two steps, for code that does not run the tool itself.

    def authorize(self, tool: str, args: Args = None, *, wait: float | None = None, **options: Any) -> Result:
        """Ask, and wait for a reviewer: at most `wait` seconds, after which the status is `pending`.

        If it is allowed, run `result.tool` with `result.args`, once, and then call `finish`.
        """
        return self._link.run(self._talk.authorize(tool, args, wait, self._options | options))

    async def aauthorize(
        self, tool: str, args: Args = None, *, wait: float | None = None, **options: Any
    ) -> Result:
        return await self._link.arun(self._talk.authorize(tool, args, wait, self._options | options))

    def resume(self, held: Result, *, wait: float | None = None) -> Result:
        """Go on waiting for a pending call, and return a new result."""
        return self._link.run(self._talk.resume(held, wait))

    async def aresume(self, held: Result, *, wait: float | None = None) -> Result:
        return await self._link.arun(self._talk.resume(held, wait))

    def answer(self, call_id: str, approved: bool) -> Result:
        """Report the user's answer to a call whose result had `ask`. A yes releases the call."""
        return self._link.run(self._talk.answer(call_id, approved))

    async def aanswer(self, call_id: str, approved: bool) -> Result:
        return await self._link.arun(self._talk.answer(call_id, approved))

    def cancel(self, held: Result) -> bool:
        """Withdraw a pending call. False if it was already settled."""
        return self._link.run(self._talk.cancel(held))

    async def acancel(self, held: Result) -> bool:
        return await self._link.arun(self._talk.cancel(held))

    def finish(
        self, permit: Result, output: Any = None, *, error: bool = False, leg: int = 0, screen: bool = True
    ) -> Findings | None:
        """Record the outcome, and `screen` the output. If it raises, keep the output from the model."""
        return self._link.run(self._talk.finish(permit, output, error, leg, screen))

    async def afinish(
        self, permit: Result, output: Any = None, *, error: bool = False, leg: int = 0, screen: bool = True
    ) -> Findings | None:
        return await self._link.arun(self._talk.finish(permit, output, error, leg, screen))

    def screen(self, permit: Result, output: Any, *, error: bool = False) -> Findings | None:
        """Scan a tool's output and report its taint, or vouch from it, as the policy says."""
        return self._link.run(self._talk.screen(permit, output, error))

    async def ascreen(self, permit: Result, output: Any, *, error: bool = False) -> Findings | None:
        return await self._link.arun(self._talk.screen(permit, output, error))

    # Trust.

    def user(self, text: Any) -> None:
        """The user's own words, which may vouch for arguments. They stay in this process."""
        self._talk.vouch_from(text)

    trusted = user

    def untrusted(self, value: Any, source: str = "untrusted content") -> Findings:
        """Scan content that the model is about to read, and taint the session."""
        return self._link.run(self._talk.inspect(value, source))

    async def auntrusted(self, value: Any, source: str = "untrusted content") -> Findings:
        return await self._link.arun(self._talk.inspect(value, source))

    def taint(self, level: Taint, source: str = "", suspicious: int = 0) -> Taint:
        """Raise the session's taint, and return its level."""
        return self._link.run(self._talk.taint(level, source, suspicious))

    async def ataint(self, level: Taint, source: str = "", suspicious: int = 0) -> Taint:
        return await self._link.arun(self._talk.taint(level, source, suspicious))

    def describe(self, tools: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        """Report MCP tool definitions. Send each fingerprint with that tool's calls, as `definition`."""
        return self._link.run(self._talk.describe(tools))

    async def adescribe(self, tools: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        return await self._link.arun(self._talk.describe(tools))

    def receipt(self, result: Result) -> dict[str, Any]:
        """The server's evidence for one call, once that is sealed."""
        return self._link.ask(Request("receipt", result.id, {}))

    async def areceipt(self, result: Result) -> dict[str, Any]:
        return await self._link.aask(Request("receipt", result.id, {}))


def _value(result: Result) -> Any:
    if not result.allowed:
        raise CallRefused(result)
    return result.result
