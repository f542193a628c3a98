"""The one MCP server that a client sees: it answers the handshake and sends each request to its server."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from custos.errors import InvalidInput
from custos.mcp.calls import CALL_TOOL, GET_PROMPT, READ_RESOURCE, McpCall
from custos.mcp.client_messages import read_client
from custos.mcp.gateway.backends import PLAIN_HELLO, Pool
from custos.mcp.gateway.config import Server
from custos.mcp.gateway.connection import IDENTITY, REVISIONS, Connection, ServerDown, next_id
from custos.mcp.gateway.directory import BadRequest, Directory
from custos.mcp.gateway.listings import LISTINGS
from custos.mcp.gateway.questions import Questions
from custos.mcp.gateway.route import Route, Send
from custos.mcp.holds import NotReleased
from custos.mcp.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    NO_SUCH_METHOD,
    VERSION_KEY,
    Id,
    Message,
    Rejected,
    encode,
    error,
    id_of,
    notification,
    part,
)
from custos.mcp.output import read_exactly
from custos.mcp.session import SHUTDOWN_SECONDS, ProxySession

_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
}
_TASKS: dict[str, Any] = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
_DONE: dict[str, Any] = {"result": {}}
log = logging.getLogger("custos")


class Settings(NamedTuple):
    """What is the same for all clients of a gateway."""

    pool: Pool
    list_seconds: float
    #: Whether clients may be on other machines than the stdio servers.
    is_remote: bool = False
    #: Whether a call that its user must approve is put to the client. With a Custos server it gets a card.
    asks_users: bool = False


def read_one(data: bytes) -> McpCall | Message:
    """Read a client's message. Raises `Rejected`."""
    message = read_client(data)
    if isinstance(message, McpCall):
        return message
    if data.lstrip()[:1] == b"[":
        raise Rejected(
            error(None, INVALID_REQUEST, "the gateway takes no batch: send each message by itself")
        )
    return message[0]


def hello_of(params: dict[str, Any]) -> dict[str, Any]:
    """Return the revision and the capabilities of a client's `initialize` that the gateway can carry."""
    revision, offered = params.get("protocolVersion"), part(params, "capabilities")
    known = {"roots": ["listChanged"], "sampling": ["context", "tools"], "elicitation": ["form", "url"]}
    capabilities: dict[str, Any] = {
        name: {k: True if name == "roots" else {} for k in keys if offered[name].get(k) not in (None, False)}
        for name, keys in known.items()
        if isinstance(offered.get(name), dict)
    }
    return {
        "protocolVersion": revision if revision in REVISIONS else REVISIONS[-1],
        "capabilities": capabilities,
    }


