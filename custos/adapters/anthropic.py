"""The Anthropic SDK: manual loops, streams and its tool runners."""

import copy
import inspect
import re
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from anthropic.lib.tools import ToolError

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.clients.exchange import Exchange, checked_mode
from custos.adapters.clients.http_client import Wrapping
from custos.adapters.clients.messages import Messages
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard
from custos.adapters.options import make_guard
from custos.gate import Gate

Client = TypeVar("Client")

_OTHER_APIS = re.compile(r"/v1/(sessions|environments/[^/]+/work)(/|$)")


def wrap_anthropic_client(
    client: Client, gate: Gate | None = None, *, on_blocked: str = "tell", **options: Any
) -> Client:
    """Gate a client, sync or async, so that its replies hold only calls that may run."""
    return Wrapping("anthropic", _route, make_guard(gate, **options), checked_mode(on_blocked)).apply(client)


def _route(options: Any, path: str) -> type[Exchange] | None:
    path, posted = "/" + path.strip("/"), options.method.lower() == "post"
    if posted and path.endswith("/v1/messages"):
        return Messages
    if _OTHER_APIS.search(path) or (posted and path.endswith("/messages/batches")):
        raise Ungated(
            "Custos can't gate the calls of this API: use a plain client, with guard_tools or gate.call"
        )
    return None


def guard_tools(tools: Iterable[Any], gate: Gate, **options: Any) -> list[Any]:
    """Gated copies of a runner's tools, for a plain client. Definitions that run nothing pass through."""
    guard, tools = Guard(gate, **options), list(tools)
    if any(hasattr(tool, "toolset_name") for tool in tools):
        raise Ungated("a toolset is gated by wrap_anthropic_client, not by guard_tools")
    runnable = {tool.name: tool for tool in tools if not isinstance(tool, dict)}
    plain_ones = [name for name, tool in runnable.items() if not inspect.iscoroutinefunction(tool.call)]

    def execute(judged: JudgedCall) -> Any:
        return runnable[judged.tool].call(judged.args)

    def gated(tool: Any) -> Any:
        def call(input: Any) -> Any:
            return guard.in_session().run(ModelCall(tool.name, input, plain_ones), execute, _refuse)

        async def acall(input: Any) -> Any:
            return await guard.in_session().arun(ModelCall(tool.name, input, runnable), execute, _refuse)

        twin = copy.copy(tool)
        twin.call = call if tool.name in plain_ones else acall
        return twin

    return [tool if isinstance(tool, dict) else gated(tool) for tool in tools]


def _refuse(text: str) -> NoReturn:
    raise ToolError(text)
