"""The OpenAI SDK: chat and Responses, and the runners built on them."""

import inspect
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeVar

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.clients.chat import Chat
from custos.adapters.clients.exchange import Exchange, checked_mode
from custos.adapters.clients.http_client import Wrapping, is_wrapped
from custos.adapters.clients.responses import Compaction, Responses, StoredItems
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard
from custos.adapters.options import make_guard
from custos.adapters.patching import intercept
from custos.gate import Gate

Client = TypeVar("Client")

_STORED_RESPONSE = re.compile(r"/responses/[^/]+(/cancel)?$")
_CONVERSATION_ITEMS = re.compile(r"/conversations(/[^/]+/items)?$")
#: APIs whose calls arrive in ways that the wrapper does not read.
_OTHER_APIS = re.compile(r"/(threads/(.+/)?runs|agents/sessions)(/|$)")
_SOCKETS = {
    "responses.responses": "Responses",
    "beta.responses.responses": "Responses",
    "realtime.realtime": "Realtime",
    "beta.realtime.realtime": "Realtime",
    "live.live": "Live",
    "live.sideband": "Sideband",
    "live.forks": "Forks",
}
_INSTEAD = "use a plain client, with guard_handlers or gate.call around the tools"


def wrap_openai_client(
    client: Client, gate: Gate | None = None, *, on_blocked: str = "tell", **options: Any
) -> Client:
    """Gate a client, sync or async, so that its replies hold only calls that may run.

    `options` are `user`, `context`, `vouch`, `pipeline` and the keywords of `DecisionPipeline.guard`.
    """
    return Wrapping("openai", _route, make_guard(gate, **options), checked_mode(on_blocked)).apply(client)


def _route(options: Any, path: str) -> type[Exchange] | None:
    path, method = "/" + path.strip("/"), options.method.lower()
    body = options.json_data if isinstance(options.json_data, dict) else {}
    if method == "post" and path.endswith("/chat/completions"):
        return Chat
    if method == "post" and path.endswith("/responses"):
        return Responses
    if method == "post" and path.endswith("/responses/compact"):
        return Compaction
    if method == "post" and _CONVERSATION_ITEMS.search(path):
        return StoredItems
    if (found := _STORED_RESPONSE.search(path)) and method == ("post" if found[1] else "get"):
        if type(options.params.get("starting_after")) is int:
            raise Ungated("Custos must read a stream from its start: leave out starting_after")
        return Responses
    batch = path.endswith("/batches") and str(body.get("endpoint")).endswith(
        ("/chat/completions", "/responses")
    )
    if batch or _OTHER_APIS.search(path):
        raise Ungated(f"Custos can't gate the calls of this API: {_INSTEAD}")
    return None


def guard_handlers(
    handlers: Mapping[str, Callable[..., Any]], gate: Gate, **options: Any
) -> dict[str, Callable[..., Any]]:
    """Gate functions that take a dict of arguments: `tool_handlers`, or `RegisteredFunction.execute`."""
    guard, handlers = Guard(gate, **options), dict(handlers)

    def is_async(handler: Any) -> bool:
        return inspect.iscoroutinefunction(getattr(handler, "_handler", handler))

    def execute(judged: JudgedCall) -> Any:
        return handlers[judged.tool](judged.args)

    def gated(name: str) -> Callable[..., Any]:
        plain_ones = [other for other, handler in handlers.items() if not is_async(handler)]

        async def acall(args: Any) -> Any:
            return await guard.in_session().arun(ModelCall(name, args, handlers), execute, str)

        return (
            acall
            if is_async(handlers[name])
            else lambda args: guard.in_session().run(ModelCall(name, args, plain_ones), execute, str)
        )

    return {name: gated(name) for name in handlers}


def _refuse_socket(connect: Any, resource: Any, *given: Any, **named: Any) -> Any:
    if is_wrapped(resource._client):
        raise Ungated(f"Custos can't gate calls that arrive over a WebSocket: {_INSTEAD}")
    return connect(resource, *given, **named)


def _refuse_decisions(run: Any, runner: Any, client: Any, *given: Any, **named: Any) -> Any:
    if is_wrapped(client):
        raise Ungated(f"a Decisions runner's actions are not tool calls: {_INSTEAD}")
    return run(runner, client, *given, **named)


for _flavour in ("", "Async"):
    for _module, _name in _SOCKETS.items():
        intercept(getattr(import_module(f"openai.resources.{_module}"), _flavour + _name), "connect")(
            _refuse_socket
        )
    _runners = import_module("openai.lib.decisions_tool_runner")
    intercept(getattr(_runners, f"{_flavour}DecisionsToolRunner"), "run")(_refuse_decisions)