class Client:
    """One client of the gateway. `send` takes the messages for it that belong to none of its requests."""

    def __init__(
        self,
        settings: Settings,
        session_for: Callable[[Server], ProxySession],
        send: Send,
        hello: dict[str, Any] | None = None,
    ) -> None:
        """Without `hello`, the client made no handshake, and so gets only replies and progress."""
        self._settings, self._send, self._hello = settings, send, hello
        self.routes = [
            Route(self, settings.pool.backend(server, self._hello_for(server)), session_for(server))
            for server in settings.pool.servers
        ]
        self._directory = Directory(self.routes, settings.list_seconds)
        self._questions = Questions()
        self.work: dict[Id, asyncio.Task[bytes]] = {}
        #: Servers start during the handshake, and what they send has to wait for its end.
        self._early: list[bytes] | None = None
        self.has_begun = False

    def _hello_for(self, server: Server) -> dict[str, Any]:
        hello = self._hello or PLAIN_HELLO
        if not (server.command and self._settings.is_remote):
            return hello
        # A server takes roots for folders that it may open, and they would be on the gateway's machine.
        return hello | {"capabilities": {k: v for k, v in hello["capabilities"].items() if k != "roots"}}

    def take(
        self, message: McpCall | Message, send: Send, *, own_ids: bool = True
    ) -> asyncio.Task[bytes] | None:
        """Take a client's message. For a request, return the task that gives its reply.

        Without `own_ids`, several programs may be behind this client, and their ids mean nothing together.
        """
        id = message.id if isinstance(message, McpCall) else id_of(message)
        if not isinstance(message, McpCall) and (id is None or not message.get("method")):
            self._take_one_way(message)
            return None
        assert id is not None
        self.has_begun |= isinstance(message, McpCall) or message["method"] not in ("server/discover", "ping")
        key = id if own_ids else next_id()
        if key in self.work:
            raise Rejected(error(id, INVALID_REQUEST, "another request with this id is still open"))
        task = self.work[key] = asyncio.create_task(self._reply(id, message, send))
        task.add_done_callback(lambda _: self.work.pop(key))
        return task

    def _take_one_way(self, message: Message) -> None:
        method, params = message.get("method"), part(message, "params")
        if not method:
            self._questions.answer(message)
        elif method == "notifications/initialized":
            early, self._early = self._early, None
            for data in early or ():
                self._send(data)
        elif method == "notifications/cancelled":
            id = id_of(params, "requestId")
            if id is not None and (task := self.work.get(id)) and not task.cancelling():
                task.cancel()
        elif method == "notifications/progress":
            self._questions.progress(message)
        elif method == "notifications/roots/list_changed":
            for route in self.routes:
                if route.backend.connection and self._may_ask(route, "roots/list"):
                    route.backend.connection.tell(notification("roots/list_changed"))

    async def _reply(self, id: Id, message: McpCall | Message, send: Send) -> bytes:
        is_call = isinstance(message, McpCall)
        method = message.method if isinstance(message, McpCall) else message["method"]
        params = dict(message.params) if isinstance(message, McpCall) else part(message, "params")
        try:
            if isinstance(message, McpCall):
                reply = await self._call(message, params, send)
            else:
                reply = await self._request(method, params, send)
            if "result" in reply and VERSION_KEY in part(params, "_meta"):
                reply = _in_modern_form(reply, is_cacheable=method == READ_RESOURCE or not is_call)
            return encode({"jsonrpc": "2.0", **reply, "id": id})
        except BadRequest as problem:
            return encode(error(id, problem.code, str(problem)))
        except (InvalidInput, UnicodeEncodeError) as problem:
            text = str(problem) if isinstance(problem, InvalidInput) else "the request is not valid Unicode"
            return encode(error(id, INVALID_PARAMS, text))
        except Exception as bug:
            log.error("a request failed: %s", type(bug).__name__)  # Its text may quote the arguments.
            return encode(error(id, INTERNAL_ERROR, "The gateway met an internal error"))

    async def _call(self, call: McpCall, params: dict[str, Any], send: Send) -> dict[str, Any]:
        if call.method == READ_RESOURCE:
            route, params["uri"] = await self._directory.located(params["uri"])
        elif call.method in (CALL_TOOL, GET_PROMPT):
            kind = "tool" if call.method == CALL_TOOL else "prompt"
            route, params["name"] = self._directory.named(params["name"], kind)
        elif len(self.routes) == 1:
            route = self.routes[0]
        else:
            raise BadRequest("the gateway can't tell which server this method is for", NO_SUCH_METHOD)
        ask = partial(self._questions.ask_user, send) if self._can_ask_user() else None
        try:
            reply = await route.call(call.method, params, send, ask)
        except NotReleased as refusal:
            return call.refusal(str(refusal))
        except ServerDown as problem:
            text = f"The server {route.server.name} {problem}."
            return call.refusal(text, INTERNAL_ERROR)
        if isinstance(result := reply.get("result"), msgspec.Raw) and b'"uri"' in (data := bytes(result)):
            self._directory.note_links(route, read_exactly(data))
        return reply

    def _can_ask_user(self) -> bool:
        modes = (self._hello or PLAIN_HELLO)["capabilities"].get("elicitation")
        return self._settings.asks_users and modes is not None and (not modes or "form" in modes)

    async def _request(self, method: str, params: dict[str, Any], send: Send) -> dict[str, Any]:
        if method in LISTINGS:
            return {"result": await self._directory.page(LISTINGS[method], params.get("cursor"))}
        if method == "initialize":
            return {"result": await self._greet()}
        if method == "ping":
            return _DONE
        if method == "logging/setLevel":
            return await self._set_log_level(params.get("level"))
        if method in ("resources/subscribe", "resources/unsubscribe"):
            route, uri = await self._directory.located(params.get("uri"))
            return await self._subscribe(route, method, uri, params)
        if method == "completion/complete":
            ref = dict(part(params, "ref"))
            if "uri" in ref:
                route, ref["uri"] = await self._directory.located(ref["uri"])
            else:
                route, ref["name"] = self._directory.named(ref.get("name"), "prompt")
            return await _ask(route, method, params | {"ref": ref}, send)
        if method in ("tasks/get", "tasks/result", "tasks/cancel"):
            route, id = self._directory.named(params.get("taskId"), "task")
            if not route.tasks.get(id):
                raise BadRequest("no such task")
            return await _ask(route, method, params | {"taskId": id}, send)
        # That includes `server/discover`, so clients fall back on the handshake, as sampling needs.
        raise BadRequest("the gateway has no such method", NO_SUCH_METHOD)

    async def _greet(self) -> dict[str, Any]:
        self._early = []
        starts = {route: asyncio.create_task(route.instructions()) for route in self.routes}
        try:
            done, _ = await asyncio.wait(starts.values(), timeout=self._settings.list_seconds)
        finally:
            for task in starts.values():
                task.cancel()
        texts = [
            f"## {route.server.name}\n\nIts tools' names start with {route.prefix}.\n\n{task.result()}"
            for route, task in starts.items()
            if task in done and task.result()
        ]
        has_tasks = any(r.backend.connection and r.backend.connection.offers("tasks") for r in self.routes)
        logs: dict[str, Any] = {"logging": {}} if self._may_log() else {}
        return {
            "protocolVersion": (self._hello or PLAIN_HELLO)["protocolVersion"],
            "capabilities": _CAPABILITIES | logs | (_TASKS if has_tasks else {}),
            "serverInfo": IDENTITY,
            **({"instructions": "\n\n".join(texts)} if texts else {}),
        }

    def _may_log(self) -> bool:
        """Tell whether a server has logging, or may turn out to have it once it is up."""
        connections = [route.backend.connection for route in self.routes]
        return any(each is None or each.offers("logging") for each in connections)

    async def _set_log_level(self, level: Any) -> dict[str, Any]:
        if not isinstance(level, str):
            raise BadRequest("`level` must be text")
        if not self._may_log():
            raise BadRequest("no server has logging", NO_SUCH_METHOD)
        asking = []
        for route in self.routes:
            if not route.server.shared:
                route.log_level = level
                if route.backend.connection and route.backend.connection.offers("logging"):
                    asking.append(_ask(route, "logging/setLevel", {"level": level}, None))
        with suppress(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*asking, return_exceptions=True), self._settings.list_seconds
            )
        return _DONE

    async def _subscribe(self, route: Route, method: str, uri: str, params: dict[str, Any]) -> dict[str, Any]:
        if method == "resources/unsubscribe":
            route.subscriptions.pop(uri, None)
            if any(uri in user.subscriptions for user in route.backend.users):
                return _DONE  # Another client of a shared server still wants the updates.
        reply = await _ask(route, method, params | {"uri": uri}, None)
        if method == "resources/subscribe" and "result" in reply:
            route.subscriptions[uri] = params["uri"]
        return reply

    def announce(self, capability: str) -> None:
        """Tell the client to fetch one of its lists again."""
        if self._hello and self._early is None:
            self._send(encode(notification(f"{capability}/list_changed")))

    def pass_on(self, route: Route, connection: Connection, message: Message, send: Send | None) -> None:
        """Send the client a server's own message, with the open request that `send` belongs to, if any."""
        method, id = str(message["method"]), id_of(message)
        if id is not None and not self._may_ask(route, method):
            return connection.tell(error(id, NO_SUCH_METHOD, "the client does not take this request"))
        if not (self._hello or method == "notifications/progress"):
            return None
        if shown := self._questions.shown(route, connection, message):
            if self._early is not None and not send:
                self._early = [*self._early[-99:], encode(shown)]
            else:
                (send or self._send)(encode(shown))
        return None

    def _may_ask(self, route: Route, method: str) -> bool:
        offered = self._hello_for(route.server)["capabilities"]
        return (
            bool(self._hello) and not route.server.shared and (method != "roots/list" or "roots" in offered)
        )

    async def close(self, *, withdraw: bool = True) -> None:
        """End the client's requests and its own servers. With `withdraw`, its cards are withdrawn too."""
        for route in self.routes if withdraw else ():
            route.session.close()
        for task in self.work.values():
            if not task.cancelling():
                task.cancel()
        if self.work:
            await asyncio.wait(self.work.values(), timeout=SHUTDOWN_SECONDS)
        for route in self.routes:
            route.close()
        await asyncio.gather(*(route.session.drain(SHUTDOWN_SECONDS) for route in self.routes))


async def _ask(route: Route, method: str, params: dict[str, Any], send: Send | None) -> dict[str, Any]:
    try:
        return await route.ask(method, params, send)
    except ServerDown as problem:
        raise BadRequest(f"The server {route.server.name} {problem}.", INTERNAL_ERROR) from None


def _in_modern_form(reply: dict[str, Any], *, is_cacheable: bool) -> dict[str, Any]:
    """Add the fields that results need since 2026-07-28."""
    result = part(read_exactly(encode(reply)), "result")
    caching = {"ttlMs": 0, "cacheScope": "private"} if is_cacheable else {}
    return {"result": {"resultType": "complete"} | result | caching}
