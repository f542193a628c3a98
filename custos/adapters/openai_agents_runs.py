"""Which gate and session an OpenAI agent's call belongs to, through clones, handoffs and resumed runs."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, RunHooks, RunState
from agents.lifecycle import RunHooksBase
from agents.realtime import RealtimeAgent, RealtimeSession
from agents.run import AgentRunner
from agents.run_internal.run_steps import NextStepHandoff

from custos.adapters.clients import response_items
from custos.adapters.clients.exchange import texts
from custos.adapters.errors import Blocked, Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.patching import intercept
from custos.adapters.pausing import PausingGuard
from custos.adapters.results import areport, expect
from custos.errors import InvalidInput
from custos.evidence.records import new_id
from custos.gate.scope import holding

#: An agent's own guard, and that of the runs which handed it work (None if their gates differed).
_OWN, _INHERITED = "_custos", "_custos_inherited"


@dataclass
class _Run:
    #: That of the agent which began the run.
    guard: Guard | None
    given: Any = None
    said: Sequence[str] = ()
    options: dict[str, Any] = field(default_factory=dict)
    #: The model's latest reply in this process.
    reply: Any = None

    def name(self) -> Any:
        """Read at each call, as a stored conversation gets its id only once the run has begun."""
        config, stored = self.options.get("run_config"), None
        group = config.get("group_id") if isinstance(config, dict) else getattr(config, "group_id", None)
        conversation = self.options.get("conversation_id")
        with suppress(ValueError):
            stored = getattr(self.options.get("session"), "session_id", None)
        if isinstance(self.given, RunState):
            conversation = conversation or self.given._conversation_id
            group = group or getattr(self.given._trace_state, "group_id", None)
        return conversation or stored or group

    def vouch_from(self) -> None:
        """Not before a session has its name, or the words would vouch in the gate's own."""
        name = self.name()
        if self.guard and (name or self.options.get("session") is None):
            self.guard.in_session(name).vouch_from(self.said)


_run: ContextVar[_Run | None] = ContextVar("custos_agents_run", default=None)


def attach(agent: Any, guard: Guard) -> None:
    vars(agent)[_OWN] = guard


def guard_of(agent: Any) -> Guard | None:
    run = _run.get() or _Run(None)
    run.vouch_from()
    return current(getattr(agent, _OWN, None) or run.guard, run.name())


def call_key(call: Any) -> Any:
    """Name a call by its reply too, since some models give every call the same id."""
    run = _run.get() or _Run(None)
    reply = run.reply or next(reversed(getattr(run.given, "_model_responses", ())), None)
    return reply and [reply.request_id, reply.response_id, call.call_id, call.name, call.arguments]


def _starting_guard(agent: Any) -> Guard | None:
    """The next turn often starts at `result.last_agent`, which may have had the gate only by a handoff."""
    marks = vars(agent)
    if _OWN in marks or _INHERITED not in marks or current(None):
        return marks.get(_OWN)
    if marks[_INHERITED] is None:
        raise Ungated(f"runs with different gates handed work to {agent.name}: give it one with guard_agent")
    return marks[_INHERITED]


@intercept(NextStepHandoff, "__init__")
def _hand_off(init: Any, step: Any, new_agent: Any) -> None:
    init(step, new_agent)
    if (run := _run.get()) and run.guard:
        earlier = vars(new_agent).get(_INHERITED, run.guard)
        vars(new_agent)[_INHERITED] = run.guard if earlier and earlier.gate is run.guard.gate else None


@intercept(Agent, "clone")
@intercept(RealtimeAgent, "clone")
def _clone(clone: Any, agent: Any, **changes: Any) -> Any:
    twin = clone(agent, **changes)
    vars(twin).update({mark: vars(agent)[mark] for mark in (_OWN, _INHERITED) if mark in vars(agent)})
    return twin


class _Hooks(RunHooks[Any]):
    """The caller's own hooks, with a look at each of the model's replies for the provider's tools."""

    def __init__(self, given: Any) -> None:
        self._given = given or RunHooks()

    def __getattribute__(self, name: str) -> Any:
        own = name.startswith("__") or name in ("_given", "on_llm_end")
        return super().__getattribute__(name) if own else getattr(self._given, name)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        if guard := guard_of(agent):
            if isinstance(guard, PausingGuard) and (run := _run.get()):
                _prepare_to_pause(guard, run, response)
            items = [one if isinstance(one, dict) else one.to_dict(warnings=False) for one in response.output]
            await areport(guard, response_items.hosted_output(items))
            for item in items:
                if item.get("type") == "mcp_approval_request":
                    (judged,) = await guard.ajudge([response_items.model_call(item)])
                    if judged.refusal:
                        raise Blocked(f"{judged.tool}: {judged.refusal}")
                    expect(guard, [(item["id"], judged)])
        await self._given.on_llm_end(context, agent, response)


def _prepare_to_pause(guard: Guard, run: _Run, response: Any) -> None:
    if not guard.gate.session_named:  # Another process would go on with it in a clean session.
        raise InvalidInput(
            "a run that may pause needs a named session: give it `session=`, `conversation_id=` or a "
            "`group_id`, or run it in `with custos.conversation(id):`"
        )
    # A `RunState` keeps this id, and providers other than OpenAI leave it empty.
    response.request_id, run.reply = response.request_id or f"custos-{new_id()}", response


def _begun(agent: Any, given: Any, options: dict[str, Any]) -> Any:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    own = [one for one in items if isinstance(one, dict)] if isinstance(items, list) else []
    said = [text for one in own if one.get("role") == "user" for text in texts(one.get("content"))]
    if (hooks := options.get("hooks")) is None or isinstance(hooks, RunHooksBase):  # The SDK refuses others.
        options["hooks"] = _Hooks(hooks)
    run = _Run(_starting_guard(agent), given, said, options)
    run.vouch_from()
    return holding(_run, run)


@intercept(AgentRunner, "run")
async def _run_agent(run: Any, runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _begun(starting_agent, input, options):
        return await run(runner, starting_agent, input, **options)


@intercept(AgentRunner, "run_streamed")
def _stream_agent(run: Any, runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _begun(starting_agent, input, options):
        return run(runner, starting_agent, input, **options)


@intercept(RealtimeSession, "__init__")
def _begin_realtime(init: Any, session: Any, *given: Any, **named: Any) -> None:
    init(session, *given, **named)
    session._custos = _Run(_starting_guard(session._current_agent))


@intercept(RealtimeSession, "_handle_tool_call")
async def _handle_realtime(handle: Any, session: Any, *given: Any, **named: Any) -> Any:
    with holding(_run, session._custos):
        return await handle(session, *given, **named)
